"""The node controller: a node's GPUDevices, its GPUNodeState and its taint.

It starts before NFD's features have been listed. Until they are, it serves only the nodes on record
whose devices must change, and reads the features of each by itself. So no write is ever planned
without them.
"""

import asyncio
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.cluster_facts import ClusterFactsTracker
from gpu_control_plane.controllers.node_cache import NodeCache
from gpu_control_plane.inventory.plan import plan_node
from gpu_control_plane.inventory.sources.features import FEATURES, Feature
from gpu_control_plane.inventory.view import ClusterFacts, node_key, watched
from gpu_control_plane.inventory.writes import Plan
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.objects import Object
from gpu_control_plane.kube.writes import Delete
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager

_CATCH_UP_SECONDS = 1
# A plan is pure, so it should find nothing on a node that nothing has touched. A few are planned
# all the same, in turn, which also shows in the metrics that the controller is alive.
_SETTLED_PER_RESYNC = 32


class NodeController(Controller):
    name = "nodes"
    # More only make each write wait longer in a busy API server, and a fault's among them.
    workers = 16

    def __init__(self, manager: Manager, settings: Settings) -> None:
        super().__init__(manager)
        self._settings = settings
        manager.recorder.yields_to = self.queue
        self._cache = NodeCache(manager)
        self._settled: dict[str, ClusterFacts] = {}
        """The nodes whose last plan, under these facts, needed no write. The oldest come first."""
        self._deleted: dict[str, dict[tuple[type, str], Object]] = {}
        """By node, the last state of our deleted objects, until a plan has dealt with them."""
        for resource, query in watched(manager.namespace).items():
            self.watch(resource, self._changed, query)

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._cluster = ClusterFactsTracker(self.manager, self._settings, self._plan_all)
        for report in self.manager.informer(FEATURES, watched(self.manager.namespace)[FEATURES]):
            if report.has_fault:
                self.queue.add(report.node)
        tasks.create_task(self._follow_nfd())
        tasks.create_task(self.resync(self._due, self._settings.inventory.resync_every))

    async def _follow_nfd(self) -> None:
        (await self._cache.all_features()).add_handler(self._changed)
        self._cluster.features_listed()

    def _due(self) -> list[str]:
        facts, settled = self._cluster.facts, self._settled
        touched = self._cache.node_keys(lambda key: settled.get(key) is not facts)
        return [*touched, *islice(settled, _SETTLED_PER_RESYNC)]

    def _plan_all(self) -> None:
        for key in self._cache.node_keys():
            self.queue.add(key, background=True)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old, GPUDevice | GPUNodeState) and new is None:
            self._deleted.setdefault(node_key(old), {})[type(old), old.metadata.name] = old
        for key in {node_key(obj) for obj in (old, new) if obj} - {""}:
            self._cluster.node_changed(key)
            self._settled.pop(key, None)
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        features: list[Feature] = []
        if self._cluster.facts.has_ordinary_node is None:
            preview = self._preview(key)
            if all(write.resource is not DEVICES for write in preview.writes):
                self._settled.pop(key, None)
                self._settled[key] = self._cluster.facts
                return _seconds_to_recheck(preview)
            features = await self._cache.features_of(key)
        deleted = self._deleted_of(key)
        view = self._cache.view(key, self._cluster.facts, deleted, features)
        plan = plan_node(view, self._settings, datetime.now(UTC))
        self._settled.pop(key, None)
        if view.node and not plan.writes:
            self._settled[key] = view.cluster
        deletes = any(isinstance(write, Delete) for write in plan.writes)
        if deletes and not await self._cache.is_current(view):
            return _CATCH_UP_SECONDS
        taints = [write for write in plan.writes if write.resource is NODES]
        try:
            await self.manager.writer.apply(taints)
        except Refused as refusal:
            # A policy that guards Nodes must not stop the inventory, and the status must tell.
            view = replace(view, node_refusal=str(refusal))
            await self._record(key, deleted, plan_node(view, self._settings, datetime.now(UTC)))
            raise
        await self._record(key, deleted, plan)
        return _seconds_to_recheck(plan)

    def _preview(self, key: str) -> Plan:
        """A plan without NFD's features, which is never applied. A new node has none."""
        view = self._cache.view(key, self._cluster.facts, self._deleted_of(key))
        if view.state is None or not view.status.conditions:
            return Plan()
        return plan_node(view, self._settings, datetime.now(UTC))

    def _deleted_of(self, key: str) -> list[Object]:
        return list(self._deleted.get(key, {}).values())

    async def _record(self, key: str, deleted: list[Object], plan: Plan) -> None:
        await self.manager.writer.apply(
            write for write in plan.writes if write.resource is not NODES
        )
        deletions = (write.obj for write in plan.writes if isinstance(write, Delete))
        uids = {obj.metadata.uid for obj in (*deleted, *deletions)}
        held = self._deleted.pop(key, {})
        if rest := {name: obj for name, obj in held.items() if obj.metadata.uid not in uids}:
            self._deleted[key] = rest


def _seconds_to_recheck(plan: Plan) -> float | None:
    if plan.recheck_at is None:
        return None
    # Plans count in whole seconds, so wait at least into the next.
    return max((plan.recheck_at - datetime.now(UTC)).total_seconds(), 1)
