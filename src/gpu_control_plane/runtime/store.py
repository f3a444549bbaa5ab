"""The objects of one resource as we last saw them, our own writes included.

A watch lags behind the answers to our writes. A plan made in that gap would repeat them, or act
on half of them. So the answer to a write enters the store at once, and whatever the watch says
about that object is ignored until it has caught up.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic

from gpu_control_plane.kube.objects import Object, ObjectT, key_of, with_metadata

Handler = Callable[[ObjectT | None, ObjectT | None], None]
"""Takes an object as it was and as it is. None stands for one that is new, or gone."""


def _version(obj: Object) -> int:
    # Within one resource, resourceVersions are integers that only grow. A restore of etcd takes
    # them back, and `replace` then overrules all that came before it.
    return int(obj.metadata.resource_version)


class Index(Generic[ObjectT]):
    """A store's objects in small groups, by what a function says of each. "" is no group."""

    def __init__(self, group_of: Callable[[ObjectT], str]) -> None:
        self._group_of = group_of
        self._groups: dict[str, tuple[ObjectT, ...]] = {}

    def groups(self) -> Collection[str]:
        return self._groups.keys()

    def group(self, name: str) -> tuple[ObjectT, ...]:
        return self._groups.get(name, ())

    def first(self, name: str) -> ObjectT | None:
        return next(iter(self.group(name)), None)

    def update(self, old: ObjectT | None, new: ObjectT | None) -> None:
        if old and (name := self._group_of(old)):
            if others := [obj for obj in self._groups[name] if obj is not old]:
                self._groups[name] = tuple(others)
            else:
                del self._groups[name]
        if new and (name := self._group_of(new)):
            self._groups[name] = (*self.group(name), new)


class Store(Generic[ObjectT]):
    def __init__(self) -> None:
        self.version = 0
        """Everything up to this resourceVersion is in the store."""
        self._objects: dict[str, ObjectT] = {}
        self._indexes: dict[Callable[[ObjectT], str], Index[ObjectT]] = {}
        self._handlers: list[Handler[ObjectT]] = []
        self._written: set[str] = set()
        self._deleted: set[str] = set()
        self._before_list: tuple[set[str], set[str]] = (set(), set())

    def __iter__(self) -> Iterator[ObjectT]:
        return iter(self._objects.values())

    def get(self, key: str) -> ObjectT | None:
        return self._objects.get(key)

    def index(self, group_of: Callable[[ObjectT], str]) -> Index[ObjectT]:
        """Callers that pass the same function share one index."""
        if group_of not in self._indexes:
            index = self._indexes[group_of] = Index(group_of)
            for obj in self:
                index.update(None, obj)
        return self._indexes[group_of]

    def add_handler(self, handler: Handler[ObjectT]) -> None:
        """From now on, call it after each change of a field that the resource's type keeps."""
        self._handlers.append(handler)

    def wrote(self, obj: ObjectT) -> None:
        """Take in the server's answer to our create or update."""
        if _version(obj) > self.version:
            self._written.add(key_of(obj))
            self._before_list[0].discard(key_of(obj))
            self._set(key_of(obj), obj)

    def deleted(self, obj: ObjectT) -> None:
        """Take in our own delete."""
        held = self._objects.get(key_of(obj))
        if held and held.metadata.uid == obj.metadata.uid and not held.metadata.deletion_timestamp:
            self._written.discard(key_of(obj))
            self._deleted.add(obj.metadata.uid)
            self._set(key_of(obj), None)

    @property
    def is_ahead(self) -> bool:
        """Of the watch, by a write of ours."""
        return bool(self._written)

    def skip_own_write(self, key: str, version: int) -> bool:
        """Take in a watch event that is no newer than an answer we hold, without its object."""
        if key not in self._written or version > (held := _version(self._objects[key])):
            return False
        if version == held:
            self._written.discard(key)
        self.version = version
        return True

    def observe(self, obj: ObjectT, *, gone: bool = False) -> None:
        """Take in a watch event."""
        key, uid = key_of(obj), obj.metadata.uid
        self.version = _version(obj)
        if gone or obj.metadata.deletion_timestamp:
            self._deleted.discard(uid)
        if key in self._written and self.version < _version(self._objects[key]):
            return
        self._written.discard(key)
        if uid not in self._deleted:
            self._set(key, None if gone else obj)

    def begin_list(self) -> None:
        """Note which of our writes a list that starts now is sure to include."""
        self._before_list = (set(self._written), set(self._deleted))

    def replace(self, objects: Iterable[ObjectT], version: int) -> None:
        """Take in a complete list. What it lacks was deleted while we were not watching."""
        listed = {key_of(obj): obj for obj in objects}
        written_before, deleted_before = self._before_list
        self._written = {
            key for key in self._written - written_before if _version(self._objects[key]) > version
        }
        self._deleted = (self._deleted - deleted_before) & {o.metadata.uid for o in listed.values()}
        self.version = version
        for key in (self._objects.keys() | listed.keys()) - self._written:
            obj = listed.get(key)
            self._set(key, None if obj and obj.metadata.uid in self._deleted else obj)

    def _set(self, key: str, new: ObjectT | None) -> None:
        old = self._objects.get(key)
        if old == new:
            return
        self._objects.pop(key, None)
        if new:
            self._objects[key] = new
        for index in self._indexes.values():
            index.update(old, new)
        if self._handlers and not (old and new and _only_the_version_differs(old, new)):
            for handler in self._handlers:
                handler(old, new)


def _only_the_version_differs(old: Object, new: Object) -> bool:
    """What has changed is nothing that we read: kubelet's heartbeat, for one."""
    return with_metadata(old, resource_version=new.metadata.resource_version) == new
