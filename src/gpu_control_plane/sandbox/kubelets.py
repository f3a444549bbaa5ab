"""Stands in for the kubelets and device plugins of simulated nodes. No container runs."""

import asyncio
import contextlib
import dataclasses
from datetime import UTC, datetime
from typing import Any

import msgspec

from gpu_control_plane.agent.pausing import is_paused
from gpu_control_plane.api.device import DEVICES, GPUDevice, Holder
from gpu_control_plane.api.names import serves_pools
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import NODES, Node, PodStatus
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.objects import Object, Resource, Value, decoder
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.store import Store
from gpu_control_plane.kube.workers import WRITES_AT_ONCE, work_through
from gpu_control_plane.sandbox.allocation import settle
from gpu_control_plane.sandbox.faults import FAULTS_ANNOTATION, with_faults
from gpu_control_plane.sandbox.fleet import Fleet
from gpu_control_plane.sandbox.machines import Machine


class _Resources(Value, frozen=True):
    limits: dict[str, str] = msgspec.field(default_factory=dict)


class _Container(Value, frozen=True):
    name: str
    resources: _Resources = msgspec.field(default_factory=_Resources)


class _Spec(Value, frozen=True):
    node_name: str
    containers: tuple[_Container, ...]


class _Pod(Object, frozen=True):
    spec: _Spec
    status: PodStatus = PodStatus()


_PODS = Resource("v1", "Pod", "pods", decoder(_Pod))


class Kubelets:
    def __init__(self, client: Client, fleet: Fleet) -> None:
        self._client = client
        self._fleet = fleet
        self._queue = WorkQueue("simulated-nodes")
        self._pods: Store[_Pod] = Store(_node_of, self._changed)
        self._devices: Store[GPUDevice] = Store(_node_of, self._changed)
        self._nodes: Store[Node] = Store(_node_of, self._changed)
        self._well: dict[str, Machine] = {}
        """Each machine as it was before its faults."""

    async def run(self) -> None:
        informers: list[Informer[Any]] = [
            Informer(self._client, _PODS, self._pods, Query(fields="spec.nodeName!=")),
            Informer(self._client, DEVICES, self._devices),
            Informer(self._client, NODES, self._nodes),
        ]
        async with asyncio.TaskGroup() as tasks:
            for informer in informers:
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            tasks.create_task(work_through(self._queue, self._reconcile, WRITES_AT_ONCE))

    def _changed(self, old: Object | None, new: Object | None) -> None:
        for obj in filter(None, (old, new)):
            self._queue.add(_node_of(obj))

    async def _reconcile(self, node: str) -> None:
        pods = self._pods.group(node)
        stored = next(iter(self._nodes.group(node)), None)
        if stored and (machine := self._fleet.machines.get(node)):
            requests = {
                Holder(pod.metadata.namespace, pod.metadata.name, container.name, resource): int(n)
                for pod in pods
                for container in pod.spec.containers
                for resource, n in container.resources.limits.items()
                if "/" in resource and n.isdecimal()
            }
            machine = self._as_asked(machine, stored)
            settled = settle(machine, self._devices.group(node), requests)
            if settled != self._fleet.machines[node]:
                await self._fleet.change(settled)
        for pod in pods:
            with contextlib.suppress(NotFound):
                await self._tend(pod)

    def _as_asked(self, machine: Machine, node: Node) -> Machine:
        faults = tuple(node.metadata.annotations.get(FAULTS_ANNOTATION, "").split())
        if faults != machine.faults:
            if not machine.faults:
                self._well[machine.name] = machine
            broken = with_faults(self._well[machine.name], faults)
            machine = dataclasses.replace(broken, allocations=machine.allocations)
        labels = node.metadata.labels
        return dataclasses.replace(
            machine, paused=is_paused(labels), serves_pools=serves_pools(labels)
        )

    async def _tend(self, pod: _Pod) -> None:
        name, namespace = pod.metadata.name, pod.metadata.namespace
        if pod.metadata.deletion_timestamp:
            await self._client.delete(_PODS, name, namespace, at_once=True)
        elif not any(condition.type == "Ready" for condition in pod.status.conditions):
            now = datetime.now(UTC).replace(microsecond=0)
            ready = {
                "type": "Ready",
                "status": "True",
                "lastTransitionTime": now,
                "reason": "Simulated",
            }
            status = {"status": {"phase": "Running", "conditions": [ready]}}
            self._pods.wrote(await self._client.patch(_PODS, name, status, namespace, "status"))


def _node_of(obj: Object) -> str:
    match obj:
        case _Pod():
            return obj.spec.node_name
        case GPUDevice():
            return obj.status.node_name
    return obj.metadata.name
