"""Publishes simulated machines to a cluster."""

import asyncio
from collections.abc import Iterable

from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import Conflict
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.writes import merge_patch
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import Machine

_AT_ONCE = 16


class Fleet:
    def __init__(self, client: Client, namespace: str) -> None:
        self.machines: dict[str, Machine] = {}
        self._client = client
        self._namespace = namespace

    async def add_all(self, machines: Iterable[Machine]) -> None:
        waiting = iter(machines)

        async def work() -> None:
            for machine in waiting:
                await self.add(machine)

        async with asyncio.TaskGroup() as workers:
            for _ in range(_AT_ONCE):
                workers.create_task(work())

    async def add(self, machine: Machine) -> None:
        """Register a machine's Node, for the first time or again."""
        self.machines[machine.name] = machine
        await self._publish_features(machine, with_report=bool(machine.cards))
        await self._client.create(NODES, manifests.node(machine))

    async def change(self, machine: Machine) -> None:
        """Have every source report a machine's new state, the agent first."""
        old = self.machines[machine.name]
        self.machines[machine.name] = machine
        await self._publish_features(machine, with_report=bool(machine.cards or old.cards))
        patch = merge_patch(manifests.node(old), manifests.node(machine))
        # A patch of a Node's status may change its labels too.
        await self._client.patch(NODES, machine.name, patch, sub="status")

    async def _publish_features(self, machine: Machine, *, with_report: bool) -> None:
        if with_report:
            await self.publish(manifests.report(machine, self._namespace))
        await self.publish(manifests.worker_feature(machine))

    async def publish(self, feature: JSON) -> None:
        name, namespace = feature["metadata"]["name"], feature["metadata"]["namespace"]
        try:
            await self._client.create(NODE_FEATURES, feature, namespace)
        except Conflict:
            old = await self._client.get(NODE_FEATURES, name, namespace)
            new = old | {"spec": feature["spec"]}
            await self._client.replace(NODE_FEATURES, name, new, namespace)
