"""The Events of a plan. They are about the Node, because they must outlive the device."""

from collections.abc import Iterator

from gpu_control_plane.api.backup import GPUDecisionBackup
from gpu_control_plane.api.conditions import HOLDS, PROBLEM_STATUSES, NodeCondition
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import EventReason
from gpu_control_plane.api.node_state import NodeStateStatus
from gpu_control_plane.inventory.card import UNDECIDED, Card
from gpu_control_plane.inventory.catalog import title
from gpu_control_plane.inventory.decisions import decision_on
from gpu_control_plane.inventory.draft import Draft
from gpu_control_plane.inventory.steps.health import same_occurrence
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.names import counted, some
from gpu_control_plane.kube.writes import Event, EventType, Subject


def on_create(node: Node, card: Card, before: NodeStateStatus) -> Iterator[Event]:
    if card.recorded:
        was_missing = any(entry.name == card.name for entry in before.missing_devices)
        what = "is back" if was_missing else "was deleted, and is restored"
        yield _event(node, "Normal", EventReason.DETECTED, f"{_named(card)} {what}.", card.name)


def on_device_status(node: Node, card: Card, device: GPUDevice) -> Iterator[Event]:
    old, new = card.last_status.fault, device.status.fault
    if new and not same_occurrence(new, old):
        message = f"{_named(card)} has the fault {new.reason}. {new.message}".strip()
        yield _event(node, "Warning", EventReason.FAULTED, message, card.name)
    elif old and not new:
        message = f"{_named(card)} has recovered from {old.reason}."
        yield _event(node, "Normal", EventReason.RECOVERED, message, card.name)


def _on_found(node: Node, cards: list[Card]) -> Iterator[Event]:
    """Cards that are found together share one Event, so a new node costs one."""
    if len(cards) == 1:
        [card] = cards
        yield _event(node, "Normal", EventReason.DETECTED, f"{_named(card)} was found.", card.name)
    elif cards:
        message = f"{len(cards)} cards were found: {'; '.join(map(_named, cards))}."
        yield _event(node, "Normal", EventReason.DETECTED, message)


def on_state_status(draft: Draft, before: NodeStateStatus) -> Iterator[Event]:
    present, misnamed = draft.card_list.present, draft.card_list.misnamed
    yield from _on_found(draft.node, [c for c in present if not (c.recorded or c.name in misnamed)])
    known = {entry.name for entry in before.known_devices}
    missing = {entry.name for entry in before.missing_devices}
    for card in draft.card_list.missing:
        if card.name not in missing:
            message = f"{_named(card)} is gone from the PCI bus."
            yield _event(draft.node, "Warning", EventReason.REMOVED, message, card.name)
    for card, successor in draft.card_list.replaced:
        if card.name in known | missing:
            message = f"{_named(card)} was replaced by {successor}."
            yield _event(draft.node, "Normal", EventReason.REMOVED, message, card.name)
    if names := [card.name for card in draft.card_list.virtual_functions if card.recorded]:
        message = f"These are virtual functions, not cards, and leave the record: {some(names)}."
        yield _event(draft.node, "Normal", EventReason.REMOVED, message)

    for type_ in NodeCondition:
        old, new = find(before.conditions, type_), find(draft.status.conditions, type_)
        if new is None:
            continue
        is_bad = new.status != "Unknown" and new.status in PROBLEM_STATUSES.get(type_, ())
        trouble = is_bad or new.reason in HOLDS
        # A new node announces only what is wrong with it.
        if (old.status, old.reason) != (new.status, new.reason) if old else trouble:
            message = f"{type_} is {new.status} ({new.reason}): {new.message}"
            kind: EventType = "Warning" if trouble else "Normal"
            yield _event(draft.node, kind, EventReason.CONDITION_CHANGED, message, type_.value)


def on_orphan(device: GPUDevice) -> Iterator[Event]:
    # One with no status has been restored, and so have its decisions, in a GPUDecisionBackup.
    status = device.status
    if status.state and not status.hardware.uuid and decision_on(device) != UNDECIDED:
        message = (
            f"{device.metadata.name} goes with its Node. The card has no UUID to know it by, so "
            "its spec and labels will not return."
        )
        subject = Subject(NODES.api_version, NODES.kind, device.status.node_name)
        yield Event(subject, "Warning", EventReason.DECISIONS_DROPPED.value, message)


def on_restore(node: Node, backup: GPUDecisionBackup) -> Event:
    cards = counted(len(backup.spec.decisions), "card")
    message = f"The decisions about {cards} were restored from {backup.metadata.name}."
    return _event(node, "Normal", EventReason.DECISIONS_RESTORED, message)


def _named(card: Card) -> str:
    return f"{card.name} ({title(card.hardware)})"


def _event(node: Node, kind: EventType, reason: EventReason, message: str, part: str = "") -> Event:
    return Event(Subject.of(NODES, node), kind, reason.value, message, part)
