"""Typed reads from a map of strings. A bad value is noted and counts as absent."""

import re
from collections.abc import Mapping

from gpu_control_plane.api.hardware import CARD_CLASSES, NVIDIA, PCI
from gpu_control_plane.kube.sharing import shared

# More than any machine holds, so that a wild count cannot flood the cluster with objects.
MAX_CARDS = 256

_MAX_TEXT = 512
_NUMBER = re.compile(r"-1|[0-9]{1,15}")
_ID = re.compile(r"(0x)?[0-9a-f]{4}", re.IGNORECASE)
_CLASS = re.compile(r"(0x)?[0-9a-f]{4}([0-9a-f]{2})?", re.IGNORECASE)


class Fields:
    def __init__(self, values: Mapping[str, str], prefix: str, problems: list[str]) -> None:
        self._values = values
        self._prefix = prefix
        self._problems = problems

    def text(self, key: str) -> str | None:
        return shared(self._values.get(key, "").strip()[:_MAX_TEXT]) or None

    def matching(
        self, key: str, pattern: re.Pattern[str], expected: str, *, required: bool = False
    ) -> str | None:
        value = self.text(key)
        if value is None:
            if required:
                self._problems.append(f"{self._prefix}{key} is missing")
        elif not pattern.fullmatch(value):
            self._problems.append(f"{self._prefix}{key} is {value[:64]!r}, not {expected}")
            return None
        return value

    def number(self, key: str) -> int | None:
        """A whole number. Both sysfs and GFD write -1 for one that they do not know."""
        value = self.matching(key, _NUMBER, "a whole number")
        return None if value in (None, "-1") else int(value or 0)

    def card(self, *, vouched: bool = False) -> PCI | None:
        """The ids of a PCI function, if it is a card and not a bridge, a sound chip or a BMC.

        The agent vouches for what it lists, so it may leave out an id that it could not read.
        """
        if self._id("vendor", _ID, required=True) != NVIDIA:
            return None
        class_ = self._id("class", _CLASS, required=not vouched)
        if class_ not in CARD_CLASSES and not (vouched and class_ is None):
            return None
        return PCI(
            vendor=NVIDIA, device=self._id("device", _ID, required=not vouched), class_=class_
        )

    def _id(self, key: str, pattern: re.Pattern[str], *, required: bool) -> str | None:
        value = self.matching(key, pattern, "four hexadecimal digits", required=required)
        return value and value.lower().removeprefix("0x")[:4]


def summary(problems: list[str]) -> str:
    more = f" (and {len(problems) - 3} more)" if len(problems) > 3 else ""
    return "; ".join(sorted(problems)[:3]) + more
