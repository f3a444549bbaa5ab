"""The count of tries at a card's layout. A try is counted on the node's disk before it begins."""

from datetime import datetime, timedelta
from typing import Literal

import msgspec

from gpu_control_plane.kube.objects import Value

MOST_TRIES = 5
_INTERRUPTED = "The agent stopped while it partitioned the card."

Needs = Literal["", "Reset", "Reboot"]


class Attempt(Value):
    goal: str
    """The layout and the device's generation, so that any new decision starts the count anew."""
    changes: int
    """The fewest that were still to be made. Progress starts the count anew too."""
    number: int
    boot_id: str
    retry_at: datetime
    message: str = _INTERRUPTED
    needs: Needs = ""
    """What would make a pending mode take effect."""
    reboot_asked_at: datetime | None = None
    """It outlasts the reboot, so that one goal never asks for two."""
    reboot_from: str = ""

    def counts_in(self, boot_id: str) -> bool:
        """A reboot may end what was in the way. But a cut that never ended may have caused it."""
        return self.boot_id == boot_id or self.message == _INTERRUPTED


class Attempts(Value, omit_defaults=False):
    version: Literal[1] = 1
    cards: dict[str, Attempt] = msgspec.field(default_factory=dict)
    """By UUID."""


def begun(
    last: Attempt | None, goal: str, changes: int, boot_id: str, now: datetime, rest: timedelta
) -> Attempt:
    number = last.number + 1 if last and last.counts_in(boot_id) else 1
    return Attempt(
        goal,
        min(changes, last.changes) if last else changes,
        number,
        boot_id,
        now + rest * 2 ** (number - 1),
        reboot_asked_at=last.reboot_asked_at if last else None,
        reboot_from=last.reboot_from if last else "",
    )
