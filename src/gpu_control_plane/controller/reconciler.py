"""Gather, plan, apply: one node at a time per worker."""

import asyncio
from datetime import UTC, datetime
from typing import NoReturn

import structlog

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controller import metrics
from gpu_control_plane.controller.cache import Cache
from gpu_control_plane.controller.writer import Writer
from gpu_control_plane.inventory.plan import plan_node
from gpu_control_plane.kube.errors import Conflict, KubeError
from gpu_control_plane.kube.lease import LeaseLost
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.writes import Delete

log = structlog.get_logger()

# More writes at once make the API server no faster.
_WORKERS = 16


class Reconciler:
    def __init__(self, cache: Cache, writer: Writer, settings: Settings) -> None:
        self._cache = cache
        self._writer = writer
        self._settings = settings
        self._queue = WorkQueue("nodes")

    async def run(self) -> NoReturn:
        """Plan every node, then each that changes. The caches must have synced."""
        self._cache.subscribe(self._queue.add)
        async with asyncio.TaskGroup() as workers:
            for _ in range(_WORKERS):
                workers.create_task(self._work())
            while True:
                for key in self._cache.node_keys():
                    self._queue.add(key, background=True)
                await asyncio.sleep(self._settings.inventory.resync_every.total_seconds())

    async def _work(self) -> NoReturn:
        while True:
            key = await self._queue.get()
            with metrics.RECONCILE_SECONDS.time():
                metrics.RECONCILES.labels(await self._attempt(key)).inc()
            # A settled node needs no I/O. Without this, a resync would starve the lease.
            await asyncio.sleep(0)

    async def _attempt(self, key: str) -> str:
        try:
            self._queue.done(key, again_in=await self._reconcile(key))
        except Conflict as error:
            log.debug("planning again", node=key, cause=str(error))
            self._queue.failed(key)
            return "conflict"
        except KubeError as error:
            log.warning("cannot apply the plan; retrying", node=key, error=str(error))
            self._queue.failed(key, retry_after=error.retry_after)
            return "error"
        except LeaseLost:
            raise
        except Exception:
            log.exception("cannot plan the node; retrying", node=key)
            self._queue.failed(key)
            return "error"
        return "success"

    async def _reconcile(self, key: str) -> float | None:
        """Return the seconds until the node must be planned again, if it must."""
        view = self._cache.view(key)
        plan = plan_node(view, self._settings, datetime.now(UTC))
        await self._writer.apply(plan.writes)
        deletions = (write.obj for write in plan.writes if isinstance(write, Delete))
        dealt_with = filter(None, (view.deleted_state, *view.deleted_devices, *deletions))
        self._cache.release(key, {obj.metadata.uid for obj in dealt_with})
        if plan.recheck_at is None:
            return None
        # Plans count in whole seconds, so wait at least into the next.
        return max((plan.recheck_at - datetime.now(UTC)).total_seconds(), 1)
