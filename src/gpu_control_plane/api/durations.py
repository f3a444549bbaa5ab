"""Durations as Go writes them: 30s, 1h30m, 1.5h."""

import re
from datetime import timedelta
from functools import lru_cache

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3}
_SECONDS |= {"s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})"
_LONGEST = 2**63 / 1e9  # Go counts nanoseconds in an int64

DURATION = rf"^(0|({_TERM})+)$"


@lru_cache(maxsize=64)
def parse_duration(text: str, shortest: str | None = None) -> timedelta:
    if not re.fullmatch(DURATION, text):
        raise ValueError(f"{text!r} is not a duration such as 30s, 5m or 720h")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    if seconds > _LONGEST:
        raise ValueError(f"{text!r} is longer than the longest duration, 2562047h")
    if shortest and seconds < parse_duration(shortest).total_seconds():
        raise ValueError(f"{text!r} is too short; allowed: {shortest} or more")
    return timedelta(seconds=seconds)
