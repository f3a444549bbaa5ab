"""The administrator's decisions about a card: its spec, and the labels that are not ours."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from gpu_control_plane.api.device import DeviceSpec, GPUDevice
from gpu_control_plane.api.names import DEVICE_LABELS, FORGET_ANNOTATION
from gpu_control_plane.api.node_state import Decision, GPUNodeState
from gpu_control_plane.inventory.card import UNDECIDED, Card


def decision_on(device: GPUDevice) -> Decision:
    labels = {k: v for k, v in device.metadata.labels.items() if k not in DEVICE_LABELS}
    return Decision(spec=device.spec, labels=labels)


def bare(decision: Decision) -> Decision:
    return Decision(spec=decision.spec, labels=decision.labels)


def merged(newer: Decision, older: Decision) -> Decision:
    """Join the decisions that were made about one card while it went by two identities."""
    spec = DeviceSpec(
        approved=older.spec.approved if newer.spec.approved is None else newer.spec.approved,
        cordoned=newer.spec.cordoned or older.spec.cordoned,
        acknowledged_fault=newer.spec.acknowledged_fault or older.spec.acknowledged_fault,
    )
    return Decision(spec=spec, labels=older.labels | newer.labels)


def to_forget(state: GPUNodeState | None) -> set[str]:
    """The device names and UUIDs in the forget annotation."""
    text = state.metadata.annotations.get(FORGET_ANNOTATION, "") if state else ""
    return set(text.replace(",", " ").split())


def to_store(
    cards: Iterable[Card],
    kept: Mapping[str, Decision],
    forgotten: set[str],
    retention: timedelta,
    now: datetime,
) -> tuple[Decision, ...]:
    """The copy for the GPUNodeState: the cards' decisions, and those kept for absent UUIDs."""
    stored = {
        uuid: replace(decision, uuid=uuid)
        for uuid, decision in kept.items()
        if uuid not in forgotten
        and not (decision.replaced_at and now - decision.replaced_at >= retention)
    }
    for card in cards:
        uuid = card.hardware.uuid
        stored[uuid or card.name] = replace(
            card.decision, uuid=uuid, name=None if uuid else card.name
        )
    return tuple(stored[key] for key in sorted(stored) if bare(stored[key]) != UNDECIDED)


def next_expiry(
    decisions: Iterable[Decision], retention: timedelta, now: datetime
) -> datetime | None:
    return min(
        (min(d.replaced_at, now) + retention for d in decisions if d.replaced_at), default=None
    )
