"""The notice controller: the Warning on a broken card's pods, and the conditions of its Node."""

import asyncio
import contextlib
from datetime import UTC, datetime

from gpu_control_plane.api.conditions import FAULT_CONDITIONS
from gpu_control_plane.api.device import DEVICES, GPUDevice, Holder
from gpu_control_plane.api.names import CONTROLLER, EventReason
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.nodes import NodeController
from gpu_control_plane.inventory.view import node_key
from gpu_control_plane.kube.conditions import Verdict
from gpu_control_plane.kube.core import NODES, Node
from gpu_control_plane.kube.errors import Conflict, KubeError, NotFound
from gpu_control_plane.kube.node_conditions import NODE_CONDITIONS
from gpu_control_plane.kube.objects import Object, ObjectMeta, Query, Time, decoder
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.kube.writes import Create, Patch, Subject
from gpu_control_plane.pods.holders import can_hold, pod_queries
from gpu_control_plane.pods.requests import STORED_PODS
from gpu_control_plane.repair.notices import (
    Notice,
    condition_patch,
    is_whole,
    missing_from,
    notices,
    true_conditions,
)
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager

_EVENTS = EVENTS.read_as(decoder(Object))


class _Warning(Object, omit_defaults=False):
    """It does not go through the recorder, which may drop it and cannot know of an earlier one."""

    involved_object: Subject
    message: str
    first_timestamp: Time
    last_timestamp: Time
    source: dict[str, str]
    reporting_component: str = CONTROLLER
    type: str = "Warning"
    reason: str = EventReason.POD_FAULT.value
    count: int = 1


def _shows_trouble(obj: Object | None) -> bool:
    match obj:
        case GPUDevice():
            return bool(obj.status.fault or obj.status.repair)
        case GPUNodeState():
            return bool(obj.status.missing_devices)
        case Node():
            return any(condition.type in FAULT_CONDITIONS for condition in obj.status.conditions)
    return False


class NoticeController(Controller):
    name = "notices"
    yields_to = NodeController.name

    def __init__(self, manager: Manager, settings: Settings) -> None:
        super().__init__(manager)
        self._isolation = settings.isolation
        self._nodes = self.watch(NODES, self._changed).index(node_key)
        self._states = self.watch(NODE_STATES, self._changed).index(node_key)
        self._devices = self.watch(DEVICES, self._changed).index(node_key)
        self._done: dict[str, set[Notice]] = {}
        """For each node with a broken card, the notices that need no more requests."""

    def start(self, tasks: asyncio.TaskGroup) -> None:
        for resource in (NODES, NODE_STATES, DEVICES):
            for obj in filter(_shows_trouble, self.manager.informer(resource)):
                self.queue.add(node_key(obj))

    def _changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj
        key = node_key(obj)
        if key in self._done or any(map(_shows_trouble, (old, new, self._nodes.first(key)))):
            self.queue.add(key)

    async def reconcile(self, key: str) -> None:
        if (node := self._nodes.first(key)) is None:
            self._done.pop(key, None)
            return
        state = self._states.first(key)
        devices = [device for device in self._devices.group(key) if device.status.state]
        missing = missing_from(node, state)
        true, due = true_conditions(devices, missing), set(notices(devices, missing))
        done = self._done[key] = self._done.get(key, set()) & due
        if not true:
            del self._done[key]
        # The pods come first, because they may be evicted soon. One failure stops no other write.
        failures = []
        for notice in sorted(due - done):
            try:
                await self._warn(notice, node.metadata.name)
            except KubeError as error:
                failures.append(error)
            else:
                done.add(notice)
        if true or _shows_trouble(node):
            await self._set_conditions(node, true, is_whole(devices, state))
        if failures:
            raise failures[0]

    async def _warn(self, notice: Notice, node: str) -> None:
        queries = pod_queries([Holder(notice.namespace, notice.pod)])
        for pod in [pod for q in queries for pod in await self.manager.client.list(STORED_PODS, q)]:
            if can_hold(pod, node, self._isolation, notice.through_claims) and notice.is_for(pod):
                now = datetime.now(UTC).replace(microsecond=0)
                metadata = ObjectMeta(notice.event_name(pod), notice.namespace)
                subject, source = Subject.of(STORED_PODS, pod), {"component": CONTROLLER}
                event = _Warning(metadata, subject, notice.message, now, now, source)
                with contextlib.suppress(Conflict, NotFound):
                    await self.manager.writer.apply([Create(_EVENTS, event)])

    async def _set_conditions(self, node: Node, true: dict[str, Verdict], whole: bool) -> None:
        query = Query(fields=f"metadata.name={node.metadata.name}")
        for live in await self.manager.client.list(NODE_CONDITIONS, query):
            now = datetime.now(UTC).replace(microsecond=0)
            operations = condition_patch(live.status.conditions, true, whole, now)
            if operations and live.metadata.uid == node.metadata.uid:
                patch = Patch(NODE_CONDITIONS, live, operations, subresource="status")
                await self.manager.writer.apply([patch])
