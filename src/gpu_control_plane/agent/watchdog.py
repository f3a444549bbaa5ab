"""One look at the cards, turned into their reported state and the state to keep."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from gpu_control_plane.agent.faults import SKIPPED, could_see, next_fault, standing_cause, xid_cause
from gpu_control_plane.agent.readings import CardReading, DriverReading, hardware_of
from gpu_control_plane.agent.report import CardReport
from gpu_control_plane.agent.state import Seen, State
from gpu_control_plane.agent.sysfs import Function
from gpu_control_plane.api.device import Fault


class Look(NamedTuple):
    boot_id: str
    functions: list[Function]
    driver: DriverReading
    fresh: bool
    """The driver was asked just now. While paused, its last answers stand but prove nothing."""
    xids: Mapping[str, list[int]]
    now: datetime


def skipped(look: Look) -> set[str]:
    causes = (
        (f, standing_cause(f, look.driver.cards.get(f.address, CardReading())))
        for f in look.functions
    )
    return {function.address for function, cause in causes if cause and cause.reason == SKIPPED}


def judge(
    state: State, look: Look, acknowledged: Collection[str], skipped_before: Collection[str]
) -> tuple[State, tuple[CardReport, ...]]:
    seen, faults, reports = dict(state.cards), dict(state.faults), []
    for function in look.functions:
        address, device = function.address, function.pci.device
        reading = look.driver.cards.get(address, CardReading())
        before = seen.get(address, Seen())
        same_model = None in (device, before.device) or device == before.device
        uuid = reading.uuid or (before.uuid if same_model else None)
        seen[address] = Seen(device or before.device, uuid)

        standing = standing_cause(function, reading) if look.fresh else None
        if standing and standing.reason == SKIPPED and address not in skipped_before:
            standing = None  # A card on its way to another kernel driver looks so for a moment.
        by_address = faults.pop(address, None)
        old = faults.pop(uuid or address, None) or (by_address if same_model else None)
        fault = next_fault(
            old,
            standing=standing,
            raised=xid_cause(look.xids.get(address, ())),
            examined=look.fresh and old is not None and could_see(old.reason, function, reading),
            acknowledged=acknowledged,
            boot_id=look.boot_id,
            card=uuid or address,
            now=look.now,
        )
        hardware = hardware_of(function.pci, reading)
        if fault is None:
            reports.append(CardReport(hardware))
            continue
        faults[uuid or address] = fault
        # Holders name a card by its UUID, and those of a lost card matter most.
        known = replace(hardware, uuid=uuid) if fault.boot_id == look.boot_id else hardware
        reports.append(CardReport(known, Fault(fault.id, fault.reason, fault.message)))

    # A card that has moved is no longer at its old address.
    present = {card.hardware.uuid: card.hardware.pci.address for card in reports}
    seen = {a: card for a, card in seen.items() if not card.uuid or present.get(card.uuid, a) == a}
    return replace(state, cards=seen, faults=faults), tuple(reports)
