"""What every Kubernetes object has in common, as frozen values.

A type declares only the fields that we use. Decoding skips the rest, which is how objects are
reduced on arrival; it also means that a decoded object must never be written back whole.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, dataclass_transform

import msgspec
from msgspec.structs import replace

JSON = dict[str, Any]
_encode = msgspec.json.Encoder().encode
Time = Annotated[datetime, msgspec.Meta(tz=True)]


# msgspec inherits `frozen`, but mypy must be told so.
@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Value(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel", gc=False):
    """Immutable, free of cycles, and camelCase on the wire."""


def doc(description: str, **schema: Any) -> msgspec.Meta:
    """Describe a field for `kubectl explain`; further keywords go into its schema as they are."""
    return msgspec.Meta(description=description, extra_json_schema=schema or None)


class OwnerReference(Value):
    api_version: str
    kind: str
    name: str
    uid: str = ""
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Value):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Value):
    metadata: ObjectMeta


T = TypeVar("T")
_Key = TypeVar("_Key")
T_co = TypeVar("T_co", covariant=True)
ObjectT = TypeVar("ObjectT", bound=Object)


def with_metadata(obj: ObjectT, **changes: Any) -> ObjectT:
    return replace(obj, metadata=replace(obj.metadata, **changes))


def without_status(obj: ObjectT) -> ObjectT:
    fields = {name: getattr(obj, name) for name in obj.__struct_fields__ if name != "status"}
    return type(obj)(**fields)


_NOTHING: dict[str, str] = {}


def bare(metadata: ObjectMeta) -> ObjectMeta:
    """The least that a cache needs, for numerous objects that we never write."""
    name, namespace, version = metadata.name, metadata.namespace, metadata.resource_version
    return ObjectMeta(name, namespace, "", version, labels=_NOTHING, annotations=_NOTHING)


def object_key(namespace: str, name: str) -> str:
    """As client-go writes it: namespace/name, or the name alone if there is no namespace."""
    return f"{namespace}/{name}" if namespace else name


def key_of(obj: Object) -> str:
    return object_key(obj.metadata.namespace, obj.metadata.name)


def names_of(objects: Iterable[Object]) -> list[str]:
    return [obj.metadata.name for obj in objects]


def grouped(pairs: Iterable[tuple[_Key, T]]) -> dict[_Key, list[T]]:
    """The values of each key, in the order in which they came."""
    groups: dict[_Key, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def in_natural_order(objects: Iterable[ObjectT]) -> list[ObjectT]:
    """gpu-2 comes before gpu-10."""
    return sorted(objects, key=lambda o: re.sub("[0-9]+", lambda n: n[0].zfill(9), o.metadata.name))


def as_json(value: object) -> Any:
    """As plain dicts, lists and scalars."""
    return msgspec.json.decode(msgspec.json.encode(value))


def decoder(shape: type[T]) -> Callable[[bytes], T]:
    # Not strict, because scalars in hand-written files reach us as text.
    return msgspec.json.Decoder(shape, strict=False).decode


def reducer(shape: type[ObjectT], reduce: Callable[[ObjectT], T]) -> Callable[[bytes], T]:
    """A decoder that keeps only what `reduce` makes of each object."""
    decode = decoder(shape)
    return lambda data: reduce(decode(data))


@dataclass(frozen=True)
class Resource(Generic[T_co]):
    """A kind of object, and how much of one we keep."""

    api_version: str
    kind: str
    plural: str
    decode: Callable[[bytes], T_co] = msgspec.json.decode
    versions: tuple[str, ...] = ()
    """For a kind that a cluster may lack, or serve in any of these. See `discovery.served`."""

    @cached_property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def api_versions(self) -> list[str]:
        return [self.at(version).api_version for version in self.versions] or [self.api_version]

    @cached_property
    def full_name(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def read_as(self, decode: Callable[[bytes], T]) -> "Resource[T]":
        """The same resource, of whose objects we keep something else."""
        return Resource(self.api_version, self.kind, self.plural, decode, self.versions)

    def at(self, version: str) -> "Resource[T_co]":
        api_version = f"{self.group}/{version}"
        return Resource(api_version, self.kind, self.plural, self.decode, self.versions)

    def untyped(self) -> "Resource[JSON]":
        """The same resource, with every field that the server sends."""
        return self.read_as(msgspec.json.decode)

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "apis" if self.group else "api"
        scope = f"namespaces/{namespace}" if namespace else ""
        parts = (root, self.api_version, scope, self.plural, name, subresource)
        return "/" + "/".join(filter(None, parts))

    def manifest(self, obj: Object | JSON) -> JSON:
        """A field whose name starts with an underscore is one that we derived, and is not sent."""
        fields = {key: value for key, value in as_json(obj).items() if not key.startswith("_")}
        if isinstance(obj, Object) and "status" in fields:
            fields["status"] = _without_empty_maps(fields["status"])
        return {"apiVersion": self.api_version, "kind": self.kind, **fields}

    def body(self, obj: Object | JSON) -> JSON | msgspec.Raw:
        """The manifest. For most objects that is their own text, which spares two conversions."""
        if isinstance(obj, Object) and not hasattr(obj, "kind"):
            text = _encode(obj)
            if b'"_' not in text and b"{}" not in text.partition(b'"status":')[2]:
                return msgspec.Raw(self._head + text[1:])
        return self.manifest(obj)

    @cached_property
    def _head(self) -> bytes:
        return _encode({"apiVersion": self.api_version, "kind": self.kind})[:-1] + b","


class Query(NamedTuple):
    """Which objects of a resource to list or watch."""

    namespace: str = ""
    labels: str = ""
    fields: str = ""
    page_size: int = 500
    may_lag: bool = False
    """Take the list from the server's cache: much quicker for large objects, but not paged."""

    def selectors(self) -> dict[str, str]:
        return {"labelSelector": self.labels, "fieldSelector": self.fields}


EVERYTHING = Query()


def _without_empty_maps(value: Any) -> Any:
    """A part of a status of which nothing is known is left out, like a single unknown field."""
    if isinstance(value, list):
        return [_without_empty_maps(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := _without_empty_maps(item)) != {}}
