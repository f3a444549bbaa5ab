"""What every measure needs: the cluster, our processes, and counters from both."""

import asyncio
import contextlib
import os
import re
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from benchmarks import fleet
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.objects import JSON, Resource
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.runtime.workers import for_each
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.accounts import Accounts
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.chart import install_chart
from gpu_control_plane.sandbox.cluster import control_plane, stand_in_for_nfd
from gpu_control_plane.sandbox.control_plane import ControlPlane
from gpu_control_plane.sandbox.fleet import publish
from gpu_control_plane.sandbox.machines import Machine
from gpu_control_plane.sandbox.processes import LOOPBACK, free_port

_WRITE = re.compile(
    r'^apiserver_request_total.*dry_run="".*resource="(gpu\w+|device\w+|nodes)".*subresource="(\w*)".*'
    r'verb="(?:POST|PUT|PATCH|DELETE|APPLY)".* (\S+)$',
    re.MULTILINE,
)
_IDLE_CPU_SECONDS = 0.045


def median_and_range(values: list[float], unit: str = "", digits: int = 0) -> str:
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle}{unit}" + f" ({low} to {high})" * (low != high)


@dataclass(frozen=True)
class Process:
    name: str
    pid: int
    url: str

    async def get(self, path: str) -> bytes | None:
        with contextlib.suppress(aiohttp.ClientError):
            async with (
                aiohttp.ClientSession() as session,
                session.get(self.url + path, ssl=False) as answer,
            ):
                return await answer.read() if answer.ok else None
        return None

    async def metric(self, name: str) -> float:
        """One of the process's own, which come before the inventory."""
        text = b""
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", self.url + "/metrics", ssl=False) as answer:
                async for line in answer.content:
                    if line.startswith(b"# HELP gpu_inventory"):
                        break
                    text += line
        return sum(map(float, re.findall(rf"^{re.escape(name)}.* (\S+)$", text.decode(), re.M)))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mebibytes(self, field: str) -> float:
        return (
            int(Path(f"/proc/{self.pid}/status").read_text().partition(f"{field}:")[2].split()[0])
            / 1024
        )


@dataclass
class Bench:
    plane: ControlPlane
    client: Client
    hosts: list[Machine]
    figures: dict[str, str] = field(default_factory=dict)
    _samples: dict[str, list[float]] = field(default_factory=dict)

    def record(self, measure: str, figure: str) -> None:
        self.figures[measure] = figure
        print(f"{len(self.hosts)} nodes: {measure}: {figure}", file=sys.stderr, flush=True)

    def sample(self, measure: str, value: float, unit: str = "", digits: int = 0) -> None:
        values = self._samples.setdefault(measure, [])
        values.append(value)
        self.record(measure, median_and_range(values, unit, digits))

    async def start(
        self,
        command: str,
        settings: JSON | None = None,
        address: str = "",
        source: Path | None = None,
    ) -> Process:
        """Under the chart's service account. `source` holds another release's package."""
        address = address or f"{LOOPBACK}:{free_port()}"
        name, folder = f"{command}-{free_port()}", self.plane.kubeconfig.parent
        (folder / f"{name}.json").write_bytes(msgspec.json.encode(settings or {}))
        (folder / name).write_bytes(await Accounts(self.plane, self.client).kubeconfig(command))
        flag, scheme = ("listen", "https") if command == "webhook" else ("metrics-address", "http")
        flags = (f"--config={name}.json", f"--kubeconfig={name}", f"--{flag}={address}")
        argv = [sys.executable, "-m", "gpu_control_plane", command, *flags]
        env = os.environ | ({"PYTHONPATH": str(source)} if source else {})
        return Process(name, self.plane.processes.start(name, argv, env), f"{scheme}://{address}")

    def server_cpu_seconds(self) -> float:
        """Those of the API server and etcd."""
        names, pid_of = ("etcd", "kube-apiserver"), self.plane.processes.pid
        return sum(Process(name, pid_of(name), "").cpu_seconds() for name in names)

    async def stop(self, process: Process) -> None:
        os.kill(process.pid, signal.SIGTERM)
        await asyncio.to_thread(os.waitid, os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        self.plane.processes.stop(process.name)

    async def until_idle(self, controller: Process) -> None:
        """Until it has all its lists, has written its Events, and its queues are empty."""

        async def is_idle() -> bool:
            # A scrape costs it CPU time, so that is the last check.
            before = controller.cpu_seconds()
            await asyncio.sleep(2)
            is_quiet = controller.cpu_seconds() - before < _IDLE_CPU_SECONDS
            is_ready = is_quiet and bool(await controller.get("/readyz"))
            return is_ready and not await controller.metric("workqueue_depth")

        await self.until("an idle controller", is_idle)

    async def until(self, what: str, holds: Callable[[], Any], seconds: float = 3600) -> float:
        """Return how long it took. A controller that loses its lease exits, and ends this."""
        started = time.monotonic()

        async def probe() -> object:
            result = holds()
            return await result if asyncio.iscoroutine(result) else result

        await self.plane.processes.wait_for(what, probe, seconds)
        return time.monotonic() - started

    async def writes(self) -> Counter[str]:
        """As the API server counts them, no-ops too. Only kubelet writes a Node's status."""
        counts = Counter[str]()
        for resource, subresource, number in _WRITE.findall(await self.client.get_text("/metrics")):
            if (resource, subresource) != ("nodes", "status"):
                counts[resource] += int(float(number))
        return counts

    async def until_quiet(self, seconds: float = 3) -> Counter[str]:
        before = None
        while (now := await self.writes()) != before:
            before = now
            await asyncio.sleep(seconds)
        return now

    @contextlib.asynccontextmanager
    async def watching(
        self, resource: Resource[Any], on_change: Callable[[Any], None]
    ) -> AsyncIterator[None]:
        informer = Informer(self.client, resource)
        informer.add_handler(lambda _, new: new and on_change(new))
        task = asyncio.create_task(informer.run())
        try:
            await informer.synced.wait()
            yield
        finally:
            task.cancel()


@contextlib.asynccontextmanager
async def small_cluster(nodes: int) -> AsyncIterator[Bench]:
    """With no pods and with small NodeFeatures, for measures that depend on neither."""
    async with control_plane(await find_binaries()) as plane, plane.client() as client:
        await stand_in_for_nfd(plane, client)
        await install_chart(plane, Settings(), "https://webhook.invalid")

        async def register(host: Machine) -> None:
            await client.create(NODES, fleet.node(host))
            await publish(client, manifests.worker_feature(host))
            await publish(client, manifests.report(host, NAMESPACE))

        hosts = [replace(host, runs_nvidias_plugin=False) for host in fleet.machines(nodes)]
        await for_each(hosts, register)
        yield Bench(plane, client, hosts)
