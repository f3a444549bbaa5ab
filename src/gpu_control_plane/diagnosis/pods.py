"""Why a pod has no GPU: the scheduler's word, and what only we know."""

import difflib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpu_control_plane.admission.mutation import missing_tolerations
from gpu_control_plane.admission.pods import Container, Demands, requested_gpus
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import NVIDIA_RESOURCE, POOL_RESOURCE_PREFIX, TROUBLE
from gpu_control_plane.api.pool import GPUPool, ranked
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.diagnosis.counts import gpu_amounts
from gpu_control_plane.diagnosis.findings import Finding, broken, fine, note
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.conditions import Conditions, find
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import Object, Value


class PodState(Value, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: Conditions = ()


class ExplainedPod(Object, frozen=True):
    spec: Demands
    status: PodState = PodState()


@dataclass(frozen=True)
class _Fleet:
    views: Sequence[NodeView]
    pools: dict[str, GPUPool]
    """By resource name."""

    def devices(self) -> Iterator[GPUDevice]:
        return (device for view in self.views for device in view.devices)

    def resources(self) -> set[str]:
        nodes = (view.node for view in self.views if view.node)
        return {name for node in nodes for name in node.status.capacity} | self.pools.keys()


def explain_pod(
    pod: ExplainedPod, views: Sequence[NodeView], pools: Sequence[GPUPool], settings: Settings
) -> list[Finding]:
    fleet = _Fleet(views, {pool.resource: pool for pool in ranked(pools)})
    if pod.spec.node_name:
        return list(_placed(pod, fleet, settings))

    scheduled = find(pod.status.conditions, "PodScheduled")
    findings = [note("scheduler", "NotTried", "It has not looked at the pod yet.")]
    if scheduled:
        findings = [note("scheduler", scheduled.reason, f'It says: "{scheduled.message}"')]
    gpus, amounts = requested_gpus(pod.spec, settings.isolation), _amounts(pod.spec)
    for resource, amount in amounts.items():
        if misspelt := _misspelt(resource, fleet, is_gpu=resource in gpus):
            findings.append(misspelt)
        elif resource in gpus:
            findings += [_supply(resource, amount, fleet), *_unusable(resource, fleet)]
    if gpus:
        findings.append(_toleration(pod, settings))
    elif len(findings) == 1:
        asks = "only through DRA claims" if pod.spec.resource_claims else "for no GPU"
        findings.append(note("request", "NoGPU", f"The pod asks {asks}, so we know no more."))
    return findings


def _amounts(spec: Demands) -> Counter[str]:
    """Of extended resources, which are whole numbers. Init containers take turns with the rest."""

    def of(container: Container) -> Counter[str]:
        limits = (container.resources and container.resources.limits) or {}
        return Counter(
            {k: int(str(v)) for k, v in limits.items() if "/" in k and str(v).isdecimal()}
        )

    total = sum(map(of, spec.containers), Counter[str]())
    for container in spec.init_containers or ():
        total |= of(container)
    return total


def _misspelt(resource: str, fleet: _Fleet, *, is_gpu: bool) -> Finding | None:
    known = fleet.resources()
    if resource in known or resource == NVIDIA_RESOURCE:
        return None
    # A pool's own name under our prefix is a likely guess for one that is nvidia.com/gpu.
    spellings = {POOL_RESOURCE_PREFIX + pool.metadata.name: r for r, pool in fleet.pools.items()}
    spellings |= {name: name for name in (*gpu_amounts(dict.fromkeys(known, "1")), NVIDIA_RESOURCE)}
    close = difflib.get_close_matches(resource.lower(), spellings, n=1, cutoff=0.75)
    if not close and not is_gpu:
        return None
    guess = f" Did you mean {spellings[close[0]]}?" if close else ""
    offered = some(sorted(gpu_amounts(dict.fromkeys(known, "1"))), 8) or "none"
    message = f"No node or pool offers {resource}.{guess} The GPU resources are: {offered}."
    return broken("request", "UnknownResource", message, "gpuctl pools")


def _supply(resource: str, amount: int, fleet: _Fleet) -> Finding:
    pool = fleet.pools.get(resource)
    offered, free = {}, {}
    for view in fleet.views:
        if view.node and (units := gpu_amounts(view.node.status.allocatable).get(resource)):
            name = view.node.metadata.name
            offered[name], free[name] = units, units - _held(view, resource)

    check = "pool" if pool else "supply"
    what = f"The pool {pool.metadata.name}" if pool else resource
    listing = (
        f"gpuctl devices --pool {pool.metadata.name}" if pool else "gpuctl devices --state InUse"
    )
    if not offered:
        ready = find(pool.status.conditions, "Ready") if pool else None
        if ready and ready.status != "True":
            return broken(check, "PoolEmpty", f"{what} is empty. {ready.message}", "gpuctl pools")
        return broken(
            check, "NothingAllocatable", f"No node offers {resource} now.", "gpuctl status"
        )
    if amount > max(offered.values()):
        message = f"It asks for {amount}, but no node has more than {max(offered.values())}."
        return broken(check, "LargerThanAnyNode", message, "gpuctl nodes")
    total, unheld = sum(offered.values()), sum(max(units, 0) for units in free.values())
    if not unheld:
        reason = "PoolFull" if pool else "AllInUse"
        return broken(check, reason, f"{what} is full: pods hold all {total}.", listing)
    if amount > max(free.values()):
        message = f"{unheld} of {resource} are free, but no node has {amount} of them."
        return broken(check, "Fragmented", message, listing)
    roomy = sorted(name for name in free if free[name] >= amount)
    return fine(check, f"{unheld} of {total} of {resource} are free; the pod fits {some(roomy)}.")


def _held(view: NodeView, resource: str) -> int:
    held = 0
    for device in view.devices:
        status = device.status
        if status.fault or (status.pools and device.spec.cordoned):
            continue  # It is not among the allocatable ones either.
        pooled = [pool.used for pool in status.pools if pool.resource_name == resource]
        held += sum(pooled) if pooled else sum(h.resource == resource for h in status.holders)
    return held


def _unusable(resource: str, fleet: _Fleet) -> Iterator[Finding]:
    """The cards that could have served the pod."""
    pool = fleet.pools.get(resource)
    causes: dict[str, list[str]] = {}
    nodes = []
    for view in fleet.views:
        devices = [
            device
            for device in view.devices
            if any(member.resource_name == resource for member in device.status.pools)
            or not (pool or device.status.pools)
        ]
        status = view.state.status if view.state and (devices or not pool) else None
        found = [(d.status.fault.reason, d.metadata.name) for d in devices if d.status.fault]
        found += [("Cordoned", d.metadata.name) for d in devices if pool and d.spec.cordoned]
        if status and view.state:
            found += [("missing", entry.name) for entry in status.missing_devices]
            found += [
                (condition.reason, view.state.metadata.name)
                for condition in status.conditions
                if condition.type != "DevicesMissing"
                and TROUBLE.get(condition.type) == condition.status
            ]
            nodes += [view.state.metadata.name] if found else []
        for cause, name in found:
            causes.setdefault(cause, []).append(name)
    if causes:
        listed = "; ".join(f"{some(names)} ({cause})" for cause, names in causes.items())
        command = f"gpuctl explain node {nodes[0]}" if nodes else ""
        yield note(
            "cards", "UnusableCards", f"These could help, but are in trouble: {listed}.", command
        )


def _toleration(pod: ExplainedPod, settings: Settings) -> Finding:
    lacking = missing_tolerations(pod.spec, settings.isolation)
    if any(toleration["effect"] == "NoSchedule" for toleration in lacking):
        message = (
            f"The pod does not tolerate {settings.isolation.taint.as_taint()}. The webhook missed "
            "it, and the controller has not repaired it."
        )
        return broken("toleration", "TolerationMissing", message, "gpuctl doctor")
    return fine("toleration", "Our taint does not keep the pod out.")


def _placed(pod: ExplainedPod, fleet: _Fleet, settings: Settings) -> Iterator[Finding]:
    node, status, metadata = pod.spec.node_name, pod.status, pod.metadata
    yield fine("scheduler", f"The pod is on {node}, and is {status.phase}.")
    if status.reason == "UnexpectedAdmissionError":
        message = (
            f'Kubelet says: "{status.message}" Its cards were withdrawn, or their plugin was '
            "restarting, when the pod arrived. Create the pod again."
        )
        yield broken("kubelet", status.reason, message, f"gpuctl explain node {node}")
    held = [
        device
        for device in fleet.devices()
        if any(
            (h.namespace, h.pod) == (metadata.namespace, metadata.name)
            for h in device.status.holders
        )
    ]
    for device in held:
        name = device.metadata.name
        if fault := device.status.fault:
            message = f"It holds {name}, which has the fault {fault.reason}. {fault.message}"
            yield broken("cards", fault.reason, message, f"gpuctl explain device {name}")
    if not any(device.status.fault for device in held):
        names = [device.metadata.name for device in held]
        yield fine("cards", f"It holds {some(names, 8) or 'no card that the agent knows of'}.")
    wanted = settings.runtime_class_name
    if wanted and requested_gpus(pod.spec, settings.isolation) and not pod.spec.runtime_class_name:
        message = (
            f"It lacks the RuntimeClass {wanted}, so it may not see its cards. Create it again."
        )
        command = f"kubectl --namespace {metadata.namespace} delete pod {metadata.name}"
        yield broken("runtime", "RuntimeClassMissing", message, command)
