"""`gpuctl status`."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.pool import POOLS, GPUPool
from gpu_control_plane.diagnosis.live import LiveState
from gpu_control_plane.diagnosis.overview import Overview, overview
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import KubeError
from gpu_control_plane.kube.objects import Query, Resource, in_natural_order
from gpu_control_plane.operations.live import read_live_state
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.runtime.manager import Manager

_RESOURCES: tuple[Resource[Any], ...] = (NODE_STATES, DEVICES, POOLS)
_FRAME_SECONDS = 1
_FRAMES_A_POLL = 10
# A poll lists the Nodes, so a large fleet is polled less often.
_NODES_A_FRAME = 50


class Inventory(NamedTuple):
    states: list[GPUNodeState]
    devices: list[GPUDevice]
    pools: list[GPUPool]


async def read_inventory(client: Client) -> Inventory:
    return _in_order([await client.list(resource) for resource in _RESOURCES])


async def read_status(client: Client, namespace: str) -> Overview:
    inventory = await read_inventory(client)
    return overview(*inventory, await _live_state(client, namespace, inventory))


async def watch_status(
    client: Client, namespace: str, show: Callable[[Overview, str | None], None]
) -> None:
    """Every second, `show` gets the fleet, and the reason why that may be out of date."""
    for resource in _RESOURCES:  # A watch would retry what should be an error.
        await anext(client.pages(resource, Query(page_size=1)))
    manager, changed = Manager(client, "gpuctl", namespace), asyncio.Event()
    informers = [manager.informer(resource) for resource in _RESOURCES]
    for informer in informers:
        informer.add_handler(lambda *_: changed.set())

    async def follow() -> None:
        next_poll = 0
        for number in itertools.count():
            if number == next_poll:
                live_state = await _live_state(client, namespace, _in_order(informers))
                next_poll += max(_FRAMES_A_POLL, len(list(informers[0])) // _NODES_A_FRAME)
                changed.set()
            if changed.is_set():
                changed.clear()
                fleet = overview(*_in_order(informers), live_state)
            show(fleet, next(filter(None, manager.problems()), None))
            await asyncio.sleep(_FRAME_SECONDS)

    manager.add(follow, leader_only=True)
    await manager.run()


async def _live_state(client: Client, namespace: str, inventory: Inventory) -> LiveState:
    states, devices, _ = inventory
    try:
        return await read_live_state(ClusterReader(client, namespace), states, devices)
    except KubeError as error:  # The screen is of use without it.
        return LiveState(unseen=[str(error)])


def _in_order(lists: Iterable[Iterable[Any]]) -> Inventory:
    return Inventory(*map(in_natural_order, lists))
