"""The hook that checks for NFD, and follows our own workloads for the readiness probe."""

import re

from gpu_control_plane.api.names import CONTROLLER, MODULE, NAME_LABEL, NAMESPACE
from gpu_control_plane.hooks.hook import Call, Effects, Hook, verdict, watch

_NFD = "node-feature-discovery"
_OLDEST_NFD = (0, 17)

_OURS = {
    "namespace": {"nameSelector": {"matchNames": [NAMESPACE]}},
    "labelSelector": {"matchLabels": {NAME_LABEL: MODULE}},
}


def _rolled_out(wanted: str, updated: str, available: str) -> str:
    """No counts in the result: a hook runs on each change of it, and a fleet has many pods.

    A tenth may be down, because Deckhouse holds a module's updates until it is ready.
    """
    return (
        "{name: .metadata.name, ready: ((.status.observedGeneration // 0) >= .metadata.generation"
        f" and ([{updated}, {available}] | map(. // 0) | min) >= 0.9 * ({wanted} // 0))}}"
    )


def module_status(call: Call) -> Effects:
    workloads = [*call.snapshots.get("deployments", ()), *call.snapshots.get("daemonSets", ())]
    ready = {CONTROLLER: False} | {workload["name"]: workload["ready"] for workload in workloads}
    bootstrap = {"waitingFor": sorted(name for name in ready if not ready[name])}
    return Effects(
        {"bootstrap": bootstrap, **verdict("prerequisites", "PrerequisiteNotMet", _unmet(call))}
    )


def _unmet(call: Call) -> str | None:
    section = call.settings.get("nodeFeatureDiscovery")
    if isinstance(section, dict) and section.get("external") is True:
        return None
    remedy = "or set nodeFeatureDiscovery.external if NFD is installed in another way"
    if _NFD not in ((call.values.get("global") or {}).get("enabledModules") or ()):
        return f"the module {_NFD} is not enabled; enable it, {remedy}"
    for module in call.snapshots.get("nfd", ()):
        # A module that is pulled by a branch's tag has no version to judge.
        match = re.match(r"v?([0-9]+)\.([0-9]+)", module.get("version") or "")
        if match and (int(match[1]), int(match[2])) < _OLDEST_NFD:
            return f"the module {_NFD} is {module['version']}; update it to 0.17 or newer, {remedy}"
    return None


_WATCHES = [
    watch(
        "nfd",
        "deckhouse.io/v1alpha1",
        "Module",
        "{version: .properties.version}",
        nameSelector={"matchNames": [_NFD]},
    ),
    watch(
        "deployments",
        "apps/v1",
        "Deployment",
        _rolled_out(".spec.replicas", ".status.updatedReplicas", ".status.availableReplicas"),
        **_OURS,
    ),
    watch(
        "daemonSets",
        "apps/v1",
        "DaemonSet",
        _rolled_out(
            ".status.desiredNumberScheduled",
            ".status.updatedNumberScheduled",
            ".status.numberAvailable",
        ),
        **_OURS,
    ),
]

STATUS = Hook(module_status, {"beforeHelm": 20, "kubernetes": _WATCHES})
