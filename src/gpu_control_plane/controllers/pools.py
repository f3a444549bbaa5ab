"""The pool controller: each pool's status, and which nodes an edit of it concerns.

Each node's share of each pool is kept. A node's change recounts that node; only a change of a
pool's spec looks at every card.
"""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NoReturn

from msgspec.structs import replace

from gpu_control_plane.api.conditions import DeviceCondition
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.pool import POOLS, GPUPool, ranked
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.nodes import NodeController
from gpu_control_plane.inventory.view import node_key
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.objects import Object, names_of
from gpu_control_plane.kube.writes import UpdateStatus
from gpu_control_plane.pools.membership import edited_pools, is_edited
from gpu_control_plane.pools.status import Share, pool_status, share_of
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager

# A pool's cards change in bursts, and each burst is worth one write.
_GATHER_SECONDS = 0.3


class PoolController(Controller):
    name = "pools"
    yields_to = NodeController.name

    def __init__(self, manager: Manager, _: Settings) -> None:
        super().__init__(manager)
        self._pools = self.watch(POOLS, self._pool_changed)
        self._nodes = self.watch(NODES, self._node_changed).index(node_key)
        self._devices = self.watch(DEVICES, self._node_changed).index(node_key)
        self._ranked: tuple[GPUPool, ...] = ()
        self._shares: dict[str, dict[str, Share]] = {}
        self._stale_nodes: set[str] = set()
        self._edited: set[str] = set()
        self._counting: set[str] = set()
        self._woken = asyncio.Event()

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._rank()
        tasks.create_task(self._count())

    def _node_changed(self, old: Object | None, new: Object | None) -> None:
        if self._ranked:
            self._stale_nodes |= {node_key(obj) for obj in (old, new) if obj}
            self._woken.set()

    def _pool_changed(self, old: GPUPool | None, pool: GPUPool | None) -> None:
        if is_edited(old, pool):
            self._rank()
        if pool:
            self.queue.add(pool.metadata.name)

    def _rank(self) -> None:
        current = ranked(self._pools)
        if edited := edited_pools(self._ranked, current):
            self._ranked = current
            self._edited |= edited
            self._woken.set()
        # A pool whose resource name is taken has no share to count. Its status names the owner.
        for name in set(names_of(self._pools)).difference(names_of(current)):
            self.queue.add(name)

    async def _count(self) -> NoReturn:
        while True:
            await self._woken.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._woken.clear()
            changed = await self._count_edited()
            for _ in range(len(self._stale_nodes)):
                changed |= self._recount(self._stale_nodes.pop(), self._ranked)
                await asyncio.sleep(0)
            for name in changed:
                self.queue.add(name)

    async def _count_edited(self) -> set[str]:
        """Replan the nodes where they may gain or lose a card, without holding up the loop."""
        self._counting, self._edited = self._edited, set()
        for name in self._counting:
            self._shares.pop(name, None)
        for key in list(self._devices.groups()) if self._counting else ():
            pools = (pool for pool in self._ranked if pool.metadata.name in self._counting)
            is_concerned = self._recount(key, pools) or self._counting & self._joined(key)
            if is_concerned or self._may_follow_a_layout(key):
                self.manager.queue(NodeController.name).add(key, background=True)
            await asyncio.sleep(0)
        counted, self._counting = self._counting, set()
        return counted

    def _may_follow_a_layout(self, key: str) -> bool:
        """A card takes a pool's layout before it is in that pool, and other pools bear on that."""
        cutting = (pool for pool in self._ranked if pool.spec.mig_layout is not None)
        return any(key in self._shares.get(pool.metadata.name, ()) for pool in cutting) or any(
            find(device.status.conditions, DeviceCondition.MIG_CONFIGURED)
            for device in self._devices.group(key)
        )

    def _joined(self, key: str) -> set[str]:
        devices = self._devices.group(key)
        return {member.name for device in devices for member in device.status.pools}

    def _recount(self, key: str, pools: Iterable[GPUPool]) -> set[str]:
        """Return the pools whose share of this node has changed."""
        node = self._nodes.first(key)
        devices = sorted(self._devices.group(key), key=lambda d: d.metadata.name)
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

    async def reconcile(self, name: str) -> None:
        pool = self._pools.get(name)
        if pool is None or pool.metadata.deletion_timestamp:
            return
        if name in self._edited or name in self._counting:
            return  # Its count will add it again.
        shares = self._shares.get(name, {}).values()
        status = pool_status(pool, self._ranked, shares, datetime.now(UTC))
        if status != pool.status:
            await self.manager.writer.apply([UpdateStatus(POOLS, replace(pool, status=status))])
