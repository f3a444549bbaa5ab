"""The measures of a fleet that has its inventory, and whose cards are all held."""

import asyncio
import contextlib
import os
import signal
import statistics
import time
from collections import Counter
from dataclasses import replace
from itertools import starmap

from benchmarks import fleet
from benchmarks.bench import Bench, Process
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import CONTROLLER, NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.resources import LEASES
from gpu_control_plane.runtime.workers import for_each
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.fleet import publish
from gpu_control_plane.sandbox.machines import Machine

AUTOMATIC: JSON = {"deviceApproval": {"mode": "Automatic"}}

_IDLE_SECONDS = 60
_HEARTBEAT_SECONDS = 300  # how often kubelet writes a status that has not changed
_CHANGES, _CHANGES_A_SECOND = 600, 20


def _with_fault(host: Machine, fault: str = "Xid79") -> Machine:
    return replace(host, cards=(*host.cards[:-1], replace(host.cards[-1], fault=fault)))


async def _until_fault(bench: Bench, host: Machine) -> None:
    async def faulted() -> object:
        with contextlib.suppress(NotFound):
            return (await bench.client.get(DEVICES, f"{host.name}-gpu-7")).status.fault
        return None

    await bench.until("the fault", faulted)


async def fault_shows(bench: Bench, host: Machine) -> float:
    started = time.monotonic()
    await publish(bench.client, manifests.report(_with_fault(host), NAMESPACE))
    await _until_fault(bench, host)
    return time.monotonic() - started


async def occupy(bench: Bench) -> Process:
    """Every card joins the pool of its node's team, and a pod of its own holds it."""
    bench.hosts = list(map(fleet.busy, bench.hosts))
    await fleet.serve_pools(bench.client, bench.hosts)
    controller = await bench.start("controller", AUTOMATIC)

    async def all_held() -> bool:
        await asyncio.sleep(2)
        capacities = filter(None, (pool.status.capacity for pool in await bench.client.list(POOLS)))
        return sum(capacity.used for capacity in capacities) == 8 * len(bench.hosts)

    await bench.until("the pools", all_held)
    await bench.until_quiet()
    return controller


async def idle(bench: Bench, controller: Process) -> None:
    await bench.until_idle(controller)
    await asyncio.sleep(30)  # The first resync also plans what the last writes changed.

    async def heartbeat(number: int, host: Machine) -> None:
        await asyncio.sleep(number * _HEARTBEAT_SECONDS / len(bench.hosts))
        patch = [{"op": "add", "path": "/status/conditions/0/message", "value": str(time.time())}]
        await bench.client.patch(NODES, host.name, patch, sub="status")

    due = bench.hosts[: len(bench.hosts) * _IDLE_SECONDS // _HEARTBEAT_SECONDS]
    writes, cpu = await bench.writes(), controller.cpu_seconds()
    await asyncio.gather(asyncio.sleep(_IDLE_SECONDS), *starmap(heartbeat, enumerate(due)))
    share = (controller.cpu_seconds() - cpu) / _IDLE_SECONDS
    bench.sample("Idle CPU, of one core", 100 * share, "%", 1)
    bench.sample("Writes while idle", (await bench.until_quiet() - writes).total())

    scrapes = []
    for _ in range(7):
        started = time.monotonic()
        size = len(await controller.get("/metrics") or b"")
        scrapes.append(time.monotonic() - started)
    bench.record("A scrape's size", f"{size / 2**20:.1f} MiB")
    bench.sample("A scrape", 1000 * statistics.median(scrapes), " ms")
    bench.sample("Peak RSS with every card held", controller.mebibytes("VmHWM"), " MiB")


async def restart(bench: Bench, controller: Process) -> Process:
    """A card breaks while no controller runs, on the last node in line."""
    bench.plane.processes.check()  # It would have exited, had it lost its lease.
    await bench.stop(controller)
    first, second = bench.hosts[-2:]
    writes = await bench.writes()
    await publish(bench.client, manifests.report(_with_fault(second), NAMESPACE))
    started = time.monotonic()
    controller = await bench.start("controller", AUTOMATIC)
    await _until_fault(bench, second)
    bench.sample("A restart, until a new fault shows", time.monotonic() - started, " s", 1)
    await bench.until("every list", lambda: controller.get("/readyz"))
    bench.sample("A restart, until every list is in", time.monotonic() - started, " s", 1)
    bench.sample(
        "A fault shows while every node is planned", await fault_shows(bench, first), " s", 2
    )

    await bench.until_idle(controller)
    # A fault writes its device, its node's state, its pool, and its history, which may be new.
    own = Counter(gpudevices=2, gpunodestates=2, gpupools=2, gpudevicehistories=4)
    bench.sample("Writes over a restart", (await bench.until_quiet() - writes - own).total())
    started = time.monotonic()
    await controller.get("/metrics")
    bench.sample("The first scrape after a start", 1000 * (time.monotonic() - started), " ms")
    bench.sample("Peak RSS after a restart", controller.mebibytes("VmHWM"), " MiB")
    await _mend(bench, [first, second])
    return controller


async def _mend(bench: Bench, hosts: list[Machine]) -> None:
    await for_each(hosts, lambda host: publish(bench.client, manifests.report(host, NAMESPACE)))
    await bench.until_quiet()


async def latency(bench: Bench) -> None:
    """From the API server's answer to a change, until a watch shows the node's new status.

    Most changes are a fault in a report. Every twentieth is a card fewer in a large NodeFeature.
    """
    hosts = bench.hosts[:_CHANGES]
    shown: dict[str, asyncio.Future[float]] = {}

    def note(state: GPUNodeState) -> None:
        if future := shown.pop(state.metadata.name, None):
            future.set_result(time.monotonic())

    async def change(number: int) -> float:
        await asyncio.sleep(number / _CHANGES_A_SECOND)
        round_, position = divmod(number, len(hosts))
        host = hosts[position]
        if position % 20:
            feature = manifests.report(host if round_ % 2 else _with_fault(host), NAMESPACE)
        else:
            feature = fleet.worker_feature(host if round_ % 2 else host.without(0))
        future = shown[host.name] = asyncio.Future()
        name, namespace = feature["metadata"]["name"], feature["metadata"]["namespace"]
        patch = [{"op": "add", "path": "/spec", "value": feature["spec"]}]
        await bench.client.patch(replace(NODE_FEATURES, decode=len), name, patch, namespace)
        answered = time.monotonic()
        return await asyncio.wait_for(future, 60) - answered

    async with bench.watching(NODE_STATES, note):
        quantiles = statistics.quantiles(await asyncio.gather(*map(change, range(_CHANGES))), n=100)
    bench.sample("NodeFeature to status, median", 1000 * quantiles[49], " ms")
    bench.sample("NodeFeature to status, p99", 1000 * quantiles[98], " ms")
    await for_each(hosts[::20], lambda host: publish(bench.client, fleet.worker_feature(host)))
    await _mend(bench, hosts)


async def pools(bench: Bench) -> None:
    """One of them comes to select no card."""
    before = await bench.until_quiet()
    await bench.client.patch(
        POOLS, "team-7", {"spec": {"deviceSelector": {"matchLabels": {"a": "b"}}}}
    )
    writes = await bench.until_quiet() - before
    nodes = sum(fleet.team(host) == "7" for host in bench.hosts)
    bench.record(
        "One pool of 200 edited: writes",
        f"{writes['gpudevices']} for {8 * nodes} cards, "
        f"{writes['gpunodestates']} for {nodes} nodes, "
        f"{writes['gpupools'] - 1} for pools",
    )


async def failover(bench: Bench, leader: Process) -> Process:
    async def holder() -> str:
        return (await bench.client.get(LEASES, CONTROLLER, NAMESPACE)).spec.holder_identity

    for how, name in ((signal.SIGTERM, "clean"), (signal.SIGKILL, "after a kill")):
        standby, old = await bench.start("controller", AUTOMATIC), await holder()
        await bench.until("the standby", lambda standby=standby: standby.get("/readyz"))
        started = time.monotonic()
        os.kill(leader.pid, how)
        while await holder() in (old, ""):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        bench.sample(f"Failover, {name}", time.monotonic() - started, " s", 1)
        bench.plane.processes.stop(leader.name)
        leader = standby
    return leader
