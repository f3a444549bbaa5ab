"""The cards of a node that no new claim may get."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.node_state import NodeStateStatus
from gpu_control_plane.dra.slices import Slice, ids, published


class Urgency(IntEnum):
    """Who comes first when the classes have no room for all."""

    BROKEN = 1
    WITHDRAWN = 2
    ELSEWHERE = 3
    """Its node is not under DRA. Should it come to be, the card is left out from the start."""


class BlockedCard(NamedTuple):
    urgency: Urgency
    name: str
    uuid: str
    dra_devices: tuple[str, ...]
    may_have_others: bool = False
    """It has left the bus and the slices are gone, so only its rules remember its names."""


def is_blocked(device: GPUDevice) -> bool:
    """The driver knows nothing of what a device plugin has handed out."""
    status = device.status
    return device.is_out_of_service or bool(status.dra_devices and status.plugin_holders)


def blocked_cards(
    devices: Iterable[GPUDevice], node: NodeStateStatus, slices: Sequence[Slice]
) -> Iterator[BlockedCard]:
    is_served = node.is_under_dra
    for device in filter(is_blocked, devices):
        status = device.status
        names = tuple(entry.name for entry in status.dra_devices)
        urgency = Urgency.BROKEN if status.fault else Urgency.WITHDRAWN
        urgency = urgency if is_served or names else Urgency.ELSEWHERE
        yield BlockedCard(urgency, device.metadata.name, status.hardware.uuid or "", names)
    # The driver lists the cards once, as it starts, and goes on offering one that leaves the bus.
    # One that it does not list may be at work in another node.
    listed = published(slices)
    for card in node.missing_devices if is_served else ():
        names = tuple(entry.name for entry in listed or () if entry.card in ids(card.hardware))
        if names or listed is None:
            yield BlockedCard(
                Urgency.BROKEN, card.name, card.hardware.uuid or "", names, listed is None
            )
