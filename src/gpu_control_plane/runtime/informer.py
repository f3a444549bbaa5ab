"""A Store that keeps itself current: list once, then watch, and list again when told to.

Nobody tells us when etcd is restored from a snapshot. The API server accepts a watch from a version
that it has not reached, and sends neither events nor bookmarks until it has passed that version.
So a watch resumes only if the server is not behind us, and has not been down in between.
"""

import asyncio
import random
from collections.abc import Iterable
from http import HTTPStatus
from typing import NoReturn

import msgspec
import structlog

from gpu_control_plane.kube.client import Client, WatchEvent
from gpu_control_plane.kube.discovery import served
from gpu_control_plane.kube.errors import APIError, Expired, KubeError, NotFound
from gpu_control_plane.kube.failures import WATCH
from gpu_control_plane.kube.objects import (
    EVERYTHING,
    ObjectT,
    Query,
    Resource,
    Value,
    key_of,
    object_key,
)
from gpu_control_plane.runtime.backoff import Backoff
from gpu_control_plane.runtime.failures import Failures
from gpu_control_plane.runtime.store import Store

log = structlog.get_logger()

_BACKOFF = Backoff(first=0.2, longest=5)
_WATCH_SECONDS = (300, 600)
# A live server sends a bookmark about once a minute. Reconnecting in vain costs one request.
_SILENCE_SECONDS = 90
# One request may reach an API server that is just leaving its load balancer.
_FAILURES_OF_AN_OUTAGE = 2
# The server accepts a watch first, and only then sends the error that ends it.
_ESTABLISHED_SECONDS = 1
_DISCOVERY_SECONDS = 10
# While we write, most events only repeat our answers. Many at once cost far less than each alone.
_LINGER_SECONDS = 0.05


class _Version(Value):
    """The metadata of any event, a bookmark's too."""

    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None


class _Versioned(Value):
    metadata: _Version


_decode_version = msgspec.json.Decoder(_Versioned).decode


def _version_of(event: WatchEvent) -> int:
    return int(_decode_version(event.object).metadata.resource_version)


class Informer(Store[ObjectT]):
    def __init__(
        self,
        client: Client,
        resource: Resource[ObjectT],
        query: Query = EVERYTHING,
        silence: float = _SILENCE_SECONDS,
        backoff: Backoff | None = None,
        failures: Failures | None = None,
    ) -> None:
        super().__init__()
        self.resource = resource
        """In the version that the cluster serves, once that is known."""
        self.is_served = not resource.versions
        self.synced = asyncio.Event()
        """Set once the store has held a complete list."""
        self.trusted = asyncio.Event()
        """Like `synced`, but clear while the store may hold what a restore of etcd has undone."""
        self.problem: str | None = f"{resource.full_name}: not listed yet"
        """Why the store may be behind the cluster."""
        self._client = client
        self._query = query
        self._silence = silence
        self._backoff = backoff or _BACKOFF
        self._failures = failures or Failures()
        self._unanswered = 0
        self._kept_back: dict[str, list[WatchEvent]] = {}

    def keep_back(self, key: str) -> None:
        """Let this object's events wait for `catch_up`, since our next answer may outdate them."""
        self._kept_back.setdefault(key, [])

    def catch_up(self, key: str, answer: ObjectT | None, earlier: ObjectT | None = None) -> None:
        """Take in our last answer, and then the events, as if they had all come after it.

        Without one, the `earlier` answer counts, unless a list has begun since `keep_back`.
        """
        if answer is None and key in self._kept_back:
            answer = earlier
        events, reached = self._kept_back.pop(key, []), self.version
        if events:
            self.version = _version_of(events[0]) - 1
        if answer and self.selects(answer):
            self.wrote(answer)
        for event in events:
            self._take_in(event)
        self.version = reached

    def begin_list(self) -> None:
        """The list overrules all that came before it, which a restore of etcd may have undone."""
        for key in list(self._kept_back):
            self.catch_up(key, None)
        super().begin_list()

    def selects(self, obj: ObjectT) -> bool:
        """Whether the watch is sure to tell of this object. Only the server evaluates selectors."""
        query, metadata = self._query, obj.metadata
        return self.get(key_of(obj)) is not None or (
            query.namespace in ("", metadata.namespace)
            and query.fields in ("", f"metadata.name={metadata.name}")
            and not query.labels
        )

    async def run(self) -> NoReturn:
        must_list, failures = not self.synced.is_set(), 0
        while True:
            retry_after = 0.0
            try:
                if self.resource.versions and (must_list or not self.trusted.is_set()):
                    await self._until_served()
                if self.trusted.is_set():
                    await self._check_version()
                if must_list or not self.trusted.is_set():
                    await self._list()
                    must_list = False
                await self._watch()
                failures = 0
            except Expired as error:
                must_list = True
                self._failures.failed(self, WATCH, self.resource.full_name, error)
            except KubeError as error:
                # A CRD that comes back shares no history with the one that went.
                must_list = must_list or isinstance(error, NotFound)
                retry_after = error.retry_after
                self._failures.failed(self, WATCH, self.resource.full_name, error)
                self._report(f"{self.resource.full_name}: {error}")
            await asyncio.sleep(self._backoff.delay(failures, retry_after))
            failures += 1

    async def _until_served(self) -> None:
        """A kind that the cluster may lack has no objects while it does, and is not watched."""
        while (found := await served(self._client, self.resource)) is None:
            self.is_served, self.problem = False, None
            self.begin_list()
            self._take_list((), 0)
            self._failures.succeeded(self)
            await asyncio.sleep(_DISCOVERY_SECONDS)
        self.resource = found
        if not self.is_served:
            self.trusted.clear()  # That it was empty says nothing now.

    async def _check_version(self) -> None:
        # With a name and its namespace, the server reads one key.
        is_named = self._query.fields.startswith("metadata.name=")  # A role may allow no other.
        query = Query(self._query.namespace, fields=self._query.fields if is_named else "")
        if held := next(iter(self), None):
            query = Query(held.metadata.namespace, fields=f"metadata.name={held.metadata.name}")
        try:
            current = await self._client.current_version(self.resource, query)
        except KubeError as error:
            is_up = isinstance(error, APIError) and error.code < HTTPStatus.INTERNAL_SERVER_ERROR
            self._unanswered += not is_up
            # By the time it is back, a restored server may have passed our version again.
            if self._unanswered >= _FAILURES_OF_AN_OUTAGE:
                self.trusted.clear()
            raise
        self._unanswered = 0
        if current < self.version:
            self.trusted.clear()
            self._report(
                f"{self.resource.full_name}: the resourceVersion went back from {self.version} to "
                f"{current}, as after a restore of etcd"
            )

    async def _list(self) -> None:
        self.begin_list()
        objects: list[ObjectT] = []
        # Only the first try may lag. A later list must not go back in time, and is paged.
        query, self._query = self._query, self._query._replace(may_lag=False)
        async for page in self._client.pages(self.resource, query):
            objects += filter(None, map(self._decode, page.items or ()))
        self.is_served = True
        self._take_list(objects, int(page.metadata.resource_version))

    def _take_list(self, objects: Iterable[ObjectT], version: int) -> None:
        self.replace(objects, version)
        self._unanswered = 0
        self.synced.set()
        self.trusted.set()

    async def _watch(self) -> None:
        async with self._client.watch(
            self.resource,
            self._query,
            str(self.version),
            lifetime=random.randint(*_WATCH_SECONDS),
            silence=self._silence,
            linger=lambda: _LINGER_SECONDS if self._awaits_own_writes else 0,
        ) as events:
            self._report(None)
            established = asyncio.get_running_loop().call_later(
                _ESTABLISHED_SECONDS, self._failures.succeeded, self
            )
            try:
                async for event in events:
                    self._take_in(event)
            finally:
                established.cancel()

    @property
    def _awaits_own_writes(self) -> bool:
        return self.is_ahead or bool(self._kept_back)

    def _take_in(self, event: WatchEvent) -> None:
        if self._awaits_own_writes and event.type != "BOOKMARK":
            seen = _decode_version(event.object).metadata
            if (key := object_key(seen.namespace, seen.name)) in self._kept_back:
                self._kept_back[key].append(event)
                self.version = int(seen.resource_version)
                return
            is_going = event.type == "DELETED" or seen.deletion_timestamp
            if not is_going and self.skip_own_write(key, int(seen.resource_version)):
                return
        if event.type != "BOOKMARK" and (obj := self._decode(event.object)):
            self.observe(obj, gone=event.type == "DELETED")
        else:
            self.version = _version_of(event)

    def _decode(self, raw: msgspec.Raw) -> ObjectT | None:
        try:
            return self.resource.decode(bytes(raw))
        except msgspec.ValidationError as error:
            name = msgspec.json.decode(raw)["metadata"].get("name")
            log.error("unreadable object", kind=self.resource.kind, name=name, error=str(error))
            return None

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            if problem:
                log.warning("cannot watch; retrying", problem=problem)
            else:
                log.info("watching", resource=self.resource.full_name)
        self.problem = problem
