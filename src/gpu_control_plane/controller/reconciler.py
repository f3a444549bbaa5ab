"""Gather, plan, apply: one node at a time per worker."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controller.cache import Cache
from gpu_control_plane.controller.pools import Pools
from gpu_control_plane.controller.surroundings import Surroundings
from gpu_control_plane.controller.writer import Writer
from gpu_control_plane.inventory.plan import plan_node
from gpu_control_plane.inventory.view import ALL_POOLS, CLUSTER_WIDE, NodeView
from gpu_control_plane.inventory.writes import Plan
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.workers import work_through
from gpu_control_plane.kube.writes import Delete

_CATCH_UP_SECONDS = 1
# More only make each write wait longer in a busy API server, and a fault's among them.
_WORKERS = 8


class Reconciler:
    """Make one only after the caches have synced."""

    def __init__(self, cache: Cache, writer: Writer, settings: Settings) -> None:
        self._cache = cache
        self._writer = writer
        self._settings = settings
        self._queue = WorkQueue("nodes")
        self._settled: dict[str, tuple[NodeView, Plan]] = {}
        self._surroundings = Surroundings(cache, settings, on_change=self._plan_all)
        self._pools = Pools(cache, writer, replan=partial(self._queue.add, background=True))
        cache.subscribe(self._changed)

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(work_through(self._queue, self._reconcile, _WORKERS))
            tasks.create_task(self._pools.run())
            while True:
                self._plan_all()
                await asyncio.sleep(self._settings.inventory.resync_every.total_seconds())

    def _plan_all(self) -> None:
        for key in self._cache.node_keys():
            self._queue.add(key, background=True)

    def _changed(self, key: str) -> None:
        if key == ALL_POOLS:
            self._pools.pools_changed()
            return
        self._surroundings.changed(key)
        if key != CLUSTER_WIDE:
            self._pools.node_changed(key)
            self._settled.pop(key, None)
            self._queue.add(key)

    async def _reconcile(self, key: str) -> float | None:
        view = self._cache.view(key, replace(self._surroundings.facts, pools=self._pools.ranked))
        plan = self._plan(key, view)
        deletes = any(isinstance(write, Delete) for write in plan.writes)
        if deletes and not await self._cache.is_current(view):
            return _CATCH_UP_SECONDS
        taints = [write for write in plan.writes if write.resource is NODES]
        try:
            await self._writer.apply(taints)
        except Refused as refusal:
            # A policy that guards Nodes must not stop the inventory, and the status must tell.
            view = replace(view, node_refusal=str(refusal))
            await self._record(key, view, plan_node(view, self._settings, datetime.now(UTC)))
            raise
        await self._record(key, view, plan)
        if plan.recheck_at is None:
            return None
        # Plans count in whole seconds, so wait at least into the next.
        return max((plan.recheck_at - datetime.now(UTC)).total_seconds(), 1)

    def _plan(self, key: str, view: NodeView) -> Plan:
        """A plan is pure, so a view that needed no writes needs none until its deadline."""
        now = datetime.now(UTC)
        seen, plan = self._settled.pop(key, (None, Plan()))
        if seen != view or (plan.recheck_at and plan.recheck_at <= now):
            plan = plan_node(view, self._settings, now)
        if view.node and not plan.writes:
            self._settled[key] = (view, plan)
        return plan

    async def _record(self, key: str, view: NodeView, plan: Plan) -> None:
        await self._writer.apply(write for write in plan.writes if write.resource is not NODES)
        deletions = (write.obj for write in plan.writes if isinstance(write, Delete))
        dealt_with = filter(None, (view.deleted_state, *view.deleted_devices, *deletions))
        self._cache.release(key, {obj.metadata.uid for obj in dealt_with})
