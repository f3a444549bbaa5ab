"""Who is who: pairs the cards that a source lists with the cards that we know.

UUIDs match first, missing cards included, then PCI addresses. Position and model match only cards
that never had an address, and not at all when that could hand one card's decisions to another.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.inventory.card import UNDECIDED, Card
from gpu_control_plane.inventory.decisions import merged
from gpu_control_plane.kube.names import label_value


@dataclass
class Matching:
    """Listed cards are named by their index in the listing."""

    same: dict[int, Card] = field(default_factory=dict)
    replaces: dict[int, Card] = field(default_factory=dict)
    new: list[int] = field(default_factory=list)
    absent: list[Card] = field(default_factory=list)
    undecidable: list[Card] = field(default_factory=list)
    """Some of these are gone, and nothing says which."""


def match(known: tuple[Card, ...], listed: tuple[Hardware, ...]) -> Matching:
    # Among claimants to one UUID or address, a card that is present and on record comes first.
    claimants = sorted(known, key=lambda card: (bool(card.missing_since), not card.recorded))
    matching = Matching(new=list(range(len(listed))), absent=claimants)
    _by_uuid(matching, listed)
    _by_address(matching, listed)
    # None comes last: cards known only from GFD, whose model is unknown, take what is left.
    for model in (*sorted({card.model for card in known if card.model}), None):
        _by_position(matching, listed, model)
    return matching


def _pair(matching: Matching, pairs: dict[int, Card], index: int, card: Card) -> None:
    pairs[index] = card
    matching.absent.remove(card)
    if index in matching.new:
        matching.new.remove(index)


def _by_uuid(matching: Matching, listed: tuple[Hardware, ...]) -> None:
    for index, seen in enumerate(listed):
        card = next((c for c in matching.absent if c.hardware.uuid == seen.uuid), None)
        if card and seen.uuid:
            _pair(matching, matching.same, index, card)


def _by_address(matching: Matching, listed: tuple[Hardware, ...]) -> None:
    for index, seen in enumerate(listed):
        there = [card for card in matching.absent if card.address == seen.pci.address]
        if not there or not seen.pci.address:
            continue
        itself = next((card for card in there if _could_be(card, seen)), None)
        if itself and index not in matching.same:
            _pair(matching, matching.same, index, itself)
            there.remove(itself)
            itself = None

        occupant = matching.same.get(index)
        if occupant and occupant.missing_since and itself and not itself.missing_since:
            # A missing card came back at a new address before its driver did, and was taken for
            # a new one. Its UUID now shows that the two are one.
            decision = merged(itself.decision, occupant.decision)
            matching.same[index] = replace(occupant, decision=decision)
            _pair(matching, matching.replaces, index, itself)
        elif there and not (occupant and occupant.recorded and there[0].recorded):
            # A new card took its place: just now, or in a plan that was cut short.
            _pair(matching, matching.replaces, index, there[0])


def _could_be(card: Card, seen: Hardware) -> bool:
    same_model = None in (card.model, seen.pci.device) or card.model == seen.pci.device
    return same_model and not (card.hardware.uuid and seen.uuid)


def _by_position(matching: Matching, listed: tuple[Hardware, ...], model: str | None) -> None:
    cards = [card for card in matching.absent if card.model == model and not card.address]
    places = [index for index in matching.new if model in (None, listed[index].pci.device)]
    if model is None and any(card.decision != UNDECIDED for card in cards):
        places = _of_the_same_product(cards, {index: listed[index] for index in places})
    # If there are too few places, missing cards stay missing and deleted ones go first.
    cards.sort(key=lambda card: (bool(card.missing_since), card.device is None, card.slot))
    living = [card for card in cards if card.device and not card.missing_since]
    if 0 < len(places) < len(living) and any(c.decision != living[0].decision for c in living):
        present = [card for card in cards if not card.missing_since]
        matching.undecidable += present
        matching.absent = [card for card in matching.absent if card not in present]
        matching.new = [index for index in matching.new if index not in places]
        return
    staying = sorted(cards[: len(places)], key=lambda card: card.slot)
    for index, card in zip(places, staying, strict=False):
        _pair(matching, matching.same, index, card)


def _of_the_same_product(cards: list[Card], places: dict[int, Hardware]) -> list[int]:
    """The places that cards known only from GFD can be sure of, among unlike cards."""
    products = {label_value(card.hardware.product or "") for card in cards}
    models: dict[str | None, list[int]] = {}
    for index, seen in places.items():
        if not seen.product or products <= {label_value(seen.product), ""}:
            models.setdefault(seen.pci.device, []).append(index)
    fitting = [same for same in models.values() if len(models) == 1 or len(same) == len(cards)]
    return fitting[0] if len(fitting) == 1 else []
