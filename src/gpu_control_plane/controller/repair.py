"""Gives the tolerations to unscheduled GPU pods that missed the webhook.

Only unscheduled pods are watched. The API server drops each from the watch when it is bound.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn

from gpu_control_plane.admission.claims import Claims
from gpu_control_plane.admission.mutation import add_tolerations, missing_tolerations
from gpu_control_plane.admission.pods import STORED_PODS, StoredPod, asks_for_gpu
from gpu_control_plane.api.names import EventReason
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controller import metrics
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.events import Recorder
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.store import Store
from gpu_control_plane.kube.workers import work_through
from gpu_control_plane.kube.writes import Event, EventType, Subject, version_guard

_UNSCHEDULED = Query(fields="spec.nodeName=,status.phase=Pending")
_WORKERS = 4
# A claim that does not exist yet is asked for again: often at first, less as its pod ages.
_CLAIM_POLL_SECONDS = (2, 30)


def _key(pod: StoredPod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"


class Repairer:
    def __init__(
        self,
        client: Client,
        nodes: Store[Node],
        recorder: Recorder,
        settings: Settings,
        check_lease: Callable[[], None],
    ) -> None:
        self._client = client
        self._nodes = nodes
        self._recorder = recorder
        self._settings = settings
        self._check_lease = check_lease
        self._claims = Claims(client, settings.isolation.device_classes)
        self._queue = WorkQueue("pods")
        self._pods: Store[StoredPod] = Store(_key, self._changed)
        self._leading = False
        self.informer = Informer(client, STORED_PODS, self._pods, _UNSCHEDULED)

    async def run(self) -> NoReturn:
        self._leading = True
        for pod in self._pods:
            self._enqueue(pod)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(work_through(self._queue, self._reconcile, _WORKERS))
            while True:
                await asyncio.sleep(self._settings.inventory.resync_every.total_seconds())
                # For a node that has come with another value in its taint. Claims are left out,
                # because a resync makes no API calls.
                for pod in self._pods:
                    if asks_for_gpu(pod.spec, self._settings.isolation):
                        self._queue.add(_key(pod), background=True)

    def _changed(self, old: StoredPod | None, pod: StoredPod | None) -> None:
        if not self._leading or pod is None:
            return
        self._enqueue(pod)
        # One that brings its own toleration needs no repair, and may be bound before its turn.
        if (
            old is None
            and asks_for_gpu(pod.spec, self._settings.isolation)
            and not self._missing(pod)
        ):
            self._warn_of_runtime_class(pod)

    def _enqueue(self, pod: StoredPod) -> None:
        if pod.spec.resource_claims or asks_for_gpu(pod.spec, self._settings.isolation):
            self._queue.add(_key(pod))

    def _missing(self, pod: StoredPod) -> list[JSON]:
        return missing_tolerations(pod.spec, self._settings.isolation, self._other_values)

    async def _reconcile(self, key: str) -> float | None:
        pod = next(iter(self._pods.group(key)), None)
        if pod is None or pod.metadata.deletion_timestamp:
            return None
        missing = self._missing(pod)
        if not missing:
            return None
        if not asks_for_gpu(pod.spec, self._settings.isolation):
            found = await self._claims.look_up(pod.metadata.namespace, pod.claims())
            if not found.gpu:
                return _poll_delay(pod) if found.absent else None

        metadata = pod.metadata
        patch = [version_guard(metadata.resource_version), *add_tolerations(pod.spec, missing)]
        self._check_lease()
        try:
            answer = await self._client.patch(STORED_PODS, metadata.name, patch, metadata.namespace)
        except NotFound:
            return None
        self._pods.wrote(answer)
        metrics.PODS_REPAIRED.inc()
        taint = self._settings.isolation.taint.key
        message = f"This GPU pod was created without a toleration of {taint}. It has one now."
        self._announce(pod, "Normal", EventReason.TOLERATION_ADDED, message)
        self._warn_of_runtime_class(pod)
        return None

    def _other_values(self) -> set[str]:
        key = self._settings.isolation.taint.key
        return {
            taint.value for node in self._nodes for taint in node.spec.taints if taint.key == key
        }

    def _warn_of_runtime_class(self, pod: StoredPod) -> None:
        if (runtime_class := self._settings.runtime_class_name) and not pod.spec.runtime_class_name:
            message = (
                f"The pod lacks the RuntimeClass {runtime_class}, which cannot be added now. "
                "If it does not see its GPU, delete it and create it again."
            )
            self._announce(pod, "Warning", EventReason.RUNTIME_CLASS_MISSING, message)

    def _announce(self, pod: StoredPod, kind: EventType, reason: EventReason, message: str) -> None:
        subject = Subject("v1", "Pod", pod.metadata.name, pod.metadata.namespace, pod.metadata.uid)
        self._recorder.record(Event(subject, kind, reason.value, message))


def _poll_delay(pod: StoredPod) -> float:
    now = datetime.now(UTC)
    age = (now - (pod.metadata.creation_timestamp or now)).total_seconds()
    shortest, longest = _CLAIM_POLL_SECONDS
    return min(max(age / 20, shortest), longest)
