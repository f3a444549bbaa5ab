"""What kubelet knows of a node's devices, as values."""

from typing import NamedTuple

from gpu_control_plane.api.device import Holder


class Allocation(NamedTuple):
    device_id: str
    holder: Holder


class Advert(NamedTuple):
    """A healthy device that some plugin offers, whether it is held or not."""

    resource: str
    device_id: str


class Ledger(NamedTuple):
    allocations: tuple[Allocation, ...] = ()
    adverts: frozenset[Advert] = frozenset()
    pods: frozenset[str] = frozenset()
    """Every pod of the node, as namespace/name."""
