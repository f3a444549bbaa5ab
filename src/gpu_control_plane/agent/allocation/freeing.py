"""When hardware may be cut: nothing offers it and no pod holds it, in two polls in a row.

The second poll is for the same reason as in a handover.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from gpu_control_plane.agent.allocation.handover import overlaps, still_offered
from gpu_control_plane.agent.allocation.offers import Offer, is_from_a_pool
from gpu_control_plane.agent.kubelet.pod_resources import Device, PodResources
from gpu_control_plane.api.layout import LayoutReason
from gpu_control_plane.kube.conditions import Cause
from gpu_control_plane.kube.names import some

_APPLYING, _WAITING = LayoutReason.APPLYING.value, LayoutReason.WAITING_FOR_PODS.value
_WITHDRAWING = Cause(_APPLYING, "What must change is being withdrawn.")
_FREE_ONCE = Cause(_APPLYING, "The card is partitioned in a moment.")


class Freeing(NamedTuple):
    cuts: Mapping[frozenset[str], Cause | None] = {}
    """By the UUIDs that are in a cut's way, why they are not free."""

    def only(self, cuts: Iterable[frozenset[str]]) -> "Freeing":
        return Freeing({units: self.why_not_free(units) for units in cuts if units})

    def why_not_free(self, units: frozenset[str]) -> Cause | None:
        return self.cuts.get(units, _WITHDRAWING) if units else None

    def polled(self, ours: Collection[Device], kubelet: PodResources | str, node: str) -> "Freeing":
        return Freeing(
            {
                units: _obstacle(units, ours, kubelet, node)
                or (None if before in (None, _FREE_ONCE) else _FREE_ONCE)
                for units, before in self.cuts.items()
            }
        )


def _obstacle(
    units: frozenset[str], ours: Collection[Device], kubelet: PodResources | str, node: str
) -> Cause | None:
    if isinstance(kubelet, str):
        return Cause(_WAITING, f"Kubelet does not say who holds the card: {kubelet}.")
    hardware = Offer(min(units), "", related=tuple(units))
    if pods := {
        f"{holder.namespace}/{holder.pod}"
        for device_id, holder in kubelet.allocations
        if overlaps(hardware, holder.resource, device_id)
    }:
        return Cause(_WAITING, f"Partitioning waits for these pods to end: {some(sorted(pods))}.")
    for device in sorted(kubelet.allocatable.union(ours)):
        if overlaps(hardware, *device):
            is_ours = device in ours or is_from_a_pool(*device)
            return _WITHDRAWING if is_ours else Cause(_APPLYING, still_offered(device, node))
    return None
