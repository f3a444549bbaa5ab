"""A fleet's problems, each once with all that have it, the worst first."""

from collections.abc import Iterable, Iterator

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import POOL_READY, TROUBLE, NodeCondition
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.kube.conditions import find, is_true
from gpu_control_plane.kube.objects import Value

# Without the agent or NFD, these are Unknown; that is a problem too.
_MUST_BE_KNOWN = (NodeCondition.INVENTORY_COMPLETE, NodeCondition.DRIVER_MISSING)
_ORDER = (
    NodeCondition.DEVICES_MISSING,
    NodeCondition.DRIVER_MISSING,
    NodeCondition.TOOLKIT_MISSING,
    NodeCondition.INVENTORY_COMPLETE,
    NodeCondition.STACK_READY,
)


class Problem(Value, frozen=True, omit_defaults=False):
    reason: str
    subjects: tuple[str, ...]
    message: str
    """The first subject's."""
    command: str


def problems_of(
    states: Iterable[GPUNodeState],
    devices: Iterable[GPUDevice],
    pools: Iterable[GPUPool],
    paused: Iterable[str],
) -> list[Problem]:
    """Like the alerts, it leaves out the nodes that are paused or unmanaged."""
    states = list(states)
    muted = {*paused, *unmanaged(states)}
    devices = (device for device in devices if device.status.node_name not in muted)
    states = [state for state in states if state.metadata.name not in muted]
    groups: dict[str, list[Problem]] = {}
    for problem in (*_of_devices(devices), *_of_nodes(states), *_of_pools(pools)):
        groups.setdefault(problem.reason, []).append(problem)
    return [
        Problem(reason, tuple(p.subjects[0] for p in group), group[0].message, group[0].command)
        for reason, group in groups.items()
    ]


def unmanaged(states: Iterable[GPUNodeState]) -> list[str]:
    return [
        state.metadata.name
        for state in states
        if is_true(state.status.conditions, NodeCondition.MANAGED_DISABLED)
    ]


def _of_devices(devices: Iterable[GPUDevice]) -> Iterator[Problem]:
    for device in devices:
        if fault := device.status.fault:
            name, message = device.metadata.name, fault.message or "The card is faulted."
            yield Problem(fault.reason, (name,), message, f"gpuctl explain device {name}")


def _of_nodes(states: list[GPUNodeState]) -> Iterator[Problem]:
    for type_ in _ORDER:
        for state in states:
            status, name = state.status, state.metadata.name
            condition = find(status.conditions, type_)
            if not condition or status.node_gone_since:
                continue
            if condition.status == TROUBLE[type_] or (
                condition.status == "Unknown" and type_ in _MUST_BE_KNOWN
            ):
                yield Problem(
                    condition.reason, (name,), condition.message, f"gpuctl explain node {name}"
                )


def _of_pools(pools: Iterable[GPUPool]) -> Iterator[Problem]:
    for pool in pools:
        name, capacity = pool.metadata.name, pool.status.capacity
        ready = find(pool.status.conditions, POOL_READY)
        if ready and ready.status != "True":
            yield Problem(ready.reason, (f"pool {name}",), ready.message, "gpuctl pools")
        elif capacity and capacity.used and not capacity.available:
            message = f"Pods hold {capacity.used} of {capacity.total}."
            yield Problem("PoolFull", (f"pool {name}",), message, f"gpuctl devices --pool {name}")
