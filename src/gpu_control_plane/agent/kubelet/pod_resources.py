"""What kubelet knows of a node's devices, as values."""

from typing import NamedTuple

from gpu_control_plane.api.device import Holder


class Allocation(NamedTuple):
    device_id: str
    holder: Holder


class Device(NamedTuple):
    """A healthy device that some plugin offers, whether it is held or not."""

    resource: str
    device_id: str


class PodResources(NamedTuple):
    allocations: tuple[Allocation, ...] = ()
    allocatable: frozenset[Device] = frozenset()
    pods: frozenset[str] = frozenset()
    """Every pod of the node, as namespace/name."""
    runs_dra_driver: bool = False
    """NVIDIA's, which publishes every card of the node."""
    containers: frozenset[str] = frozenset()
    """Those whose devices kubelet lists, as namespace/pod/container."""
