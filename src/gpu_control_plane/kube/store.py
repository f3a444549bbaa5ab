"""The objects of one resource as we last saw them, our own writes included.

A watch lags behind the answers to our writes. A plan made in that gap would repeat them, or act
on half of them. So the answer to a write enters the store at once, and whatever the watch says
about that object is ignored until it has caught up.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Generic

from gpu_control_plane.kube.objects import Object, ObjectT

Key = tuple[str, str]


def _key(obj: Object) -> Key:
    return obj.metadata.namespace, obj.metadata.name


def _version(obj: Object) -> int:
    # Within one resource, resourceVersions are integers that only grow.
    return int(obj.metadata.resource_version)


class Store(Generic[ObjectT]):
    def __init__(
        self,
        group_of: Callable[[ObjectT], str],
        on_change: Callable[[ObjectT | None, ObjectT | None], None],
    ) -> None:
        self.version = 0
        """Everything up to this resourceVersion is in the store."""
        self._group_of = group_of
        self._on_change = on_change
        self._objects: dict[Key, ObjectT] = {}
        self._groups: dict[str, dict[Key, ObjectT]] = {}
        self._written: set[Key] = set()
        self._deleted: set[str] = set()
        self._before_list: tuple[set[Key], set[str]] = (set(), set())

    def __iter__(self) -> Iterator[ObjectT]:
        return iter(self._objects.values())

    def groups(self) -> Collection[str]:
        return self._groups.keys()

    def group(self, name: str) -> tuple[ObjectT, ...]:
        return tuple(self._groups.get(name, {}).values())

    def wrote(self, obj: ObjectT) -> None:
        """Take in the server's answer to our create or update."""
        if _version(obj) > self.version:
            self._written.add(_key(obj))
            self._before_list[0].discard(_key(obj))
            self._set(_key(obj), obj)

    def deleted(self, obj: ObjectT) -> None:
        """Take in our own delete."""
        held = self._objects.get(_key(obj))
        if held and held.metadata.uid == obj.metadata.uid and not held.metadata.deletion_timestamp:
            self._written.discard(_key(obj))
            self._deleted.add(obj.metadata.uid)
            self._set(_key(obj), None)

    def observe(self, obj: ObjectT, *, gone: bool = False) -> None:
        """Take in a watch event."""
        key, uid = _key(obj), obj.metadata.uid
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
        listed = {_key(obj): obj for obj in objects}
        written_before, deleted_before = self._before_list
        self._written = {
            key for key in self._written - written_before if _version(self._objects[key]) > version
        }
        self._deleted = (self._deleted - deleted_before) & {o.metadata.uid for o in listed.values()}
        self.version = version
        for key in (self._objects.keys() | listed.keys()) - self._written:
            obj = listed.get(key)
            self._set(key, None if obj and obj.metadata.uid in self._deleted else obj)

    def _set(self, key: Key, new: ObjectT | None) -> None:
        old = self._objects.get(key)
        if old == new:
            return
        if old:
            name = self._group_of(old)
            del self._objects[key], self._groups[name][key]
            if not self._groups[name]:
                del self._groups[name]
        if new:
            self._objects[key] = new
            self._groups.setdefault(self._group_of(new), {})[key] = new
        self._on_change(old, new)
