"""The repair controller: it alone writes `status.repair`, marks a Node for it, and evicts."""

import asyncio
from datetime import UTC, datetime

from gpu_control_plane.api.device import DEVICES, Fault, GPUDevice
from gpu_control_plane.api.history import HISTORIES, history_name
from gpu_control_plane.api.names import REPAIR_KEY
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.node_cache import NodeCache
from gpu_control_plane.controllers.nodes import NodeController
from gpu_control_plane.inventory.snapshot import take_snapshot
from gpu_control_plane.inventory.sources.features import FEATURES, Feature
from gpu_control_plane.inventory.view import ClusterFacts, NodeView, node_key, watched
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.errors import APIError, Conflict, NotFound
from gpu_control_plane.kube.objects import Object, Query, key_of
from gpu_control_plane.kube.writes import Evict
from gpu_control_plane.pods.holders import can_hold, pod_queries
from gpu_control_plane.pods.requests import STORED_PODS
from gpu_control_plane.repair.budget import Fleet, max_nodes, why_not_start
from gpu_control_plane.repair.case import Case, may_act
from gpu_control_plane.repair.marks import mark_for_layouts, marked
from gpu_control_plane.repair.plan import plan_repairs
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager

# No watch tells of a holder's end, or of a disruption budget that has room again.
_POLL_SECONDS = 3


class RepairController(Controller):
    name = "repairs"
    yields_to = NodeController.name
    workers = 1  # Two would both take the last of the budget.

    def __init__(self, manager: Manager, settings: Settings) -> None:
        super().__init__(manager)
        self._settings = settings
        self._cache = NodeCache(manager)
        self._histories = manager.informer(HISTORIES)
        queries = watched(manager.namespace)
        self._daemon_sets = manager.informer(DAEMON_SETS, queries[DAEMON_SETS])
        self._sources = [
            self.watch(resource, self._changed, queries[resource])
            for resource in (NODES, FEATURES, NODE_STATES, DEVICES)
        ]
        self._gpu_nodes: set[str] = set()
        self._faulted: set[str] = set()
        """By the reports, which show a fault of the whole fleet sooner than the devices can."""
        self._under_repair: set[str] = set()
        self._concerned: set[str] = set()
        """The nodes that had a fault or a change of MIG mode when they were last planned."""
        self._refusals: dict[str, dict[str, str]] = {}

    def start(self, tasks: asyncio.TaskGroup) -> None:
        for informer in self._sources:
            for obj in informer:
                self._changed(None, obj)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj
        key, brake = node_key(obj), self._concerned and self._brake("")
        match obj:
            case Node():
                _note(self._under_repair, key, bool(new) and REPAIR_KEY in obj.metadata.labels)
                is_marked = marked(obj, ()) != obj
            case GPUNodeState():
                _note(self._gpu_nodes, key, bool(new) and not obj.status.node_gone_since)
                is_marked = False
            case Feature() if obj.is_report:
                _note(self._faulted, key, bool(new) and obj.has_fault)
                is_marked = False
            case _:
                is_marked = isinstance(obj, GPUDevice) and bool(
                    obj.status.fault or obj.status.repair or mark_for_layouts([obj])
                )
        if is_marked or key in self._concerned:
            self.queue.add(key)
        if brake and brake != self._brake(""):
            for waiting in self._concerned:
                self.queue.add(waiting, background=True)

    def _brake(self, key: str) -> str | None:
        fleet = Fleet(len(self._gpu_nodes), len(self._faulted), len(self._under_repair))
        return why_not_start(fleet, self._settings.repair, is_admitted=key in self._under_repair)

    async def reconcile(self, key: str) -> float | None:
        view, now = self._cache.view(key, ClusterFacts()), datetime.now(UTC).replace(microsecond=0)
        faults = [(device, device.status.fault) for device in view.devices if device.status.fault]
        _note(self._concerned, key, bool(view.node and (faults or mark_for_layouts(view.devices))))
        refusals = self._refusals.pop(key, {})
        if view.node is None:
            return None
        cases = [await self._case(view, device, fault, now) for device, fault in faults]
        daemon_sets = list(self._daemon_sets)
        plan = plan_repairs(view.node, view.devices, cases, self._brake(key), refusals, daemon_sets)
        if plan.starts and not await self._has_room(view.node):
            return _POLL_SECONDS
        await self.manager.writer.apply(plan.writes)
        if refusals := await self._evict(plan.evictions) if plan.evictions else refusals:
            self._refusals[key] = refusals

        polls = key in self._under_repair or not self._brake(key)
        waits: list[float] = [_POLL_SECONDS] if polls and any(case.pods for case in cases) else []
        if plan.recheck_at:
            waits.append(max((plan.recheck_at - datetime.now(UTC)).total_seconds(), 1))
        return min(waits, default=None)

    async def _case(self, view: NodeView, device: GPUDevice, fault: Fault, now: datetime) -> Case:
        assert view.node
        settings, client = self._settings, self.manager.client
        holders = device.status.holders if may_act(device, settings.repair) else ()
        pods = [
            pod
            for query in pod_queries(holders)
            for pod in await client.list(STORED_PODS, query)
            if can_hold(pod, view.node.metadata.name, settings.isolation, holders)
        ]
        history = self._histories.get(history_name(device.status.hardware.uuid or ""))
        entries = history.status.entries if history else ()
        report = take_snapshot(view.node, view, now).report
        case = Case(device, fault, view.node, report, tuple(pods), entries, settings.repair, now)
        return case.on(view.status)

    async def _has_room(self, node: Node) -> bool:
        """Our cache may lack what the last leader wrote."""
        listed = await self.manager.client.list(NODES, Query(labels=REPAIR_KEY))
        others = [other for other in listed if other.metadata.name != node.metadata.name]
        return len(others) < max_nodes(self._settings.repair, len(self._gpu_nodes))

    async def _evict(self, evictions: tuple[Evict, ...]) -> dict[str, str]:
        """Return the API server's words for each pod that it would not evict."""
        refusals = {}
        for eviction in evictions:
            try:
                await self.manager.writer.apply([eviction])
            except (NotFound, Conflict):
                pass  # It has gone, or another pod has its name.
            except APIError as error:
                refusals[key_of(eviction.obj)] = str(error)
        return refusals


def _note(nodes: set[str], key: str, holds: bool) -> None:
    (nodes.add if holds else nodes.discard)(key)
