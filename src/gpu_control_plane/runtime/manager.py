"""The manager: a process asks it for what it needs, and then lets it run.

It binds its port, and then starts the informers and the plain tasks. Controllers start when the
required informers have synced and this replica leads. When one task fails or the process is told to
stop, every task ends before the lease is released.
"""

import asyncio
import contextlib
import socket
import ssl
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog
from aiohttp import web

from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.failures import LIST, Failure
from gpu_control_plane.kube.objects import EVERYTHING, ObjectT, Query, Resource
from gpu_control_plane.runtime.backoff import Backoff
from gpu_control_plane.runtime.election import Elector
from gpu_control_plane.runtime.events import Recorder
from gpu_control_plane.runtime.failures import Failures
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.runtime.queue import WorkQueue
from gpu_control_plane.runtime.server import Address, probes, serving
from gpu_control_plane.runtime.writer import Writer

log = structlog.get_logger()

Task = Callable[[], Coroutine[Any, Any, object]]

_FLUSH_SECONDS = 1
# Time for a small cluster's long lists, and for a standby that has them all to take the lease.
_LATE_LIST_SECONDS = 3


class Manager:
    def __init__(
        self,
        client: Client,
        component: str,
        namespace: str,
        backoff: Backoff | None = None,
        *,
        may_lag: bool = False,
    ) -> None:
        """`component` names the Lease and signs the Events. `backoff` is for watches and queues.

        With `may_lag`, each first list comes from the API server's cache, as client-go's does.
        """
        self._may_lag = may_lag
        self.client = client
        self.namespace = namespace
        self._component = component
        self._backoff = backoff
        self._informers: dict[tuple[Resource[Any], Query], Informer[Any]] = {}
        self._required: set[Informer[Any]] = set()
        self._late: list[Informer[Any]] = []
        self._queues: dict[str, WorkQueue] = {}
        self._is_running = False
        self._elector: Elector | None = None
        self._server: contextlib.AbstractAsyncContextManager[None] = contextlib.nullcontext()
        self.is_leading = False
        self.failures = Failures()
        self.recorder = Recorder(client, component, failures=self.failures)
        self.writer = Writer(client, self._informers.values(), self.recorder, self._check_lease)
        self._tasks: list[Task] = [self.recorder.run]
        self._leader_tasks: list[Task] = []

    def informer(
        self,
        resource: Resource[ObjectT],
        query: Query = EVERYTHING,
        *,
        required: bool = True,
        after: Informer[Any] | None = None,
    ) -> Informer[ObjectT]:
        """Callers that ask for the same objects share one watch.

        `after` is for a long list: it starts once that informer has synced, and controllers wait
        only a moment for it. It is required from its first list on.
        """
        if (resource, query) not in self._informers:
            assert not self._is_running, "it would never sync; ask for it before the manager runs"
            first = query._replace(may_lag=query.may_lag or self._may_lag)
            informer = Informer(
                self.client, resource, first, backoff=self._backoff, failures=self.failures
            )
            self._informers[resource, query] = informer

            if after:
                self._late.append(informer)
            self.add(partial(self._run_late, informer, after) if after else informer.run)
        if required:
            self._required.add(self._informers[resource, query])
        return self._informers[resource, query]

    async def _run_late(self, informer: Informer[Any], after: Informer[Any]) -> None:
        message = (
            "The controller has just started. Until this list is in, the record may be behind."
        )
        since = datetime.now(UTC).replace(microsecond=0)
        self.failures.listing.append(
            note := Failure(LIST, informer.resource.full_name, 1, since, message)
        )
        await after.synced.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(informer.run())
            await informer.synced.wait()
            self.failures.listing.remove(note)
            self._required.add(informer)

    def queue(self, name: str) -> WorkQueue:
        """By its name, one controller can also add keys for another."""
        if name not in self._queues:
            self._queues[name] = WorkQueue(name, self._backoff)
        return self._queues[name]

    def add(self, task: Task, *, leader_only: bool = False) -> None:
        (self._leader_tasks if leader_only else self._tasks).append(task)

    def elect_leader(self, *, enabled: bool) -> None:
        """Without an election every replica leads, and the lease's metric stays at 0."""
        identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        elector = Elector(
            self.client, self.namespace, self._component, identity, failures=self.failures
        )
        self._elector = elector if enabled else None

    async def until_trusted(self) -> None:
        """Wait for the required caches, so that no plan mixes the times around a restore."""
        while waiting := [i for i in self._required if not i.trusted.is_set()]:
            await waiting[0].trusted.wait()

    def problems(self) -> Iterator[str | None]:
        """Why a cache may be behind the cluster, or the lease cannot be claimed."""
        yield from (informer.problem for informer in self._informers.values())
        yield self._elector.problem if self._elector else None

    def serve(
        self,
        address: Address,
        *routes: web.RouteDef,
        readiness: Callable[[], Iterable[str | None]] | None = None,
        tls: ssl.SSLContext | None = None,
        after: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        """Serve the probes and these routes. `readiness` gives reasons in place of `problems`."""
        server = serving([*routes, *probes(readiness or self.problems)], address, tls)
        if after is None:
            self._server = server
            return

        async def serve_later() -> None:
            await after()
            async with server:
                await asyncio.Future()

        self.add(serve_later)

    async def run(self, **logged: str) -> None:
        """Run until cancelled, or until a task fails. Losing the lease is such a failure."""
        self._is_running = True
        try:
            async with self._server, asyncio.TaskGroup() as tasks:
                log.info("started", component=self._component, namespace=self.namespace, **logged)
                for task in self._tasks:
                    tasks.create_task(task())
                # A replica that cannot see the cluster must not keep the lease from one that can.
                await self.until_trusted()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_LATE_LIST_SECONDS):
                        for informer in self._late:
                            await informer.synced.wait()
                await self.until_trusted()
                if self._elector:
                    await self._elector.acquire()
                    tasks.create_task(self._elector.keep())
                self.is_leading = True
                for task in self._leader_tasks:
                    tasks.create_task(task())
        finally:
            if self._elector:
                await self._elector.release()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self.recorder.flush()

    def _check_lease(self) -> None:
        if self._elector:
            self._elector.check()
