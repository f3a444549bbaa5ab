"""A cold start, beside the floor and beside the first release on the same cluster."""

import compileall
import re
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.bench import Bench, Process
from benchmarks.floor import Floor, undo
from benchmarks.measures import fault_shows
from gpu_control_plane.api.conditions import NodeCondition
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.fleet import publish

_FIRST_RELEASE = "d4dd4a4"
_CHECKOUT = Path(__file__).parent.parent
_DIFFERS_BY_RUN = re.compile(r'"(\w*[tT]ime\w*|resourceVersion|uid)":"[^"]*"')


async def cold_starts(bench: Bench, runs: int, *, compare: bool) -> None:
    """The last leaves the inventory in place."""
    compileall.compile_dir(_CHECKOUT / "src", quiet=1)
    if not compare:
        await _ours(bench)
        return
    with tempfile.TemporaryDirectory() as folder:
        released, floor = _first_release(Path(folder)), await Floor.prepare(bench)
        for _ in range(runs):
            await undo(bench.client)
            controller, seconds, _ = await _cold_start(bench, released)
            bench.sample("Cold start of the first release", seconds, " s", 1)
            bench.sample("CPU of the first release", before := controller.cpu_seconds(), " s", 1)
            await bench.stop(controller)

            await undo(bench.client)
            own, servers = time.process_time(), bench.server_cpu_seconds()
            bench.sample("Floor", least := await floor.run(), " s", 1)
            bench.sample("CPU of the floor's client", time.process_time() - own, " s", 1)
            bench.sample(
                "CPU of the servers for the floor", bench.server_cpu_seconds() - servers, " s"
            )
            written = await _stored(bench)

            await undo(bench.client)
            servers, with_reads = bench.server_cpu_seconds(), await floor.run_with_reads()
            bench.sample("Floor with lists and watches", with_reads, " s", 1)
            bench.sample("CPU of the servers for that", bench.server_cpu_seconds() - servers, " s")
            bench.sample("That over the floor", with_reads / least, digits=2)

            await undo(bench.client)
            seconds, cpu = await _ours(bench)
            assert await _stored(bench) == written, "the floor must write what the controller does"
            bench.sample("Cold start over the floor", seconds / least, digits=2)
            bench.sample("CPU over the first release's", cpu / before, digits=2)


def _first_release(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", _FIRST_RELEASE, "src"], cwd=_CHECKOUT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder / "src"


async def _ours(bench: Bench) -> tuple[float, float]:
    before, nodes = await bench.writes(), len(bench.hosts)
    servers = bench.server_cpu_seconds()
    controller, seconds, fault = await _cold_start(bench)
    bench.sample("CPU of the servers for a cold start", bench.server_cpu_seconds() - servers, " s")
    cpu, writes = controller.cpu_seconds(), await bench.until_quiet() - before
    bench.sample("Cold start", seconds, " s", 1)
    bench.sample("CPU of a cold start", cpu, " s", 1)
    of_ours = writes["gpudevices"] + writes["gpunodestates"]
    bench.sample("Writes per object", of_ours / (9 * nodes), digits=2)
    bench.sample("Writes per Node", writes["nodes"] / nodes, digits=2)
    bench.sample("A fault shows during a cold start", fault, " s", 2)
    bench.sample("Peak RSS in a cold start", controller.mebibytes("VmHWM"), " MiB")
    await bench.stop(controller)
    return seconds, cpu


async def _cold_start(bench: Bench, source: Path | None = None) -> tuple[Process, float, float]:
    """Return the controller once it is idle, the seconds to the inventory, and those of a fault."""
    done, nodes = set[str](), len(bench.hosts)

    def note(state: GPUNodeState) -> None:
        if is_true(state.status.conditions, NodeCondition.READY_FOR_POOLING):
            done.add(state.metadata.name)

    async with bench.watching(NODE_STATES, note):
        started = time.monotonic()
        controller = await bench.start("controller", source=source)
        await bench.until("a fifth", lambda: len(done) >= nodes / 5)
        # The last node in the controller's order has no objects yet.
        fault = await fault_shows(bench, bench.hosts[-1])
        await bench.until("the inventory", lambda: len(done) == nodes)
        seconds = time.monotonic() - started
    await publish(bench.client, manifests.report(bench.hosts[-1], NAMESPACE))
    await bench.until_idle(controller)
    return controller, seconds, fault


async def _stored(bench: Bench) -> list[str]:
    """The first node's objects, with their managedFields."""
    node = bench.hosts[0].name
    devices = (DEVICES.path(name=f"{node}-gpu-{slot}") for slot in range(8))
    paths = (NODES.path(name=node), NODE_STATES.path(name=node), *devices)
    return [_DIFFERS_BY_RUN.sub("", await bench.client.get_text(path)) for path in paths]
