"""Lets equal values of decoded objects share their memory.

A fleet's objects repeat the same labels, models and messages tens of thousands of times. The table
is bounded, unlike sys.intern's on Python 3.12, so values that come and go cannot fill it.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar, cast

from msgspec.structs import astuple

from gpu_control_plane.kube.conditions import Conditions
from gpu_control_plane.kube.objects import Value

_T = TypeVar("_T")
_V = TypeVar("_V", bound=Value)

_table = lru_cache(maxsize=8192, typed=True)(lambda value: value)

_keys: dict[str, str] = {}
_MOST_KEYS = 2048

shared = cast(Callable[[_T], _T], _table)
"""An equal value that is in use already, or else this one. It must be hashable."""


def shared_map(texts: Mapping[str, str]) -> dict[str, str]:
    # A Node has a hundred labels, and each heartbeat brings them again. A dict is the quickest.
    if len(_keys) > _MOST_KEYS:
        _keys.clear()
    keys = map(_keys.setdefault, texts, texts)
    return dict(zip(keys, map(shared, texts.values()), strict=True))


def shared_fields(value: _V) -> _V:
    """For a value that is unique as a whole, such as a card's hardware, but not in its parts."""
    return type(value)(*map(shared, astuple(value)))


def shared_conditions(conditions: Conditions) -> Conditions:
    return shared(tuple(map(shared_fields, conditions)))
