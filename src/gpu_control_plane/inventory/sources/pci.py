"""NFD's `pci.device`: how many cards, of which ids, in address order. It has no addresses.

It lists virtual functions too. Each comes after its card and has that card's device id, and only
the card has `sriov_totalvfs`.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from gpu_control_plane.api.attributes import Fields
from gpu_control_plane.api.hardware import MAX_CARDS, PCI, card_ids, is_other_vendor
from gpu_control_plane.api.nfd import InstanceSet
from gpu_control_plane.kube.sharing import shared

_3D_CONTROLLER = "0302"


@dataclass
class _Card:
    ids: PCI
    most_functions: int
    functions: int = 0

    def could_have(self, function: PCI) -> bool:
        # A workstation card in display mode has the same id, the class VGA, and no SR-IOV.
        return (
            self.functions < self.most_functions
            and function.device == self.ids.device
            and function.class_ in (self.ids.class_, _3D_CONTROLLER)
        )


def parse_pci(devices: InstanceSet, problems: list[str]) -> tuple[PCI, ...] | None:
    """One unreadable entry voids the list: it might have been a card."""
    found: list[str] = []
    cards: list[_Card] = []
    for index, function in enumerate(devices.elements):
        # Nearly all of a server's hundreds of functions end here.
        if is_other_vendor(function.attributes.get("vendor", "")):
            continue
        entry = Fields(function.attributes, f"pci.device[{index}].", found)
        if (ids := card_ids(entry)) is None:
            continue
        most = entry.number("sriov_totalvfs")
        owner = next((card for card in reversed(cards) if card.could_have(ids)), None)
        if owner and most is None:
            owner.functions += 1
        else:
            cards.append(_Card(ids, most or 0))
        if len(cards) > MAX_CARDS:
            found.append(f"pci.device lists more than {MAX_CARDS} cards")
            break
    problems += found
    if found:
        return None
    return shared(tuple(replace(c.ids, virtual_functions=c.functions or None) for c in cards))


def functions_by_model(cards: Iterable[PCI]) -> Counter[str | None]:
    """The cards and their virtual functions together."""
    functions: Counter[str | None] = Counter()
    for card in cards:
        functions[card.device] += 1 + (card.virtual_functions or 0)
    return functions
