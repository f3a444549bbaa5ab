"""The readiness probe. Its verdict is a patch of the Module's status, not its exit status.

It reads only values: before addon-operator 1.11.1, a scheduled hook gets no snapshots.
"""

import json

from gpu_control_plane.api.names import CONTROLLER, MODULE
from gpu_control_plane.api.validation import JSON
from gpu_control_plane.hooks.hook import QUEUE, Call, Effects, Hook

# Other phases are Deckhouse's own business. An unchanged verdict writes nothing.
_SET_CONDITION = """
(.status.conditions // []) as $all
| ($all | map(select(.type == "IsReady")) | first // {}) as $old
| if (.status.phase | IN("Reconciling", "Ready", "Error") | not)
    or (.status.phase == $phase and [$old.status, $old.message] == [$new.status, $new.message])
  then .
  else .status.phase = $phase
    | .status.conditions = ($all | map(select(.type != "IsReady"))) + [$new + {
        lastProbeTime: $now,
        lastTransitionTime: (($old | select(.status == $new.status).lastTransitionTime) // $now)
      }]
  end
"""


def readiness(call: Call) -> Effects:
    message = "; ".join(call.failures().values())
    waiting = call.internal.get("bootstrap", {}).get("waitingFor", [CONTROLLER])
    if waiting and not message:
        message = f"BootstrapUnfinished: these have pods that are not ready: {', '.join(waiting)}"
    return Effects(operations=(report(message, call.now),))


def report(problem: str, now: str) -> JSON:
    """The operation that shows a problem on the Module, or that there is none."""
    condition = {"type": "IsReady", "status": "True"}
    if problem:
        condition |= {"status": "False", "reason": "ReadinessProbeFailed", "message": problem}
    variables = {"phase": "Reconciling" if problem else "Ready", "new": condition, "now": now}
    head = "".join(f"{json.dumps(value)} as ${name} | " for name, value in variables.items())
    return {
        "operation": "JQPatch",
        "apiVersion": "deckhouse.io/v1alpha1",
        "kind": "Module",
        "name": MODULE,
        "subresource": "/status",
        "ignoreMissingObject": True,
        "jqFilter": head + " ".join(_SET_CONDITION.split()),
    }


READINESS = Hook(
    readiness, {"schedule": [{"name": "ready", "crontab": "*/15 * * * * *", "queue": QUEUE}]}
)
