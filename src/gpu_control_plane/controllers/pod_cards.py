"""Keeps the annotation that names a pod's cards, for owners who may not read GPUDevices.

No running pod is watched or kept. A node's pods are listed when what they hold has changed, and all
that is remembered of the node is a hash of that.
"""

import asyncio
import contextlib
import random
import time
from typing import NamedTuple, NoReturn

import structlog

from gpu_control_plane.api.device import DEVICES, Holder
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.nodes import NodeController
from gpu_control_plane.diagnosis.holdings import Holding, cards_of, holdings
from gpu_control_plane.inventory.view import node_key
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.errors import APIError, Conflict, KubeError, NotFound, Refused
from gpu_control_plane.kube.objects import Object, key_of, reducer, with_metadata
from gpu_control_plane.kube.writes import Update
from gpu_control_plane.pods.cards import CARDS_ANNOTATION, Health, annotated_cards, annotation_for
from gpu_control_plane.pods.holders import UNSCHEDULED, can_hold, running_on
from gpu_control_plane.pods.requests import STORED_PODS, StoredPod, asks_for_gpu
from gpu_control_plane.repair.notices import is_whole
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager

log = structlog.get_logger()

# The list comes from the API server's cache, which may lag. So a change gets a second look.
_SECOND_LOOK_SECONDS = 10
# For what no watch of ours shows, such as an annotation that someone has edited.
_SWEEP_SECONDS = (7200, 14400)
_BATCH_SECONDS = 2


def _reduce(pod: StoredPod) -> StoredPod:
    ours = {key: text for key, text in pod.metadata.annotations.items() if key == CARDS_ANNOTATION}
    return with_metadata(pod, labels={}, annotations=ours)


_PODS = PODS.read_as(reducer(StoredPod, _reduce))


class _Look(NamedTuple):
    at_what: int | None
    """The hash of the node's holdings. None asks for a look although they have not changed."""
    next_at: float


def _are_well(held: tuple[Holding, ...]) -> bool:
    return all(holding.card.health is Health.HEALTHY for holding in held)


class PodCardsController(Controller):
    name = "pod-cards"
    yields_to = NodeController.name
    workers = 1

    def __init__(self, manager: Manager, settings: Settings) -> None:
        super().__init__(manager)
        self._isolation = settings.isolation
        self._states = self.watch(NODE_STATES, self._changed).index(node_key)
        self._devices = self.watch(DEVICES, self._changed).index(node_key)
        self.watch(STORED_PODS, self._unscheduled_changed, UNSCHEDULED, required=False)
        self._looks: dict[str, _Look] = {}
        self._changed_nodes: set[str] = set()
        self._bound: set[tuple[str, str]] = set()

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._changed_nodes.update(self._states.groups())
        tasks.create_task(self._queue_changes())

    def _changed(self, old: Object | None, new: Object | None) -> None:
        obj = new or old
        assert obj
        self._changed_nodes.add(key := node_key(obj))
        if old is None and isinstance(new, GPUNodeState):
            # No pod of a new node has the annotation, so it needs no look while none holds a card.
            next_at = time.monotonic() + random.uniform(*_SWEEP_SECONDS)
            self._looks.setdefault(key, _Look(hash(()), next_at))

    def _unscheduled_changed(self, old: StoredPod | None, new: StoredPod | None) -> None:
        if old and not new and (old.claims() or asks_for_gpu(old.spec, self._isolation)):
            self._bound.add((old.metadata.namespace, old.metadata.name))

    async def _queue_changes(self) -> NoReturn:
        """In batches, so that a plan's several writes to a node cost its pods one."""
        while True:
            self._note_successors()
            changed, self._changed_nodes = self._changed_nodes, set()
            for key in changed:
                self.queue.add(key, background=_are_well(self._holdings(key)))
                await asyncio.sleep(0)
            await asyncio.sleep(_BATCH_SECONDS)

    def _note_successors(self) -> None:
        """A StatefulSet's next pod may get the same name and card, so that no report changes."""
        bound, self._bound = self._bound, set()
        for device in self.manager.informer(DEVICES) if bound else ():
            if any((holder.namespace, holder.pod) in bound for holder in device.status.holders):
                self._looks[node_key(device)] = _Look(None, 0)
                self._changed_nodes.add(node_key(device))

    def _holdings(self, key: str) -> tuple[Holding, ...]:
        return holdings(self._devices.group(key), self._states.first(key))

    async def reconcile(self, key: str) -> float | None:
        state, last = self._states.first(key), self._looks.get(key)
        if state is None or state.status.node_gone_since:
            self._looks.pop(key, None)
            return None
        if not is_whole(self._devices.group(key), state):
            return None
        held = self._holdings(key)
        is_same = last is not None and last.at_what == hash(held)
        if last and is_same and (left := last.next_at - time.monotonic()) > 0:
            return left
        holders = [holder for d in self._devices.group(key) for holder in d.status.holders]
        holders += (holder for card in state.status.missing_devices for holder in card.holders)
        wrote = await self._annotate_all(state.metadata.name, held, holders)
        has_changed = not is_same if last else wrote
        delay = _SECOND_LOOK_SECONDS if has_changed else random.uniform(*_SWEEP_SECONDS)
        if self._looks.get(key) is last:
            self._looks[key] = _Look(hash(held), time.monotonic() + delay)
        return delay

    async def _annotate_all(
        self, node: str, held: tuple[Holding, ...], holders: list[Holder]
    ) -> bool:
        """Return whether any pod differed. One failure stops no other write."""
        differed, failures = False, []
        for pod in await self.manager.client.list(_PODS, running_on(node)):
            cards = cards_of(pod, held) if can_hold(pod, node, self._isolation, holders) else ()
            wanted = with_metadata(pod, annotations=annotation_for(pod, cards))
            if wanted != pod and not pod.metadata.deletion_timestamp:
                differed = True
                try:
                    await self._annotate(pod, wanted)
                except KubeError as error:
                    failures.append(error)
        if failures:
            raise failures[0]
        return differed

    async def _annotate(self, pod: StoredPod, wanted: StoredPod) -> None:
        try:
            with contextlib.suppress(NotFound):
                await self.manager.writer.apply([Update(_PODS, wanted, pod)])
        except KubeError as error:
            if not isinstance(error, Conflict):
                log.warning("cannot annotate a pod", pod=key_of(pod), error=str(error))
            if isinstance(error, Refused) and not annotated_cards(pod):
                return  # Its owner reads Unknown, which is true. A tenant's policy may do this.
            # A lasting failure is published on the Lease, which the owners of other pods read.
            code = f" ({error.code})" if isinstance(error, APIError) else ""
            error.args = (f"cannot update {CARDS_ANNOTATION} on a pod{code}; see the log",)
            raise
