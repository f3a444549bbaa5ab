"""The brakes that concern the whole fleet."""

from typing import NamedTuple

from gpu_control_plane.api.settings import RepairSettings

_ALWAYS_TOLERATED = 3

TOO_MANY_FAULTS = (
    "So many nodes have a fault that the cause may be a common one, so no repair starts. Fix or "
    "acknowledge some, or raise repair.stopAbove."
)
BUDGET_USED = "It waits for other nodes' repairs, which use all of repair.maxNodes."


class Fleet(NamedTuple):
    """Numbers of GPU nodes."""

    total: int
    faulted: int
    under_repair: int


def max_nodes(settings: RepairSettings, total: int) -> int:
    text = str(settings.max_nodes)
    return max(1, _share(text, total) if text.endswith("%") else int(text))


def why_not_start(fleet: Fleet, settings: RepairSettings, *, is_admitted: bool) -> str | None:
    """The words hold no count, or each new fault would rewrite every repair that waits."""
    if fleet.faulted > max(_ALWAYS_TOLERATED, _share(settings.stop_above, fleet.total)):
        return TOO_MANY_FAULTS
    if not is_admitted and fleet.under_repair >= max_nodes(settings, fleet.total):
        return BUDGET_USED
    return None


def _share(percentage: str, total: int) -> int:
    return int(percentage.removesuffix("%")) * total // 100
