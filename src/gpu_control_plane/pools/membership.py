"""Whether a pool may take a card. The plan and the pool's status both ask here."""

import re
from collections.abc import Iterable
from enum import StrEnum

from gpu_control_plane.api.conditions import FABRIC_MANAGER_NOT_READY
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.names import (
    NODE_GROUP_GPU_LABEL,
    VENDOR_LABEL,
    is_served_by_deckhouse,
    is_served_by_dra,
    serves_pools,
)
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.kube.core import NODE_CORDONED, NODE_NOT_READY, NODE_TAINTED, Node
from gpu_control_plane.pools.access import is_enforced

# Deckhouse's node-manager never takes its label off.
HOW_TO_LEAVE_DECKHOUSE = (
    "To pool those cards, drain the node, remove spec.gpu from its NodeGroup or disable the module "
    f"gpu, and remove the Node's label {NODE_GROUP_GPU_LABEL} or {VENDOR_LABEL}."
)
HOW_TO_LEAVE_DRA = (
    "To pool those cards, end the pods that claim them, and then keep the driver off the node."
)


class Eligibility(StrEnum):
    """How far a card that matches a pool gets with it, in the order of the checks."""

    BELOW_MINIMUM = "BelowMinimum"
    UNMANAGED = "NodesUnmanaged"
    DECKHOUSE = "ServedByDeckhouse"
    DRA = "ServedByDRA"
    OTHER_ALLOCATOR = "NodesNotServingPools"
    UNIDENTIFIED = "NotIdentified"
    UNAPPROVED = "NotApproved"
    OTHER_SHAPE = "MIGMismatch"
    OUTRANKED = "Outranked"
    OUT_OF_SERVICE = "OutOfService"
    NO_FABRIC_MANAGER = FABRIC_MANAGER_NOT_READY
    NODE_NOT_READY = NODE_NOT_READY
    NODE_CORDONED = NODE_CORDONED
    NODE_TAINTED = NODE_TAINTED
    ACCESS_NOT_ENFORCED = "AccessNotEnforced"
    WAITING = "Waiting"
    OFFERED = "Ready"


def obstacle(device: GPUDevice, node: Node) -> Eligibility | None:
    """What keeps a card out of every pool."""
    if not device.status.managed:
        return Eligibility.UNMANAGED
    if is_served_by_deckhouse(node.metadata.labels):
        return Eligibility.DECKHOUSE
    if is_served_by_dra(node.metadata.labels):
        return Eligibility.DRA
    if not serves_pools(node.metadata.labels):
        return Eligibility.OTHER_ALLOCATOR
    if not device.status.hardware.uuid:
        return Eligibility.UNIDENTIFIED
    return None if device.status.approved else Eligibility.UNAPPROVED


def matches(pool: GPUPool, device: GPUDevice, node: Node) -> bool:
    return selects(pool, device, node) and meets_minimums(pool, device.status.hardware)


def selects(pool: GPUPool, device: GPUDevice, node: Node) -> bool:
    spec, labels = pool.spec, device.metadata.labels
    return spec.device_selector.matches(labels) and spec.node_selector.matches(node.metadata.labels)


def meets_minimums(pool: GPUPool, hardware: Hardware) -> bool:
    """A fact that is not known meets no minimum."""
    memory, capability = pool.spec.min_memory_mib, pool.spec.min_compute_capability
    return (not memory or (hardware.memory_mib or 0) >= memory) and (
        not capability or _numbers(hardware.compute_capability or "") >= _numbers(capability)
    )


def _numbers(capability: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", capability)]


def fits(pool: GPUPool, hardware: Hardware) -> bool:
    return bool(hardware.units(pool.spec.mig_profile))


def pools_of(device: GPUDevice, node: Node, pools: list[GPUPool]) -> list[GPUPool]:
    """One pool for the whole card, or one for each profile of its instances. `pools` is ranked."""
    if not pools or obstacle(device, node):
        return []
    by_profile: dict[str | None, GPUPool] = {}
    for pool in pools:
        if (
            pool.spec.mig_profile not in by_profile
            and matches(pool, device, node)
            and fits(pool, device.status.hardware)
        ):
            by_profile[pool.spec.mig_profile] = pool
    return sorted(by_profile.values(), key=lambda pool: pool.metadata.name)


def edited_pools(before: Iterable[GPUPool], after: Iterable[GPUPool]) -> set[str]:
    """The pools that may gain or lose a card: new, gone, edited, or opened or closed."""
    old, new = ({pool.metadata.name: _terms(pool) for pool in pools} for pools in (before, after))
    return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


def is_edited(old: GPUPool | None, new: GPUPool | None) -> bool:
    """Most changes of a pool are only of its counts."""
    return not (old and new and _terms(old) == _terms(new))


def _terms(pool: GPUPool) -> tuple[object, ...]:
    return pool.metadata.uid, pool.metadata.deletion_timestamp, pool.spec, is_enforced(pool)
