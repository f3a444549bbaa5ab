"""Whether the layout that a node's label names fits the node's cards.

MIG manager never counts one that does not fit as applied, so it stops NVIDIA's pods and tries again
whenever it starts. We do not turn MIG off for the cards that a layout leaves out, because that
would destroy their instances unasked.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from gpu_control_plane.api.hardware import MIG, Hardware
from gpu_control_plane.api.names import MIG_CONFIG_LABEL
from gpu_control_plane.api.rules import layout_fault
from gpu_control_plane.api.settings import MIGManager, Partition

_SIZE = re.compile(r"[0-9]+g\.[0-9]+gb")


def layout_mismatch(
    labels: Mapping[str, str], cards: Iterable[Hardware], manager: MIGManager
) -> str | None:
    name = labels.get(MIG_CONFIG_LABEL)
    if not (name and manager.layouts):
        return None  # MIG manager derives its own layouts from the cards.
    if not (layout := manager.layouts.get(name)):
        if name == "all-disabled":
            return None
        return (
            f"The label {MIG_CONFIG_LABEL} names {name}, which bootstrap.migManager.layouts lacks."
        )

    # MIG manager numbers the cards that NVIDIA's driver has, in the order of the bus.
    bound = (card for card in cards if card.pci.driver == "nvidia")
    migs = [card.mig for card in sorted(bound, key=lambda card: card.pci.address or "")]
    fault = layout_fault(msgspec.to_builtins(layout), range(len(migs)))
    if fault := fault or next(_unsupported(layout, migs), None):
        return (
            f"The MIG layout {name} {fault}, so MIG manager stops NVIDIA's pods whenever it "
            f"starts. Fix it in bootstrap.migManager.layouts, or change the label "
            f"{MIG_CONFIG_LABEL}."
        )
    return None


def _unsupported(layout: Sequence[Partition], migs: Sequence[MIG]) -> Iterator[str]:
    for index, mig in enumerate(migs):
        parts = [part for part in layout if not part.cards or index in part.cards]
        # A card lists no compute instances, and may not list every variant of a size.
        sizes = {size for profile in mig.profiles_supported for size in _SIZE.findall(profile)}
        for profile, count in (item for part in parts for item in part.profiles.items()):
            if mig.capable is False:
                yield f"partitions card {index}, which has no MIG"
            elif count and sizes and sizes.isdisjoint(_SIZE.findall(profile)):
                yield f"gives card {index} the profile {profile}, which it lacks"
