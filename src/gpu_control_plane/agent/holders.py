"""From kubelet's device ids to cards and MIG instances."""

from collections.abc import Iterable

from gpu_control_plane.agent.ledger import Allocation
from gpu_control_plane.agent.readings import CardReading


def gpu_allocations(
    allocations: Iterable[Allocation], cards: Iterable[CardReading]
) -> tuple[Allocation, ...]:
    """Those that name a card or an instance, each by its UUID, whatever the resource is called.

    A container that holds several slices of one is there once for each.
    """
    by_index = {str(card.index): card.uuid for card in cards if card.index is not None}
    found = []
    for device_id, holder in set(allocations):
        unit: str | None = device_id.partition("::")[0]  # A replica is <id>::<n>.
        if device_id.startswith("MIG-GPU-"):  # Before driver 470: MIG-<card's UUID>/<gi>/<ci>.
            unit = device_id.removeprefix("MIG-").partition("/")[0]
        elif not device_id.startswith(("GPU-", "MIG-")):
            # GKE's plugin says nvidia0 or nvidia0/gi1. Others use a bare index.
            index = device_id.removeprefix("nvidia").replace("/", ":").partition(":")[0]
            unit = by_index.get(index) if holder.resource.startswith("nvidia.com/") else None
        if unit:
            found.append(Allocation(unit, holder))
    return tuple(sorted(found))
