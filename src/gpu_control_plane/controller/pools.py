"""Follows the pools: which nodes each one concerns, and its status.

Each node's share of each pool is kept. A node's change recounts that node; only a change of a
pool's spec looks at every card.
"""

import asyncio
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.pool import POOLS, GPUPool, ranked
from gpu_control_plane.controller.cache import Cache
from gpu_control_plane.controller.writer import Writer
from gpu_control_plane.inventory.pool_status import Share, pool_status, share_of
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.workers import work_through
from gpu_control_plane.kube.writes import UpdateStatus

_WORKERS = 4
# A pool's cards change in bursts, and each burst is worth one write.
_GATHER_SECONDS = 0.3


class Pools:
    """Make one only after the caches have synced."""

    def __init__(self, cache: Cache, writer: Writer, replan: Callable[[str], None]) -> None:
        self.ranked: tuple[GPUPool, ...] = ()
        self._cache = cache
        self._writer = writer
        self._replan = replan
        self._queue = WorkQueue("pools")
        self._pools: dict[str, GPUPool] = {}
        self._shares: dict[str, dict[str, Share]] = {}
        self._stale_nodes: set[str] = set()
        self._edited: set[str] = set()
        self._counting: set[str] = set()
        self._woken = asyncio.Event()
        self.pools_changed()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(work_through(self._queue, self._reconcile, _WORKERS))
            while True:
                await self._woken.wait()
                await asyncio.sleep(_GATHER_SECONDS)
                self._woken.clear()
                changed = await self._count_edited()
                for _ in range(len(self._stale_nodes)):
                    changed |= self._recount(self._stale_nodes.pop(), self.ranked)
                    await asyncio.sleep(0)
                for name in changed:
                    self._queue.add(name)

    def node_changed(self, key: str) -> None:
        if self.ranked:
            self._stale_nodes.add(key)
            self._woken.set()

    def pools_changed(self) -> None:
        old, self._pools = self._pools, {p.metadata.name: p for p in self._cache.store(POOLS)}
        current = ranked(self._pools.values())
        before, after = _claims(self.ranked), _claims(current)
        edited = {
            name for name in before.keys() | after.keys() if before.get(name) != after.get(name)
        }
        if edited:  # A new status must not make every node's view look new.
            self.ranked = current
            self._edited |= edited
            self._woken.set()
        for name, pool in self._pools.items():
            if pool is not old.get(name) or (edited and name not in after):
                self._queue.add(name)

    async def _count_edited(self) -> set[str]:
        """Replan the nodes where they may gain or lose a card, without holding up the loop."""
        self._counting, self._edited = self._edited, set()
        for name in self._counting:
            self._shares.pop(name, None)
        for key in list(self._cache.store(DEVICES).groups()) if self._counting else ():
            pools = (pool for pool in self.ranked if pool.metadata.name in self._counting)
            if self._recount(key, pools) or self._counting & self._joined(key):
                self._replan(key)
            await asyncio.sleep(0)
        counted, self._counting = self._counting, set()
        return counted

    def _joined(self, key: str) -> set[str]:
        devices = self._cache.store(DEVICES).group(key)
        return {member.name for device in devices for member in device.status.pools}

    def _recount(self, key: str, pools: Iterable[GPUPool]) -> set[str]:
        """Return the pools whose share of this node has changed."""
        node = next(iter(self._cache.store(NODES).group(key)), None)
        devices = sorted(self._cache.store(DEVICES).group(key), key=lambda d: d.metadata.name)
        joined = self._joined(key)
        labels = node.metadata.labels if node else {}
        changed = set()
        for pool in pools:
            shares = self._shares.setdefault(pool.metadata.name, {})
            is_near = pool.metadata.name in joined or pool.spec.node_selector.matches(labels)
            share = share_of(pool, node, devices) if is_near else None
            if share != shares.pop(key, None):
                changed.add(pool.metadata.name)
            if share:
                shares[key] = share
        return changed

    async def _reconcile(self, name: str) -> None:
        pool = self._pools.get(name)
        if pool is None or pool.metadata.deletion_timestamp:
            return
        if name in self._edited or name in self._counting:
            return  # Its count will add it again.
        shares = self._shares.get(name, {}).values()
        status = pool_status(pool, self.ranked, shares, datetime.now(UTC))
        if status != pool.status:
            await self._writer.apply([UpdateStatus(POOLS, replace(pool, status=status))])


def _claims(pools: tuple[GPUPool, ...]) -> dict[str, object]:
    return {pool.metadata.name: (pool.metadata.uid, pool.spec) for pool in pools}
