"""Stands in for the kubelets of simulated nodes, for the chart's pods. No container runs."""

import asyncio
import contextlib
from datetime import UTC, datetime

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import PODS, Pod
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.store import Store
from gpu_control_plane.kube.workers import WRITES_AT_ONCE, work_through


class Kubelets:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue = WorkQueue("simulated-pods")
        self._pods: Store[Pod] = Store(lambda pod: pod.metadata.name, self._changed)

    async def run(self) -> None:
        placed = Query(NAMESPACE, fields="spec.nodeName!=")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(Informer(self._client, PODS, self._pods, placed).run())
            tasks.create_task(work_through(self._queue, self._reconcile, WRITES_AT_ONCE))

    def _changed(self, _: Pod | None, pod: Pod | None) -> None:
        if pod:
            self._queue.add(pod.metadata.name)

    async def _reconcile(self, name: str) -> None:
        with contextlib.suppress(NotFound):
            for pod in self._pods.group(name):
                if pod.metadata.deletion_timestamp:
                    await self._client.delete(PODS, name, NAMESPACE, at_once=True)
                elif not pod.status.conditions:
                    now = datetime.now(UTC).replace(microsecond=0)
                    ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
                    status = {"phase": "Running", "conditions": [ready | {"reason": "Simulated"}]}
                    await self._client.patch(PODS, name, {"status": status}, NAMESPACE, "status")
