"""What a pod tells by itself: what it asks for, and what the scheduler and kubelet say of it."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.names import NVIDIA_RESOURCE, POOL_RESOURCE_PREFIX
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.diagnosis.counts import extended_amounts
from gpu_control_plane.diagnosis.findings import (
    Finding,
    broken,
    fine,
    first_broken,
    note,
)
from gpu_control_plane.kube.conditions import Conditions, find
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import Value, decoder
from gpu_control_plane.kube.scheduling import Affinity
from gpu_control_plane.pods.requests import (
    ClaimStatuses,
    Container,
    PodRequests,
    StoredPod,
)
from gpu_control_plane.pods.resources import HAMI_PRIORITY, SHARING_RESOURCES

WELL_KNOWN = (NVIDIA_RESOURCE, *SHARING_RESOURCES, HAMI_PRIORITY)


class _Gate(Value):
    name: str


class _InitContainer(Container):
    restart_policy: str = ""


class ExplainedSpec(PodRequests):
    init_containers: tuple[_InitContainer, ...] | None = None
    scheduling_gates: tuple[_Gate, ...] = ()
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: Affinity = Affinity()


class _Status(ClaimStatuses):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: Conditions = ()


class ExplainedPod(StoredPod):
    spec: ExplainedSpec
    status: _Status = _Status()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def is_among(self, holders: Sequence[Holder]) -> bool:
        key = (self.metadata.namespace, self.metadata.name)
        return any((holder.namespace, holder.pod) == key for holder in holders)

    def command(self, verb: str) -> str:
        return f"kubectl --namespace {self.metadata.namespace} {verb} pod {self.metadata.name}"


EXPLAINED_PODS = PODS.read_as(decoder(ExplainedPod))


def with_scheduler(pod: ExplainedPod, ours: Sequence[Finding]) -> list[Finding]:
    if pod.spec.scheduling_gates:
        return [_gated(pod), *ours]
    scheduled = find(pod.status.conditions, "PodScheduled")
    if scheduled is None:
        return [note("scheduler", "NotTried", "It has not looked at the pod yet."), *ours]
    # Where we know no cause, its word is all there is.
    found = note if first_broken(ours) else broken
    message = f'It says: "{scheduled.message}"'
    return [found("scheduler", scheduled.reason, message, pod.command("describe")), *ours]


def _gated(pod: ExplainedPod) -> Finding:
    """Free cards would not start this pod, so the gate comes before any other cause."""
    gates, command = [gate.name for gate in pod.spec.scheduling_gates], pod.command("describe")
    message = f"It does not look at the pod while that has a scheduling gate: {some(gates)}."
    if any(gate.startswith("kueue.x-k8s.io/") for gate in gates):
        message += " Kueue removes its gates when it admits the pod's Workload."
        command = f"kubectl --namespace {pod.metadata.namespace} describe workloads"
    return broken("scheduler", "SchedulingGated", message, command)


def requested_amounts(spec: ExplainedSpec) -> Counter[str]:
    """Init containers take turns with the rest, but a sidecar keeps what it has."""

    def of(container: Container) -> Counter[str]:
        return Counter(extended_amounts((container.resources and container.resources.limits) or {}))

    sidecars, peak = Counter[str](), Counter[str]()
    for container in spec.init_containers or ():
        peak |= sidecars + of(container)
        if container.restart_policy == "Always":
            sidecars += of(container)
    return sum(map(of, spec.containers), sidecars) | peak


def did_you_mean(resource: str, pools: Mapping[str, GPUPool], offered: Iterable[str]) -> str:
    """A sentence to append, if the resource looks like a misspelling."""
    if resource in (*WELL_KNOWN, "amd.com/gpu"):
        return ""
    # A pool's own name under our prefix is a likely guess for one that is nvidia.com/gpu.
    spellings = {POOL_RESOURCE_PREFIX + pool.metadata.name: r for r, pool in pools.items()}
    spellings |= {name.lower(): name for name in (*offered, *WELL_KNOWN)}
    close = difflib.get_close_matches(resource.lower(), spellings, n=1, cutoff=0.75)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


def on_its_node(pod: ExplainedPod, if_not_admitted: str) -> Iterator[Finding]:
    """What the scheduler and kubelet say of a pod that has a node."""
    node, status = pod.spec.node_name, pod.status
    yield fine("scheduler", f"The pod is on {node}, and is {status.phase}.")
    if status.reason == "UnexpectedAdmissionError":
        message = (
            f'Kubelet says: "{status.message}" Its cards were withdrawn, or their plugin was '
            "restarting, when the pod arrived. Create the pod again."
        )
        yield broken("kubelet", status.reason, message, if_not_admitted)
    elif status.phase == "Failed":
        message = f'It says: "{status.message}"' if status.message else "A container has failed."
        yield broken("kubelet", status.reason or "Failed", message, pod.command("describe"))
