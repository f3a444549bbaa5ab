"""`gpuctl demo`. Everything that it shows is read back from the API server."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from gpu_control_plane.api.conditions import NodeCondition
from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import (
    ALLOCATOR_LABEL,
    POOL_RESOURCE_PREFIX,
    DeviceLabel,
    EventReason,
    device_name,
)
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.pool import POOLS, Capacity, GPUPool, PoolStatus
from gpu_control_plane.api.settings import DeviceApproval, RepairSettings, Settings
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.objects import Query
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import Sandbox, sandbox
from gpu_control_plane.sandbox.machines import Machine, mixed_fleet
from gpu_control_plane.sandbox.resets import MENDED_BY_RESET, new_fault

_LOST_SLOT = 2
_NODES_SHOWN = 7


class Screen(Protocol):
    def heading(self, text: str) -> None: ...
    def text(self, text: str, details: str = "") -> None: ...
    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None: ...
    def nodes(self, states: list[GPUNodeState], node: str = "") -> None: ...
    def devices(self, devices: list[GPUDevice], node: str = "") -> None: ...
    def pools(self, pools: list[GPUPool]) -> None: ...
    def problems(self, states: list[GPUNodeState]) -> None: ...


async def tour(nodes: int, screen: Screen, say: Callable[[str], None]) -> None:
    machines = mixed_fleet(nodes)
    settings = Settings(
        device_approval=DeviceApproval(mode="Automatic"), repair=RepairSettings(on_request=True)
    )
    async with sandbox(machines, settings, say) as cluster:
        await _show_fleet(cluster, screen, machines)
        await _place_pods(cluster, screen, settings)
        await _lose_a_card(cluster, screen, machines[0].name)
        await _bring_it_back(cluster, screen, machines[0])
        await _run_from_a_pool(cluster, screen, machines[0])
        await _repair_a_card(cluster, screen, machines[0].name)
    say("\nThe cluster is gone again. `gpuctl sandbox` starts one that stays up.")


async def _show_fleet(cluster: Sandbox, screen: Screen, machines: list[Machine]) -> None:
    screen.heading(f"A simulated fleet of {len(machines)} nodes on a real Kubernetes control plane")
    shown = [machine.name for machine in machines[:_NODES_SHOWN]]
    if len(machines) > len(shown):
        screen.text(f"These are the GPU nodes among the first {len(shown)}.")
    states = [s for s in await cluster.client.list(NODE_STATES) if s.metadata.name in shown]
    screen.nodes(states)
    screen.devices(await _devices(cluster, *shown))
    screen.problems(states)


async def _place_pods(cluster: Sandbox, screen: Screen, settings: Settings) -> None:
    taint = settings.isolation.taint.as_taint()
    screen.heading("Two pods are created. Neither is given a toleration or a node")
    asks = {"web": {"cpu": "1"}, "train": {"nvidia.com/gpu": "2"}}
    for name, limits in asks.items():
        await cluster.client.create(PODS, manifests.pod(name, limits), "default")

    async def placed() -> bool:
        return all(pod.spec.node_name for pod in await cluster.client.list(PODS, Query("default")))

    await cluster.plane.processes.wait_for("the scheduler", placed)
    rows = []
    for name, limits in asks.items():
        spec = (await cluster.client.get(PODS.untyped(), name, "default"))["spec"]
        node = await cluster.client.get(NODES, spec["nodeName"])
        gained = any(toleration.get("key") == taint.key for toleration in spec["tolerations"])
        rows.append(
            [
                name,
                ",".join(f"{resource}={amount}" for resource, amount in limits.items()),
                "added by the webhook" if gained else None,
                node.metadata.name,
                ",".join(map(str, node.spec.taints)),
            ]
        )
    screen.table(["POD", "ASKS FOR", "TOLERATION", "NODE", "NODE'S TAINT"], rows)
    await cluster.client.delete(PODS, "train", "default")

    async def released() -> bool:
        return not any(machine.allocations for machine in cluster.fleet.machines.values())

    await cluster.plane.processes.wait_for("the pod's end", released)


async def _lose_a_card(cluster: Sandbox, screen: Screen, node: str) -> None:
    machine = cluster.fleet.machines[node]
    name = device_name(machine.name, _LOST_SLOT)
    screen.heading(f"An administrator cordons {name}. Then it falls off the PCI bus")
    await cluster.client.patch(DEVICES, name, {"spec": {"cordoned": True}})
    await cluster.fleet.change(machine.without(_LOST_SLOT))
    state = await _settled(cluster, machine.name, len(machine.cards) - 1)
    screen.nodes([state], machine.name)
    screen.devices(await _devices(cluster, machine.name), machine.name)
    screen.problems([state])

    removals = Query("default", fields=f"reason={EventReason.REMOVED}")
    await cluster.plane.processes.wait_for(
        "the Event", lambda: cluster.client.list(EVENTS, removals)
    )
    for event in await cluster.client.list(EVENTS, removals):
        screen.text(f"Event {event['reason']}:", event["message"])


async def _bring_it_back(cluster: Sandbox, screen: Screen, machine: Machine) -> None:
    screen.heading("The card returns, with its name and its cordon")
    await cluster.fleet.change(machine)
    await _settled(cluster, machine.name, len(machine.cards))
    screen.devices(await _devices(cluster, machine.name), machine.name)


async def _run_from_a_pool(cluster: Sandbox, screen: Screen, machine: Machine) -> None:
    client, wait_for = cluster.client, cluster.plane.processes.wait_for

    async def show_pool(what: str, holds: Callable[[PoolStatus], object]) -> None:
        async def reached() -> object:
            return holds((await client.get(POOLS, "training")).status)

        await wait_for(what, reached)
        screen.pools(await client.list(POOLS))

    screen.heading("A pool of the Hopper cards is created. It says what it lacks")
    await client.create(POOLS, manifests.pool("training", {DeviceLabel.ARCHITECTURE: "Hopper"}))
    await show_pool("the pool's status", lambda status: status.conditions)

    screen.heading(f"{machine.name} gets that label, and a pod asks the pool for two cards")
    await client.patch(NODES, machine.name, {"metadata": {"labels": {ALLOCATOR_LABEL: "pools"}}})
    pod = manifests.pod("fine-tune", {f"{POOL_RESOURCE_PREFIX}training": "2"})
    await client.create(PODS, pod, "default")
    cards = len(machine.cards) - 1  # One is still cordoned.
    await show_pool("the pool's pod", lambda s: s.capacity == Capacity(cards, 2, cards - 2))
    screen.devices(await _devices(cluster, machine.name), machine.name)


async def _repair_a_card(cluster: Sandbox, screen: Screen, node: str) -> None:
    client, wait_for = cluster.client, cluster.plane.processes.wait_for
    served = manifests.replica_set("serve", {f"{POOL_RESOURCE_PREFIX}training": "1"})
    await client.create(manifests.REPLICA_SETS, served, "default")

    async def card_that(holds: Callable[[GPUDevice], object]) -> GPUDevice:
        found: list[GPUDevice] = []

        async def there() -> object:
            found[:] = filter(holds, await _devices(cluster, node))
            return found

        await wait_for("the repair", there)
        return found[0]

    def serves(device: GPUDevice) -> bool:
        return any(holder.pod.startswith("serve-") for holder in device.status.holders)

    held = await card_that(serves)
    name, machine = held.metadata.name, cluster.fleet.machines[node]
    screen.heading(f"{name} fails under a ReplicaSet's pod, and an administrator asks for a repair")
    await asyncio.sleep(1)  # Times are in seconds, and a pod as new as the fault is evicted later.
    fault = new_fault(MENDED_BY_RESET)
    cards = (
        replace(card, repairable=fault) if card.uuid == held.status.hardware.uuid else card
        for card in machine.cards
    )
    await cluster.fleet.change(replace(machine, cards=tuple(cards)))
    await card_that(lambda device: device.status.fault)
    await client.patch(DEVICES, name, {"spec": {"repairFault": fault.id}})

    steps = Query("default", fields=f"reason={EventReason.REPAIR}")

    async def has_ended() -> bool:
        return any("has ended" in event["message"] for event in await client.list(EVENTS, steps))

    await wait_for("the repair's end", has_ended)
    events = await client.list(EVENTS, steps)
    for event in sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"])):
        screen.text(event["message"])
    await card_that(serves)
    screen.devices(await _devices(cluster, node), node)


async def _settled(cluster: Sandbox, node: str, cards: int) -> GPUNodeState:
    """Wait until the inventory has this many cards, and every source agrees."""

    async def holds() -> bool:
        status = (await cluster.client.get(NODE_STATES, node)).status
        complete = is_true(status.conditions, NodeCondition.INVENTORY_COMPLETE)
        return complete and len(status.known_devices) == len(await _devices(cluster, node)) == cards

    await cluster.plane.processes.wait_for(f"{cards} cards on {node}", holds)
    return await cluster.client.get(NODE_STATES, node)


async def _devices(cluster: Sandbox, *nodes: str) -> list[GPUDevice]:
    query = Query(labels=f"{DeviceLabel.NODE} in ({','.join(nodes)})")
    return await cluster.client.list(DEVICES, query)
