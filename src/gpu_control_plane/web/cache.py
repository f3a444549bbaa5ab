"""A client that lets the commands' own code run every second.

What is large is watched from its first use, and read from memory after that. Any other answer is
kept for a moment, and a long list for longer. So is all of it for a user who may not watch.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any, cast

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.diagnosis.pod_cards import OnlyGPUPods
from gpu_control_plane.dra.claims import CLAIMS
from gpu_control_plane.dra.slices import SLICES, of_the_driver
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.credentials import Connection
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.objects import EVERYTHING, Object, Query, Resource, T, key_of
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.kube.selectors import parse_selector
from gpu_control_plane.operations.claims import CLAIM_SPECS
from gpu_control_plane.operations.live import DAEMON_SET_WORKLOADS
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.web.rights import may

# One watch serves every query for these.
_RECORD: tuple[Resource[Any], ...] = (NODE_STATES, DEVICES, POOLS, NODES)
_BY_NAME = "metadata.name="
_FRESH_SECONDS = 0.5
_OBJECTS_A_SECOND = 500
_SLOW_SECONDS = 10
"""For rights and discovery, which seldom change."""
_UNUSED_SECONDS = 300
# Each namespace and node that is looked at has a watch, which takes one of 100 connections.
_MOST_NARROW = 16


class _Answer:
    """It goes on loading when the page that asked has given up, for that page's next try."""

    def __init__(self, ask: Awaitable[Any], seconds: float) -> None:
        self.until = math.inf
        self.future = asyncio.ensure_future(ask)
        self.future.add_done_callback(partial(self._arrived, seconds))

    def _arrived(self, seconds: float, future: asyncio.Future[Any]) -> None:
        if future.cancelled() or future.exception():
            seconds = 0
        elif isinstance(value := future.result(), list):
            seconds += len(value) / _OBJECTS_A_SECOND
        self.until = time.monotonic() + seconds


class _Watch:
    def __init__(self, informer: Informer[Any]) -> None:
        self.informer = informer
        self.task = asyncio.create_task(informer.run())
        self.used = time.monotonic()


class CachingClient(Client):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self.changes = 0
        """Counts what the watches have heard, of pods, claims and Events aside."""
        self._watches: dict[tuple[Resource[Any], Query], _Watch] = {}
        self._answers: dict[Hashable, _Answer] = {}

    async def __aexit__(self, *_: object) -> None:
        for watch in self._watches.values():
            watch.task.cancel()
        for kept in self._answers.values():
            kept.future.cancel()
        await super().__aexit__()

    def problems(self) -> Iterator[str]:
        """Why what is in memory may be behind the cluster."""
        informers = (watch.informer for watch in self._watches.values())
        return (i.problem for i in informers if i.problem and i.synced.is_set())

    @property
    def is_watching(self) -> bool:
        return all((resource, EVERYTHING) in self._watches for resource in _RECORD)

    def reconnect(self) -> None:
        """Each watch goes on from where it was, on a new connection."""
        for watch in self._watches.values():
            watch.task.cancel()
            watch.informer.problem = "the cluster answers again, and the page is catching up"
            watch.task = asyncio.create_task(watch.informer.run())

    def forget(self) -> None:
        """Ask for everything again, also for what a dead connection would never bring."""
        self._answers = {}

    def sweep(self) -> None:
        """Drop the answers that are too old, and the watches that no page has asked for lately."""
        now = time.monotonic()
        self._answers = {key: kept for key, kept in self._answers.items() if kept.until > now}
        latest = sorted(self._watches, key=lambda key: -self._watches[key].used)
        narrow = [(resource, query) for resource, query in latest if query.namespace]
        for key in (key for key in latest if key[0] not in _RECORD):
            if now - self._watches[key].used > _UNUSED_SECONDS or key in narrow[_MOST_NARROW:]:
                self._watches.pop(key).task.cancel()

    async def may(
        self, verb: str, resource: Resource[Any], name: str = "", within: str = ""
    ) -> bool:
        ask = partial(may, self, verb, resource, name, within)
        return await self._kept((verb, resource, name, within), ask, _SLOW_SECONDS)

    async def get(self, resource: Resource[T], name: str, namespace: str = "") -> T:
        ask = partial(super().get, resource, name, namespace)
        return await self._kept((resource, name, namespace), ask)

    async def get_text(self, path: str) -> str:
        return await self._kept(path, partial(super().get_text, path), _SLOW_SECONDS)

    async def list(self, resource: Resource[T], query: Query = EVERYTHING) -> list[T]:
        if resource in _RECORD and (informer := await self._informer(resource, EVERYTHING)):
            if not query.fields or query.fields.startswith(_BY_NAME):
                return cast(list[T], _selected(informer, query))
        elif _is_large(resource, query) and (informer := await self._informer(resource, query)):
            return sorted(informer, key=key_of)
        return await self._kept((resource, query), partial(super().list, resource, query))

    async def _kept(
        self, key: Hashable, ask: Callable[[], Awaitable[T]], seconds: float = _FRESH_SECONDS
    ) -> T:
        if key not in self._answers or self._answers[key].until <= time.monotonic():
            self._answers[key] = _Answer(ask(), seconds)
        return cast(T, await asyncio.shield(self._answers[key].future))

    async def _informer(self, resource: Resource[Any], query: Query) -> Informer[Any] | None:
        """None for a user who may not watch."""
        key = (resource, query)
        if key not in self._watches:
            if not await self.may("watch", resource, within=query.namespace):
                return None
            # A watch would retry what is an error. With a selector, this could read every object.
            probe = partial(self.current_version, resource, Query(query.namespace))
            await self._kept((resource, query.namespace), probe)
        if key not in self._watches:
            informer = Informer(self, resource, query)
            if resource.kind not in (PODS.kind, CLAIMS.kind, EVENTS.kind):
                informer.add_handler(self._changed)
            self._watches[key] = _Watch(informer)
            self.sweep()  # A burst of pages must not take every connection before the next tick.
        watch = self._watches[key]
        watch.used = time.monotonic()
        await watch.informer.synced.wait()
        return watch.informer

    def _changed(self, *_: object) -> None:
        self.changes += 1


def _is_large(resource: Resource[Any], query: Query) -> bool:
    """By the decoder, because the version of a kind of DRA is the cluster's choice."""
    if resource.decode is SLICES.decode:
        return query == of_the_driver()
    if resource.kind == EVENTS.kind:  # Each list of them has etcd read the whole namespace's.
        return True
    others = (DAEMON_SETS, DAEMON_SET_WORKLOADS, CLAIMS, CLAIM_SPECS)
    return isinstance(resource.decode, OnlyGPUPods) or any(
        resource.decode is other.decode for other in others
    )


def _selected(informer: Informer[Object], query: Query) -> list[Object]:
    """In the API server's order, so that a message lists them as a command's does."""
    objects: Iterable[Object] = informer
    if query.fields:
        objects = filter(None, [informer.get(query.fields.removeprefix(_BY_NAME))])
    if query.labels:
        selector = parse_selector(query.labels)
        objects = [obj for obj in objects if selector.matches(obj.metadata.labels)]
    return sorted(objects, key=key_of)
