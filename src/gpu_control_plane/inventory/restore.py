"""Takes in the GPUDecisionBackups that someone has restored. What is decided now comes first."""

from collections.abc import Iterator
from datetime import datetime
from itertools import count

from msgspec.structs import replace

from gpu_control_plane.api.backup import BACKUPS, BackupSpec, GPUDecisionBackup
from gpu_control_plane.api.names import device_name
from gpu_control_plane.api.node_state import Source
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.inventory import events
from gpu_control_plane.inventory.backups import own_backup
from gpu_control_plane.inventory.card import UNDECIDED, Card
from gpu_control_plane.inventory.card_list import CardList
from gpu_control_plane.inventory.decisions import bare, has_expired, merged
from gpu_control_plane.inventory.identity import match
from gpu_control_plane.inventory.last_known import LastKnown
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.inventory.writes import Plan
from gpu_control_plane.kube.writes import Delete


def restored(view: NodeView) -> list[GPUDecisionBackup]:
    own = own_backup(view)
    return [b for b in view.backups if b is not own and not b.metadata.deletion_timestamp]


def with_restored_uuids(last: LastKnown, view: NodeView) -> LastKnown:
    """Before the cards are listed, so that a new card finds its decisions and its name."""
    for backup in restored(view):
        theirs = {d.uuid: d for d in backup.spec.decisions if d.uuid}
        cards = (
            replace(c, decision=merged(c.decision, theirs.get(c.hardware.uuid or "", UNDECIDED)))
            for c in last.cards
        )
        names = {entry.name: entry.uuid for entry in backup.spec.reserved_names}
        reserved = names | last.reserved | {name: uuid for name, uuid in names.items() if uuid}
        last = replace(last, cards=tuple(cards), kept=theirs | last.kept, reserved=reserved)
    return last


def with_restored_cards(
    cards: CardList, view: NodeView, last: LastKnown, settings: Settings, now: datetime
) -> CardList:
    """What only a list of cards can place: cards with no UUID, and those that were missing."""
    for backup in restored(view) if cards.source else ():
        if cards.present and _waits_for_agent(backup.spec, cards.source, settings):
            continue
        everyone = [*cards.present, *cards.missing]
        theirs = list(_cards(backup.spec))
        unidentified = tuple(card for card in theirs if not card.hardware.uuid)
        matching = match(unidentified, tuple(card.hardware for card in everyone))
        for index, card in matching.same.items():
            decision = merged(everyone[index].decision, card.decision)
            everyone[index] = replace(everyone[index], decision=decision)

        gone = [card for card in matching.absent if card.decision != UNDECIDED]
        gone += [card for card in theirs if _is_still_missing(card, cards)]
        for card in gone:
            taken = {other.name for other in (*everyone, *last.cards)}
            names = (device_name(view.node_name, slot) for slot in count())
            closed = taken | last.reserved.keys() | last.manifests.keys()
            name = next(n for n in names if n not in closed) if card.name in taken else card.name
            everyone.append(replace(card, name=name, missing_since=card.missing_since or now))
        present = len(cards.present)
        missing = sorted(everyone[present:], key=lambda card: card.slot)
        cards = replace(cards, present=tuple(everyone[:present]), missing=tuple(missing))
    return cards


def _waits_for_agent(spec: BackupSpec, source: Source | None, settings: Settings) -> bool:
    """Only the agent gives addresses. Without them, the backup's cards would pass for others."""
    is_due = settings.bootstrap.agent.enabled and source is not Source.AGENT
    return is_due and any(card.address for card in _cards(spec))


def _cards(spec: BackupSpec) -> Iterator[Card]:
    decisions = {d.uuid or d.name: bare(d) for d in spec.decisions}
    since = {entry.name: entry.since for entry in spec.missing_devices}
    for entry in (*spec.known_devices, *spec.missing_devices):
        decision = decisions.get(entry.hardware.uuid or entry.name, UNDECIDED)
        yield Card(entry.name, entry.hardware, decision, missing_since=since.get(entry.name))


def _is_still_missing(card: Card, cards: CardList) -> bool:
    """It may be any card that has no UUID yet. Its decisions wait for it in either case."""
    uuid = card.hardware.uuid
    return (
        uuid is not None
        and all(c.hardware.uuid and c.address != card.address for c in cards.present)
        and all(c.hardware.uuid != uuid for c in (*cards.present, *cards.missing))
    )


def remove_restored(view: NodeView, settings: Settings, now: datetime) -> Plan:
    """For a node with nothing else to write: it has taken them in, or waits for a list of cards."""
    retention, status = settings.inventory.retain_for, view.status
    writes, deadlines = [], []
    for backup in restored(view):
        since = min(backup.metadata.creation_timestamp or now, now)
        needs_cards = backup.spec.known_devices or backup.spec.missing_devices
        waits = status.known_devices and _waits_for_agent(backup.spec, status.source, settings)
        is_placed = (status.known_devices or status.missing_devices) and not waits
        if view.node and view.state and (is_placed or not needs_cards):
            writes.append(Delete(BACKUPS, backup, (events.on_restore(view.node, backup),)))
        elif has_expired(since, retention, now):
            writes.append(Delete(BACKUPS, backup))
        else:
            deadlines.append(since + retention)
    return Plan(tuple(writes), min(deadlines, default=None))
