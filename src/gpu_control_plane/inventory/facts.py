"""How facts accumulate: a fact stays until a source at least as good says otherwise."""

from typing import TypeVar

from msgspec.structs import replace

from gpu_control_plane.api.hardware import MIG, Hardware
from gpu_control_plane.inventory.card import Card
from gpu_control_plane.inventory.sources.gfd import GFD
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.objects import Value

_V = TypeVar("_V", bound=Value)


def filled(better: _V, lesser: _V) -> _V:
    """`better`, with each of its gaps filled from `lesser`."""
    if better == lesser:
        return lesser
    gaps = {}
    for name in better.__struct_fields__:
        if (second := getattr(lesser, name)) is not None:
            first = getattr(better, name)
            if first is None or first == ():
                gaps[name] = second
            elif isinstance(first, Value):
                gaps[name] = filled(first, second)
    return replace(better, **gaps)


def refreshed(known: Hardware, seen: Hardware) -> Hardware:
    """What we know after seeing a card again. A dead driver makes us forget nothing."""
    facts = filled(seen, known)
    pci = replace(facts.pci, virtual_functions=seen.pci.virtual_functions)
    if seen.pci.address is None:
        return replace(facts, pci=pci)
    # The agent reads these whenever they exist, so its silence means that they do not.
    pci = replace(pci, driver=seen.pci.driver)
    if seen.pci.address != known.pci.address:
        pci = replace(pci, numa_node=seen.pci.numa_node)
    mig = (
        facts.mig if seen.mig.capable is None else replace(facts.mig, instances=seen.mig.instances)
    )
    return replace(facts, pci=pci, mig=seen.mig if seen.mig.capable is False else mig)


def with_gfd(cards: list[Card], gfd: GFD, departed: list[Card]) -> list[Card]:
    """Give each card GFD's node-wide facts, if they are sure to hold for every one."""
    described = gfd.card
    if (
        described is None
        or not _alike(cards, gfd, described)
        or _outdated(cards, departed, described)
    ):
        return cards

    def facts(known: Hardware) -> Hardware:
        if known.pci.address:
            mig = described.mig if known.mig == MIG() else known.mig
            return replace(filled(known, described), mig=mig)
        if described.product and described.product != known.product:
            return replace(described, pci=known.pci)
        return filled(described, known)

    return [replace(card, hardware=facts(card.hardware)) for card in cards]


def _alike(cards: list[Card], gfd: GFD, described: Hardware) -> bool:
    models = {card.model for card in cards}
    # One PCI id can stand for several products, and GFD counts only the one that it names.
    measured = {label_value(c.hardware.product) for c in cards if c.address and c.hardware.product}
    return (
        len(models) == 1
        and (gfd.only_model or None not in models)
        and gfd.count in (None, len(cards))
        and measured <= {label_value(described.product or "")}
    )


def _outdated(cards: list[Card], departed: list[Card], described: Hardware) -> bool:
    """GFD's labels outlive the driver, so they may describe the cards that were here before."""
    never_seen_by_a_driver = any(card.address and not card.hardware.uuid for card in cards)
    others = (card.hardware.product for card in departed if card.model != cards[0].model)
    return never_seen_by_a_driver or any(p and label_value(p) == described.product for p in others)
