"""What earlier plans established about a node, read back from our own objects.

Everything is held twice, so that either object can be deleted or edited: a GPUDevice has its
card's identity and decisions, and the GPUNodeState has a copy of both. For decisions the device
is right, because people write them there. For facts the GPUNodeState is.
"""

import msgspec
from msgspec.structs import replace

from gpu_control_plane.api.device import DeviceStatus, GPUDevice
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.names import IDENTITY_ANNOTATION, DeviceLabel, split_device_name
from gpu_control_plane.api.node_state import (
    Decision,
    KnownDevice,
    MissingDevice,
    NodeStateStatus,
    Source,
)
from gpu_control_plane.inventory.card import UNDECIDED, Card
from gpu_control_plane.inventory.decisions import bare, decision_on
from gpu_control_plane.inventory.facts import filled
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.objects import Value


class Memory(Value, frozen=True):
    status: NodeStateStatus
    cards: tuple[Card, ...]
    """Present and missing ones, by slot."""
    source: Source | None
    kept: dict[str, Decision]
    """By UUID: what to restore should a card turn out to have it."""
    leftovers: tuple[GPUDevice, ...]
    """The devices of a Node object that is gone."""
    unclaimed: dict[str, GPUDevice]
    """Devices that someone created ahead of their cards, by name."""


def identity_annotation(hardware: Hardware) -> str:
    """Creation drops the status, so who a device is must also stand in its metadata."""
    pci = replace(hardware.pci, numa_node=None, driver=None)
    return msgspec.json.encode(Hardware(uuid=hardware.uuid, pci=pci)).decode()


def recall(view: NodeView) -> Memory:
    status = _last_status(view)
    entries = {entry.name: entry for entry in (*status.known_devices, *status.missing_devices)}
    stored = {d.uuid or d.name: d for d in status.decisions}
    kept = {d.uuid: d for d in status.decisions if d.uuid}
    live = {device.metadata.name: device for device in view.devices}
    objects = {device.metadata.name: device for device in view.deleted_devices} | live

    # A Node that registers again may be another machine. Only a UUID carries over to it.
    same_node = _is(view.node, status.node_uid)
    valid = {
        name: entry
        for name, entry in entries.items()
        if split_device_name(name)[0]
        and (same_node or (isinstance(entry, MissingDevice) and entry.hardware.uuid))
    }

    ours = {name: d for name, d in objects.items() if name in valid or _has_identity(d)}
    current = {name: d for name, d in ours.items() if _is(view.node, _owner(d))}
    for name in sorted(ours.keys() - current.keys()):
        if uuid := _hardware(entries.get(name), ours[name]).uuid:
            kept[uuid] = decision_on(ours[name])
    leftovers = [live[name] for name in sorted((live.keys() & ours.keys()) - current.keys())]
    unclaimed = {name: d for name, d in live.items() if name not in ours}

    cards = []
    for name in valid.keys() | current.keys():
        entry, obj = valid.get(name), current.get(name)
        hardware = _hardware(entry, obj)
        copy = kept.get(hardware.uuid) if hardware.uuid else stored.get(name)
        cards.append(
            Card(
                name,
                hardware,
                decision=decision_on(obj) if obj else bare(copy or UNDECIDED),
                device=obj if name in live else None,
                last_status=obj.status if obj else DeviceStatus(),
                missing_since=entry.since if isinstance(entry, MissingDevice) else None,
                recorded=entry is not None,
            )
        )
    cards.sort(key=lambda card: card.slot)

    source = status.source if same_node and cards else None
    if any(card.address for card in cards):
        source = Source.AGENT
    return Memory(status, tuple(cards), source, kept, tuple(leftovers), unclaimed)


def _last_status(view: NodeView) -> NodeStateStatus:
    if view.state and view.state.status != NodeStateStatus():
        return view.state.status
    deleted = view.deleted_state.status if view.deleted_state else NodeStateStatus()
    # Deleting the state of a Node that is gone is how to discard its decisions early.
    return NodeStateStatus() if deleted.node_gone_since else deleted


def _is(node: Node | None, uid: str) -> bool:
    return node is not None and (not uid or node.metadata.uid in ("", uid))


def _owner(device: GPUDevice) -> str:
    return next((ref.uid for ref in device.metadata.owner_references if ref.kind == "Node"), "")


def _has_identity(device: GPUDevice) -> bool:
    return IDENTITY_ANNOTATION in device.metadata.annotations or device.status != DeviceStatus()


def _hardware(entry: KnownDevice | None, device: GPUDevice | None) -> Hardware:
    if entry and (entry.hardware.uuid or device is None):
        return entry.hardware
    assert device
    facts = entry.hardware if entry else _measured(device)
    # Devices are written first, so one may have learnt who it is before its entry did.
    try:
        text = device.metadata.annotations.get(IDENTITY_ANNOTATION, "")
        identity = msgspec.json.decode(text, type=Hardware)
    except msgspec.DecodeError:
        return facts
    return replace(facts, uuid=identity.uuid, pci=filled(identity.pci, facts.pci))


def _measured(device: GPUDevice) -> Hardware:
    """Undo `catalog.described`. Only a measured product is ever made a label."""
    hardware = device.status.hardware
    product = hardware.product if DeviceLabel.PRODUCT in device.metadata.labels else None
    return replace(hardware, product=product, architecture=None, precision=())
