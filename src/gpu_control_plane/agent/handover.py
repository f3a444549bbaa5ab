"""When hardware may pass from one resource to another.

Kubelet gives a card to two pods if two resources offer it, or if it is offered under one id while
a pod holds it under another. So an offer starts only when nothing else offers or holds the same
hardware, and ends as soon as something does.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpu_control_plane.agent.ledger import Advert, Ledger
from gpu_control_plane.agent.offers import Offer, is_from_a_pool
from gpu_control_plane.agent.report import OfferReport
from gpu_control_plane.api.names import MODULE, NVIDIA_RESOURCE

_NVIDIAS = (NVIDIA_RESOURCE, "nvidia.com/mig-")
_CONFIRMING = "It is free, and is offered in a moment."


class Handover(NamedTuple):
    served: tuple[Offer, ...] = ()
    waiting: tuple[tuple[Offer, str], ...] = ()
    """Each with the reason, for people."""

    def adverts(self) -> set[Advert]:
        return {advert for offer in self.served for advert in offer.adverts()}

    def ignored(self, ledger: Ledger) -> set[str]:
        """The resources for which kubelet lists something else than our healthy devices.

        If that lasts, another plugin has registered the name, and kubelet listens to that one.
        """
        resources = {offer.resource for offer in self.served}
        healthy = {advert for offer in self.served if offer.healthy for advert in offer.adverts()}
        return {advert.resource for advert in healthy ^ ledger.adverts} & resources

    def without(self, resources: Collection[str]) -> "Handover":
        return self._replace(served=tuple(o for o in self.served if o.resource not in resources))

    def reported(self, problems: Mapping[str, str] | None = None) -> list[OfferReport]:
        """`problems` keep whole resources from kubelet."""
        served = (
            (offer, (problems or {}).get(offer.resource, offer.held_back)) for offer in self.served
        )
        answers = (*served, *self.waiting)
        return sorted(OfferReport(o.unit, o.resource, o.slices, why) for o, why in answers)


def next_handover(
    before: Handover, wanted: Sequence[Offer], ledger: Ledger | str, node: str, namespace: str
) -> Handover:
    """`ledger` was read while `before` was in force. A string says why it cannot be read.

    An offer must be found free twice in a row. Kubelet lists a holder only after the plugin has
    answered, so the first look can miss one that was given the card just before it was withdrawn.
    """
    ours = before.adverts()
    found_free = {offer.adverts()[0] for offer, why in before.waiting if why == _CONFIRMING}
    served: list[Offer] = []
    waiting: list[tuple[Offer, str]] = []
    for offer in wanted:
        mark = offer.adverts()[0]
        if any(other is not offer and _same_hardware(offer, other.unit) for other in wanted):
            why: str | None = "Two pools claim it. The controller will settle that."
        elif isinstance(ledger, str):
            why = None if mark in ours else f"Kubelet does not say who holds it: {ledger}."
        else:
            why = next(_conflicts(offer, ours, ledger, node, namespace), None)
            if why is None and mark not in ours and mark not in found_free:
                why = _CONFIRMING
        if why:
            waiting.append((offer, why))
        else:
            served.append(offer)
    return Handover(tuple(served), tuple(waiting))


def _conflicts(
    offer: Offer, ours: Collection[Advert], ledger: Ledger, node: str, namespace: str
) -> Iterator[str]:
    own = set(offer.adverts())
    # Registering a resource name would take it away from the plugin that has it.
    is_new_name = all(advert.resource != offer.resource for advert in ours)
    for advert in sorted(ledger.adverts.difference(ours)):
        if _overlaps(offer, *advert) or (is_new_name and advert.resource == offer.resource):
            yield _still_offered(advert, node)
    for device_id, holder in sorted(ledger.allocations):
        if (holder.resource, device_id) not in own and _overlaps(offer, holder.resource, device_id):
            yield (
                f"The pod {holder.namespace}/{holder.pod} holds it from an earlier offer of "
                f"{holder.resource}. It is offered when that pod has ended."
            )
    for advert in ours:
        if advert not in own and _overlaps(offer, *advert):
            yield f"It is being withdrawn from {advert.resource}."
    # That pod may be past its wait for us, and about to register.
    if any(pod.startswith(f"{namespace}/{MODULE}-device-plugin-") for pod in ledger.pods):
        yield "NVIDIA's device plugin has not left the node yet."


def _still_offered(advert: Advert, node: str) -> str:
    if is_from_a_pool(*advert):
        return f"It is being withdrawn from {advert.resource}."
    return (
        f"Another device plugin offers {advert.resource} here. Stop it on this node: for the GPU "
        f"Operator's, `kubectl label --overwrite node {node} "
        "nvidia.com/gpu.deploy.device-plugin=false`; for any other, exclude the node from its "
        "DaemonSet."
    )


def _overlaps(offer: Offer, resource: str, device_id: str) -> bool:
    if "GPU-" in device_id or "MIG-" in device_id:
        return _same_hardware(offer, device_id)
    return resource.startswith(_NVIDIAS)  # An id such as nvidia0 may be any card.


def _same_hardware(offer: Offer, device_id: str) -> bool:
    """Every scheme of ids that names a UUID adds to it, at one end or the other."""
    return any(uuid in device_id for uuid in (offer.unit, *offer.kin))


def held_by_pools(ledger: Ledger) -> Iterable[str]:
    """What NVIDIA's plugin must wait for. It offers every card, so any of them holds it up."""
    for advert in sorted(ledger.adverts):
        if is_from_a_pool(*advert):
            yield f"{advert.resource} is still on offer"
    for device_id, holder in sorted(ledger.allocations):
        if is_from_a_pool(holder.resource, device_id):
            yield f"the pod {holder.namespace}/{holder.pod} holds {holder.resource}"
