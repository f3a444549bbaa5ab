"""The Node labels of our NodeFeatureRule: a copy of `pci.device` that outlives it for a while."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from gpu_control_plane.api.attributes import Fields
from gpu_control_plane.api.hardware import PCI, card_ids
from gpu_control_plane.api.names import DEVICE_COUNT_LABEL, GROUP, RULE_DEVICE_LABEL
from gpu_control_plane.inventory.sources.pci import functions_by_model
from gpu_control_plane.kube.objects import Value

_PREFIX = f"{GROUP}/device"


class RuleLabels(Value):
    count: int
    cards: tuple[PCI, ...]

    @property
    def consistent(self) -> bool:
        return self.count == len(self.cards)

    def agree_with(self, cards: tuple[PCI, ...]) -> bool:
        if not any(card.virtual_functions for card in cards):
            return self.consistent and Counter(self.cards) == Counter(cards)
        # The rule labels every function.
        return self.consistent and functions_by_model(self.cards) == functions_by_model(cards)


def parse_rule(labels: Mapping[str, str], problems: list[str]) -> RuleLabels | None:
    rule, found = _parse(tuple(item for item in labels.items() if item[0].startswith(_PREFIX)))
    problems += found
    return rule


@lru_cache(maxsize=256)  # Machines of one model have the same labels.
def _parse(items: tuple[tuple[str, str], ...]) -> tuple[RuleLabels | None, list[str]]:
    labels, found = dict(items), list[str]()
    count = Fields(labels, "", found).number(DEVICE_COUNT_LABEL)
    positions: dict[str, dict[str, str]] = {}
    for key, value in labels.items():
        if match := RULE_DEVICE_LABEL.fullmatch(key):
            positions.setdefault(match[1], {})[match[2]] = value
    in_order = sorted(positions, key=lambda prefix: (len(prefix), prefix))
    entries = (Fields(positions[prefix], prefix, found) for prefix in in_order)
    cards = tuple(card for entry in entries if (card := card_ids(entry)))
    if found or (count is None and not cards):
        return None, found
    return RuleLabels(len(cards) if count is None else count, cards), found
