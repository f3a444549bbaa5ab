"""Our resources as tables."""

import re
from collections.abc import Collection, Iterable

from msgspec.structs import astuple

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.hardware import MIG
from gpu_control_plane.api.names import HOLDS, POOL_READY, DeviceCondition, NodeCondition
from gpu_control_plane.api.node_state import DeviceCounts, GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.cli.terminal import paragraph, table
from gpu_control_plane.kube.conditions import Condition, find, is_true
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import ObjectT


def in_natural_order(objects: Iterable[ObjectT]) -> list[ObjectT]:
    """gpu-2 comes before gpu-10."""
    return sorted(objects, key=lambda o: re.sub("[0-9]+", lambda n: n[0].zfill(9), o.metadata.name))


def device_table(devices: Iterable[GPUDevice], *, wide: bool = False) -> str:
    header = ["NAME", "PRODUCT", "MEMORY", "STATE", "POOL", "REASON", "HOLDERS"]
    if wide:
        header += ["NODE", "ADDRESS", "PCI-ID", "COMPUTE", "MIG", "UUID"]
    rows = []
    for device in in_natural_order(devices):
        status, hardware, pci = device.status, device.status.hardware, device.status.hardware.pci
        row = [
            device.metadata.name,
            hardware.product,
            hardware.memory_mib and f"{hardware.memory_mib}Mi",
            status.state,
            ",".join(pool.name for pool in status.pools),
            _obstacle(device),
            _holders([device], wide=wide),
            status.node_name,
            pci.address,
            pci.device and f"{pci.vendor}:{pci.device}",
            hardware.compute_capability,
            _mig(hardware.mig),
            hardware.uuid,
        ]
        rows.append(row[: len(header)])
    return table(header, rows)


def _holders(devices: Iterable[GPUDevice], *, wide: bool) -> str:
    pods = sorted({f"{h.namespace}/{h.pod}" for device in devices for h in device.status.holders})
    return ",".join(pods if wide or len(pods) <= 2 else [pods[0], f"+{len(pods) - 1}"])


def _obstacle(device: GPUDevice) -> str | None:
    """The first reason why a card cannot be used."""
    if device.status.managed is False and not device.status.fault:
        return "Unmanaged"
    conditions = (find(device.status.conditions, type_) for type_ in DeviceCondition)
    waiting = "Waiting" if any(pool.phase == "Waiting" for pool in device.status.pools) else None
    return next((c.reason for c in conditions if c and c.status != "True"), waiting)


def _mig(mig: MIG) -> str | None:
    if mig.enabled:
        return ",".join(instance.profile for instance in mig.instances) or "on"
    if mig.capable:
        return "capable" if mig.enabled is None else "off"
    return None if mig.capable is None else "no"


def node_table(
    states: Iterable[GPUNodeState],
    devices: Iterable[GPUDevice] = (),
    paused: Collection[str] = (),
    *,
    wide: bool = False,
) -> str:
    header = [
        "NAME",
        "GPUS",
        "READY",
        "FAULTED",
        "MISSING",
        "DRIVER",
        "ISOLATED",
        "STATUS",
        "HOLDERS",
    ]
    if wide:
        header += ["DISCOVERED", "ASSIGNED", "IN-USE", "CORDONED", "CUDA", "SOURCE"]
    by_node: dict[str, list[GPUDevice]] = {}
    for device in devices:
        by_node.setdefault(device.status.node_name, []).append(device)
    rows = []
    for state in in_natural_order(states):
        status, counts = state.status, state.status.devices or DeviceCounts()
        pause = ["Paused"] * (state.metadata.name in paused)
        reasons = ",".join(pause + [condition.reason for condition in _problems(state)])
        row = [
            state.metadata.name,
            counts.total,
            counts.ready,
            counts.faulted,
            len(status.missing_devices),
            status.driver.version,
            _isolation(state),
            reasons or ("Ready" if status.conditions else None),
            _holders(by_node.get(state.metadata.name, ()), wide=wide),
            counts.discovered,
            counts.assigned,
            counts.in_use,
            counts.cordoned,
            status.driver.cuda_version,
            status.source,
        ]
        rows.append(row[: len(header)])
    return table(header, rows)


def pool_table(pools: Iterable[GPUPool], *, wide: bool = False) -> str:
    """With the message of each pool that is not Ready, or has cards that wait; wide, of all."""
    header = ["NAME", "RESOURCE", "TOTAL", "USED", "AVAILABLE", "STATUS"]
    if wide:
        header += ["PRIORITY", "MIG-PROFILE", "SLICES"]
    rows, notes = [], []
    for pool in in_natural_order(pools):
        spec, capacity = pool.spec, pool.status.capacity
        ready = find(pool.status.conditions, POOL_READY)
        counts = astuple(capacity) if capacity else (None,) * 3
        row = [pool.metadata.name, pool.resource, *counts, ready and ready.reason]
        rows.append([*row, spec.priority, spec.mig_profile, spec.slices_per_unit][: len(header)])
        waits = capacity and capacity.total > capacity.used + capacity.available
        if ready and (ready.status != "True" or waits or wide):
            notes.append(f"{pool.metadata.name}:\n{paragraph(ready.message, indent='  ')}")
    return "\n\n".join(filter(None, (table(header, rows), "\n".join(notes))))


def problem_list(states: Iterable[GPUNodeState]) -> str:
    """Each problem's message once, under the nodes that have it."""
    nodes: dict[tuple[str, str], list[str]] = {}
    for state in in_natural_order(states):
        isolated = find(state.status.conditions, NodeCondition.ISOLATED)
        held = [isolated] if isolated and isolated.reason in HOLDS else []
        for condition in (*_problems(state), *held):
            nodes.setdefault((condition.reason, condition.message), []).append(state.metadata.name)
    return "\n".join(
        f"{paragraph(f'{reason} on {some(names)}:')}\n{paragraph(message, indent='  ')}"
        for (reason, message), names in nodes.items()
    )


def _isolation(state: GPUNodeState) -> str | None:
    condition = find(state.status.conditions, NodeCondition.ISOLATED)
    if condition is None or condition.status == "Unknown":
        return None
    return "yes" if condition.status == "True" else condition.reason


def _problems(state: GPUNodeState) -> list[Condition]:
    conditions = state.status.conditions
    found = []
    if is_true(conditions, NodeCondition.DEVICES_MISSING):
        found.append(find(conditions, NodeCondition.DEVICES_MISSING))
    if not is_true(conditions, NodeCondition.READY_FOR_POOLING):
        ready = find(conditions, NodeCondition.READY_FOR_POOLING)
        # For an incomplete inventory, that condition's own reason says more.
        vague = ready and ready.reason == "InventoryIncomplete"
        found.append(find(conditions, NodeCondition.INVENTORY_COMPLETE) if vague else ready)
    stack = find(conditions, NodeCondition.STACK_READY)
    if stack and stack.status == "False":
        found.append(stack)
    return list(filter(None, found))
