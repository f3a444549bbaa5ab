"""The repairs of one node: what to write, and which pods to evict."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from gpu_control_plane.api.device import DEVICES, GPUDevice, Repair, Step
from gpu_control_plane.api.names import REPAIR_KEY, EventReason
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.daemon_sets import DaemonSet
from gpu_control_plane.kube.objects import Value
from gpu_control_plane.kube.writes import (
    Event,
    EventType,
    Evict,
    Subject,
    Update,
    UpdateStatus,
    Write,
)
from gpu_control_plane.pods.requests import STORED_PODS
from gpu_control_plane.repair.case import Case
from gpu_control_plane.repair.marks import mark_for_layouts, marked
from gpu_control_plane.repair.steps import deadline, is_active, next_repair

_UNREMARKABLE = (Step.WAITING, Step.DRAINING, Step.RESETTING, Step.VERIFYING)


class RepairPlan(Value):
    writes: tuple[Write, ...] = ()
    evictions: tuple[Evict, ...] = ()
    """Only of a drain that is on record, so none comes before its budget and its taint."""
    starts: bool = False
    recheck_at: datetime | None = None


def plan_repairs(
    node: Node,
    devices: Sequence[GPUDevice],
    cases: Sequence[Case],
    brake: str | None,
    refusals: Mapping[str, str],
    daemon_sets: Sequence[DaemonSet] = (),
) -> RepairPlan:
    """There is a case for each device that has a fault."""
    cases = [
        replace(c, neighbours_are_held=any(o.pods for o in cases if o is not c)) for c in cases
    ]
    decided = {case.device.metadata.name: next_repair(case, brake, refusals) for case in cases}
    old = [device.status.repair for device in devices]
    new = [decided.get(device.metadata.name) for device in devices]
    # The Node is marked before a step begins, and until it has ended.
    was_admitted = REPAIR_KEY in node.metadata.labels
    for_layouts = mark_for_layouts(devices) if was_admitted or not brake else None
    blocks = bool(cases) and all(case.device.status.blocks_claims for case in cases)
    during, after = (
        marked(node, repairs, daemon_sets, for_layouts, blocks_claims=blocks)
        for repairs in ((*old, *new), new)
    )
    statuses = [
        UpdateStatus(DEVICES, _with_repair(device, repair), tuple(_events(node, device, repair)))
        for device, repair in zip(devices, new, strict=True)
        if repair != device.status.repair
    ]
    writes = (*_update(node, during), *statuses, *_update(during, after))
    evictions = {
        pod.metadata.uid: Evict(STORED_PODS, pod)
        for case in cases
        if not (writes or case.is_outdated) and case.repair and case.repair.step is Step.DRAINING
        for pod in case.to_evict()
    }
    return RepairPlan(
        writes,
        tuple(evictions.values()),
        starts=(any(map(is_active, new)) and not any(map(is_active, old)))
        or bool(for_layouts and not was_admitted),
        recheck_at=min(filter(None, map(deadline, cases)), default=None),
    )


def _update(old: Node, new: Node) -> Iterator[Write]:
    if new != old:
        yield Update(NODES, new, old)


def _with_repair(device: GPUDevice, repair: Repair | None) -> GPUDevice:
    return replace(device, status=replace(device.status, repair=repair))


def _events(node: Node, device: GPUDevice, new: Repair | None) -> Iterator[Event]:
    name, old = device.metadata.name, device.status.repair
    kind: EventType = "Normal"
    if new and not (old and (old.step, old.attempts) == (new.step, new.attempts)):
        kind = "Normal" if new.step in _UNREMARKABLE else "Warning"
        message = f"The repair of {name} is at {new.step}. {new.message}"
    elif old and not new:
        outcome = "is called off" if device.status.fault else "is over, because the fault has ended"
        message = f"The repair of {name} {outcome}."
    else:
        return
    yield Event(Subject.of(NODES, node), kind, EventReason.REPAIR.value, message, name)
