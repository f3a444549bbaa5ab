"""A controller: watches put keys into its queue, and its workers reconcile them."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, ClassVar, NoReturn

import structlog

from gpu_control_plane.kube.errors import Conflict, KubeError
from gpu_control_plane.kube.failures import RECONCILE
from gpu_control_plane.kube.objects import EVERYTHING, ObjectT, Query, Resource
from gpu_control_plane.runtime import metrics
from gpu_control_plane.runtime.election import LeaseLost
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.runtime.store import Handler

log = structlog.get_logger()


class Controller(ABC):
    name: ClassVar[str]
    """The name of its queue, in logs and metrics."""
    workers: ClassVar[int] = 4
    yields_to: ClassVar[str] = ""
    """A queue whose changes go first, so that they do not share a busy API server with ours."""

    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.queue = manager.queue(self.name)
        self._watches: list[tuple[Informer[Any], Handler[Any]]] = []
        manager.add(self._run, leader_only=True)

    def watch(
        self,
        resource: Resource[ObjectT],
        handler: Handler[ObjectT],
        query: Query = EVERYTHING,
        *,
        required: bool = True,
    ) -> Informer[ObjectT]:
        """The handler hears of the changes that come after `start`."""
        informer = self.manager.informer(resource, query, required=required)
        self._watches.append((informer, handler))
        return informer

    @abstractmethod
    def start(self, tasks: asyncio.TaskGroup) -> None:
        """Add the keys of what exists already. The caches have synced, and this replica leads."""

    @abstractmethod
    async def reconcile(self, key: str) -> float | None:
        """Bring one key up to date. Return the seconds until it must run again, if it must."""

    async def resync(self, keys: Callable[[], Iterable[str]], period: timedelta) -> NoReturn:
        """Add these keys now and once in each period, behind those that have changed."""
        while True:
            for key in keys():
                self.queue.add(key, background=True)
            await asyncio.sleep(period.total_seconds())

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self.start(tasks)
            for informer, handler in self._watches:
                informer.add_handler(handler)
            for _ in range(self.workers):
                tasks.create_task(self._work())

    async def _work(self) -> NoReturn:
        turn = self.manager.queue(self.yields_to).going_first if self.yields_to else nullcontext
        while True:
            key = await self.queue.get()
            async with turn():
                await self.manager.until_trusted()
                with metrics.RECONCILE_SECONDS.labels(self.name).time():
                    result = await self._attempt(key)
            metrics.RECONCILES.labels(self.name, result).inc()
            # A settled key needs no I/O. Without this, a resync would starve the lease.
            await asyncio.sleep(0)

    async def _attempt(self, key: str) -> str:
        """The type of an error chooses its retry."""
        try:
            self.queue.done(key, again_in=await self.reconcile(key))
        except Conflict as error:
            log.debug("planning again", queue=self.name, key=key, cause=str(error))
            self._failed(key, error)
            return "conflict"
        except KubeError as error:
            log.warning(
                "cannot apply the plan; retrying", queue=self.name, key=key, error=str(error)
            )
            self._failed(key, error)
            return "error"
        except LeaseLost:
            raise
        except Exception as error:
            log.exception("cannot plan; retrying", queue=self.name, key=key)
            self._failed(key, error)
            return "error"
        self.manager.failures.succeeded((self.name, key))
        return "success"

    def _failed(self, key: str, error: Exception) -> None:
        known = error if isinstance(error, KubeError) else KubeError()
        verb, resource = known.request or (RECONCILE, self.name)
        self.manager.failures.failed((self.name, key), verb, resource, error)
        self.queue.failed(key, retry_after=known.retry_after)
