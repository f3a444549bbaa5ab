"""`gpuctl demo`. Everything that it shows is read back from the API server."""

from collections.abc import Callable

import typer

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import (
    ALLOCATOR_LABEL,
    POOL_RESOURCE_PREFIX,
    DeviceLabel,
    EventReason,
    NodeCondition,
    device_name,
)
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.pool import POOLS, PoolStatus
from gpu_control_plane.api.settings import DeviceApproval, Settings
from gpu_control_plane.cli.tables import device_table, node_table, pool_table, problem_list
from gpu_control_plane.cli.terminal import paragraph, say, styled, table
from gpu_control_plane.kube.client import Query
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.events import EVENTS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import Sandbox, sandbox
from gpu_control_plane.sandbox.machines import Machine, mixed_fleet

_LOST_SLOT = 2
_NODES_SHOWN = 7


async def tour(nodes: int) -> None:
    machines = mixed_fleet(nodes)
    settings = Settings(device_approval=DeviceApproval(mode="Automatic"))
    async with sandbox(machines, settings, say) as cluster:
        await _show_fleet(cluster, machines)
        await _place_pods(cluster, settings)
        await _lose_a_card(cluster, machines[0].name)
        await _bring_it_back(cluster, machines[0])
        await _run_from_a_pool(cluster, machines[0])
    say("\nThe cluster is gone again. `gpuctl sandbox` starts one that stays up.")


async def _show_fleet(cluster: Sandbox, machines: list[Machine]) -> None:
    _heading(f"A simulated fleet of {len(machines)} nodes on a real Kubernetes control plane")
    shown = [machine.name for machine in machines[:_NODES_SHOWN]]
    if len(machines) > len(shown):
        typer.echo(f"These are the GPU nodes among the first {len(shown)}.")
    states = [s for s in await cluster.client.list(NODE_STATES) if s.metadata.name in shown]
    _command("gpuctl nodes", node_table(states))
    _command("gpuctl devices", device_table(await _devices(cluster, *shown)))
    if problems := problem_list(states):
        typer.echo(f"\n{problems}")


async def _place_pods(cluster: Sandbox, settings: Settings) -> None:
    taint = settings.isolation.taint.as_taint()
    _heading("Two pods are created. Neither is given a toleration or a node")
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
    typer.echo("\n" + table(["POD", "ASKS FOR", "TOLERATION", "NODE", "NODE'S TAINT"], rows))
    await cluster.client.delete(PODS, "train", "default")

    async def released() -> bool:
        return not any(machine.allocations for machine in cluster.fleet.machines.values())

    await cluster.plane.processes.wait_for("the pod's end", released)


async def _lose_a_card(cluster: Sandbox, node: str) -> None:
    machine = cluster.fleet.machines[node]
    name = device_name(machine.name, _LOST_SLOT)
    _heading(f"An administrator cordons {name}. Then it falls off the PCI bus")
    await cluster.client.patch(DEVICES, name, {"spec": {"cordoned": True}})
    await cluster.fleet.change(machine.without(_LOST_SLOT))
    state = await _settled(cluster, machine.name, len(machine.cards) - 1)
    _command("gpuctl nodes", node_table([state]))
    _command("gpuctl devices", device_table(await _devices(cluster, machine.name)))
    typer.echo(f"\n{problem_list([state])}")

    removals = Query("default", fields=f"reason={EventReason.REMOVED}")
    await cluster.plane.processes.wait_for(
        "the Event", lambda: cluster.client.list(EVENTS, removals)
    )
    for event in await cluster.client.list(EVENTS, removals):
        typer.echo(f"Event {event['reason']}:\n{paragraph(event['message'], indent='  ')}")


async def _bring_it_back(cluster: Sandbox, machine: Machine) -> None:
    _heading("The card returns, with its name and its cordon")
    await cluster.fleet.change(machine)
    await _settled(cluster, machine.name, len(machine.cards))
    _command("gpuctl devices", device_table(await _devices(cluster, machine.name)))


async def _run_from_a_pool(cluster: Sandbox, machine: Machine) -> None:
    client, wait_for = cluster.client, cluster.plane.processes.wait_for

    async def show_pool(what: str, holds: Callable[[PoolStatus], object]) -> None:
        async def reached() -> object:
            return holds((await client.get(POOLS, "training")).status)

        await wait_for(what, reached)
        _command("gpuctl pools", pool_table(await client.list(POOLS)))

    _heading("A pool of the Hopper cards is created. It says what it lacks")
    await client.create(POOLS, manifests.pool("training", {DeviceLabel.ARCHITECTURE: "Hopper"}))
    await show_pool("the pool's status", lambda status: status.conditions)

    _heading(f"{machine.name} gets that label, and a pod asks the pool for two cards")
    await client.patch(NODES, machine.name, {"metadata": {"labels": {ALLOCATOR_LABEL: "pools"}}})
    pod = manifests.pod("fine-tune", {f"{POOL_RESOURCE_PREFIX}training": "2"})
    await client.create(PODS, pod, "default")
    await show_pool("the pool's pod", lambda status: status.capacity and status.capacity.used == 2)
    _command("gpuctl devices", device_table(await _devices(cluster, machine.name)))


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


def _heading(text: str) -> None:
    typer.echo(styled(f"\n== {text}", "cyan", bold=True))


def _command(command: str, output: str) -> None:
    typer.echo(f"\n$ {command}\n{output}")
