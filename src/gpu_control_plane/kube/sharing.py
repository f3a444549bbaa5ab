"""Lets equal values of decoded objects share their memory.

A fleet's objects repeat the same labels, models and messages tens of thousands of times. The table
is bounded, unlike sys.intern's on Python 3.12, so values that come and go cannot fill it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

from gpu_control_plane.kube.conditions import Condition, Conditions

_T = TypeVar("_T")

_table = lru_cache(maxsize=8192, typed=True)(lambda value: value)

shared = cast(Callable[[_T], _T], _table)
"""An equal value that is in use already, or else this one. It must be hashable."""


def shared_map(texts: Mapping[str, str]) -> dict[str, str]:
    return dict(zip(map(shared, texts), map(shared, texts.values()), strict=True))


def shared_conditions(conditions: Conditions) -> Conditions:
    def one(c: Condition) -> Condition:
        words = (shared(c.type), shared(c.status), shared(c.reason), shared(c.message))
        return Condition(*words, shared(c.last_transition_time), c.observed_generation)

    return shared(tuple(map(one, conditions)))
