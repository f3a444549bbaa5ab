"""Typed values to and from a map of strings, such as a NodeFeature's attributes or Node labels.

On reading, a bad value is noted and counts as absent.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from types import UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from gpu_control_plane.kube.objects import Value

_V = TypeVar("_V", bound=Value)

MAX_TEXT = 512
_NUMBER = re.compile(r"-1|[0-9]{1,15}")
_BOOLEAN = re.compile("true|false")
_PLAIN = frozenset({str, int, bool, tuple})


class Attribute(NamedTuple):
    """Annotate a field with this only if its key is not its name, or its text has a form."""

    key: str | None = ""
    pattern: re.Pattern[str] | None = None
    expected: str = ""


NO_ATTRIBUTE = Attribute(None)


class _Field(NamedTuple):
    name: str
    key: str
    kind: Any
    """str, int, bool, tuple (of strings, with commas between them), or a Value to flatten."""
    default: object
    attribute: Attribute


@cache
def _fields(shape: type[Value]) -> list[_Field]:
    fields = []
    for field in msgspec.structs.fields(shape):
        kind, *notes = get_args(field.type) if get_origin(field.type) is Annotated else [field.type]
        kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        attribute = next((note for note in notes if isinstance(note, Attribute)), Attribute())
        if attribute.key is not None:
            key = attribute.key or field.encode_name
            fields.append(
                _Field(field.name, key, get_origin(kind) or kind, field.default, attribute)
            )
    return fields


def to_attributes(value: Value) -> dict[str, str]:
    """The fields of nested values stand beside its own. Defaults are left out."""
    attributes: dict[str, str] = {}
    for field in _fields(type(value)):
        item = getattr(value, field.name)
        if isinstance(item, Value):
            attributes |= to_attributes(item)
        elif item not in (field.default, ""):
            text = ",".join(item) if field.kind is tuple else str(item)
            attributes[field.key] = text.lower() if field.kind is bool else text
    return attributes


class Fields:
    def __init__(self, values: Mapping[str, str], prefix: str, problems: list[str]) -> None:
        self.values = values
        self._prefix = prefix
        self._problems = problems

    def text(self, key: str) -> str | None:
        return self.values.get(key, "").strip()[:MAX_TEXT] or None

    def matching(
        self, key: str, pattern: re.Pattern[str] | None, expected: str, *, required: bool = False
    ) -> str | None:
        value = self.text(key)
        if value is None:
            if required:
                self._problems.append(f"{self._prefix}{key} is missing")
        elif pattern and not pattern.fullmatch(value):
            self.refuse(key, expected)
            return None
        return value

    def refuse(self, key: str, expected: str) -> None:
        value = self.text(key) or ""
        self._problems.append(f"{self._prefix}{key} is {value[:64]!r}, not {expected}")

    def number(self, key: str) -> int | None:
        """A whole number. Both sysfs and GFD write -1 for one that they do not know."""
        value = self.matching(key, _NUMBER, "a whole number")
        return None if value in (None, "-1") else int(value or 0)

    def read(self, shape: type[_V]) -> _V | None:
        """Undo `to_attributes`. None if a field that has no default is absent."""
        found, is_whole = {}, True
        for field in _fields(shape):
            is_required = field.default is msgspec.NODEFAULT
            if is_required or field.key in self.values or field.kind not in _PLAIN:
                if (value := self._value(field)) is not None:
                    found[field.name] = value
                elif is_required:
                    is_whole = False
        return shape(**found) if is_whole else None

    def _value(self, field: _Field) -> object:
        if field.kind is str:
            _, pattern, expected = field.attribute
            required = field.default is msgspec.NODEFAULT
            return self.matching(field.key, pattern, expected, required=required)
        if field.kind is int:
            return self.number(field.key)
        if field.kind is bool:
            text = self.matching(field.key, _BOOLEAN, "true or false")
            return text and text == "true"
        if field.kind is tuple:
            return _split(self.text(field.key) or "")
        return self.read(field.kind)


@lru_cache(maxsize=256)
def _split(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def summary(problems: list[str]) -> str:
    more = f" (and {len(problems) - 3} more)" if len(problems) > 3 else ""
    return "; ".join(sorted(problems)[:3]) + more
