"""Changes to the cluster, and the Events that announce them, as values.

Each write carries the object that it was planned on, so the server refuses it if that object has
changed or been replaced since.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

from gpu_control_plane.kube.objects import JSON, Object, Resource, Value, without_status

EventType = Literal["Normal", "Warning"]


class Subject(Value):
    """The object that an Event is about."""

    api_version: str
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""

    @classmethod
    def of(cls, resource: Resource[Any], obj: Object) -> Self:
        meta = obj.metadata
        return cls(resource.api_version, resource.kind, meta.name, meta.namespace, meta.uid)


class Event(Value):
    subject: Subject
    type: EventType
    reason: str
    message: str
    part: str = ""
    """Which part of the subject it concerns. Each part has a rate limit of its own."""


@dataclass(frozen=True)
class Create:
    """Create an object. The server drops its status."""

    resource: Resource[Any]
    obj: Object
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Update:
    """Change what differs from `before`, status aside, and leave every other field alone."""

    resource: Resource[Any]
    obj: Object
    before: Object
    events: tuple[Event, ...] = ()

    def patch(self) -> JSON:
        old, new = (self.resource.manifest(without_status(o)) for o in (self.before, self.obj))
        return merge_patch(old, new)


@dataclass(frozen=True)
class Apply:
    """Apply `fields` on the server under another manager's name. `obj` is the result."""

    resource: Resource[Any]
    obj: Object
    manager: str
    fields: JSON
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Patch:
    """Apply a JSON Patch: for adding to a list of which we have not kept every field."""

    resource: Resource[Any]
    obj: Object
    operations: list[JSON]
    events: tuple[Event, ...] = ()
    subresource: str = ""


@dataclass(frozen=True)
class UpdateStatus:
    resource: Resource[Any]
    obj: Object
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Delete:
    resource: Resource[Any]
    obj: Object
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Evict:
    """Ask the Eviction API to delete this very pod, within its disruption budget."""

    resource: Resource[Any]
    obj: Object
    events: tuple[Event, ...] = ()


Write = Create | Update | Apply | Patch | UpdateStatus | Delete | Evict


def add(path: str, value: object) -> JSON:
    """An operation of a JSON Patch."""
    return {"op": "add", "path": path, "value": value}


def version_guard(resource_version: str) -> JSON:
    """Put this into a JSON Patch. Unlike a failed `test`, a newer object then answers 409."""
    return {"op": "replace", "path": "/metadata/resourceVersion", "value": resource_version}


def merge_patch(old: JSON, new: JSON) -> JSON:
    """The JSON merge patch from `old` to `new`.

    A map is emptied key by key, never removed: the server's copy may hold keys that we dropped
    on arrival.
    """
    patch: JSON = {}
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict | None):
            if changes := merge_patch(before, after or {}):
                patch[key] = changes
        elif before != after:
            patch[key] = after
    return patch
