"""Whether a pool may take a card. The plan and the pool's status both ask here."""

from collections.abc import Callable
from enum import StrEnum

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.names import serves_pools
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.kube.core import Node


class Standing(StrEnum):
    """How far a card that matches a pool gets with it, in the order of the checks."""

    UNMANAGED = "NodesUnmanaged"
    OTHER_ALLOCATOR = "NodesNotServingPools"
    UNIDENTIFIED = "NotIdentified"
    UNAPPROVED = "NotApproved"
    OTHER_SHAPE = "MIGMismatch"
    OUTRANKED = "Outranked"
    OUT_OF_SERVICE = "OutOfService"
    WAITING = "Waiting"
    OFFERED = "Ready"


_OBSTACLES: dict[Standing, Callable[[GPUDevice, Node], object]] = {
    Standing.UNMANAGED: lambda device, _: not device.status.managed,
    Standing.OTHER_ALLOCATOR: lambda _, node: not serves_pools(node.metadata.labels),
    Standing.UNIDENTIFIED: lambda device, _: not device.status.hardware.uuid,
    Standing.UNAPPROVED: lambda device, _: not device.status.approved,
}


def obstacle(device: GPUDevice, node: Node) -> Standing | None:
    """What keeps a card out of every pool."""
    return next((standing for standing, holds in _OBSTACLES.items() if holds(device, node)), None)


def matches(pool: GPUPool, device: GPUDevice, node: Node) -> bool:
    spec, labels = pool.spec, device.metadata.labels
    return spec.device_selector.matches(labels) and spec.node_selector.matches(node.metadata.labels)


def fits(pool: GPUPool, hardware: Hardware) -> bool:
    return bool(hardware.units(pool.spec.mig_profile))
