"""The memory and CPU of an idle agent and its NVML child, over the stub driver.

From the checkout: python -m benchmarks.idle_agent [--runs N] [--seconds N]
"""

import argparse
import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

import aiohttp

from benchmarks.bench import median_and_range
from gpu_control_plane.api.names import MODULE, NAMESPACE
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.cluster import control_plane, prepare
from gpu_control_plane.sandbox.machines import A100, machine
from gpu_control_plane.sandbox.processes import LOOPBACK, free_port
from tests.released.kubelet import Kubelet
from tests.support.cluster import Cluster, until
from tests.support.commands import environment
from tests.support.node import NodeFiles, build_stub
from tests.support.wire import message

HOST = machine("n", *[A100] * 8)
OTHER_PCI_FUNCTIONS = 200
OTHER_PODS = 25
POD = "agent"
PROBE_SECONDS = 10


class KubeletWithPods(Kubelet):
    """It also lists the pods that hold no card, the agent's own among them."""

    def _pods(self, request: bytes, context: object) -> bytes:
        names = (POD, *(f"other-{n}" for n in range(OTHER_PODS)))
        pods = (message((1, name), (2, NAMESPACE), (3, message((1, "main")))) for name in names)
        return super()._pods(request, context) + message(*((1, pod) for pod in pods))


def mebibytes(pid: int, field: str) -> float:
    found = re.search(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    assert found
    return int(found[1]) / 1024


def cpu_seconds(pids: list[int]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def charts_arguments(daemon_set: JSON, node: NodeFiles, address: str) -> list[str]:
    """The agent's, with each volume a folder under the node's files."""
    pod = daemon_set["spec"]["template"]["spec"]
    [container] = pod["containers"]
    paths = {v["name"]: v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v}
    values = {"$(NODE_NAME)": HOST.name, "$(POD_NAME)": POD, ":8081": address}
    for mount in container["volumeMounts"]:
        if path := paths.get(mount["name"]):
            (folder := node.root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
            values[mount["mountPath"]] = str(folder)
    parts = (argument.partition("=") for argument in container["args"])
    return [flag + equals + values.get(value, value) for flag, equals, value in parts]


async def one_run(
    cluster: Cluster, daemon_set: JSON, stub: Path, seconds: int, *, pools: bool
) -> dict[str, float]:
    node = NodeFiles(Path(tempfile.mkdtemp(dir=cluster.folder)), stub).build(HOST)
    for bus in range(OTHER_PCI_FUNCTIONS):
        node.function(f"0001:{bus:02x}:00.0", "8086", "09a2", "0880")
    resource = "gpu.deckhouse.io/a" if pools else "nvidia.com/gpu"
    holders = [(f"pod-{i}", resource, card.uuid) for i, card in enumerate(HOST.cards[1:])]

    address = f"{LOOPBACK}:{free_port()}"
    kubeconfig = cluster.file(cluster.kubeconfig_of("agent", HOST.name))
    arguments = charts_arguments(daemon_set, node, address)
    argv = [sys.executable, "-m", "gpu_control_plane", *arguments, f"--kubeconfig={kubeconfig}"]
    env = environment(STUB_DRIVER=str(node.stub_folder))
    with KubeletWithPods(node.root, holders) as kubelet:
        agent = cluster.plane.processes.start("agent", argv, env)
        await until(lambda: is_ready(address))
        await until(node.cuda_runs)
        if pools:
            await until(lambda: [d[2] for d in kubelet.offered()], ["Healthy"] * len(HOST.cards))
            await cluster.until_device("n-gpu-1", lambda d: any(p.used for p in d.status.pools))
        await until(lambda: len(node.processes_with_the_driver()), 1)  # The CUDA check has ended.
        [child] = map(int, node.processes_with_the_driver())

        before, probes = cpu_seconds([agent, child]), seconds // PROBE_SECONDS
        for _ in range(probes):
            await asyncio.sleep(PROBE_SECONDS)
            assert await is_ready(address)
        used = cpu_seconds([agent, child]) - before
        figures = {"CPU, % of a core": 100 * used / (probes * PROBE_SECONDS)}
        for name, field in (("Resident", "Rss"), ("Proportional", "Pss")):
            sizes = {"agent": mebibytes(agent, field), "child": mebibytes(child, field)}
            sizes["together"] = sum(sizes.values())
            figures |= {f"{name} MiB, {part}": size for part, size in sizes.items()}
        cluster.plane.processes.stop("agent")
    return figures


async def is_ready(address: str) -> bool:
    async with aiohttp.request("GET", f"http://{address}/readyz") as response:
        return response.ok


async def measure(folder: Path, runs: int, seconds: int) -> None:
    stub = build_stub(folder / "stub.so")
    async with control_plane(await find_binaries()) as plane, plane.client() as client:
        await prepare(plane, client, Settings(), webhook_url="")
        cluster = Cluster(plane, client, folder)
        daemon_set = await client.get(DAEMON_SETS.untyped(), f"{MODULE}-agent", NAMESPACE)
        await cluster.reset()  # Its pod would never be ready, so the report would not be trusted.
        await client.create(NODES, manifests.node(HOST))
        await cluster.publish(manifests.worker_feature(HOST))
        settings = {"inventory": {}, "deviceApproval": {"mode": "Automatic"}}
        controller = await cluster.controller(settings=settings)
        try:
            for title, pools in (("By default", False), ("Serving a pool", True)):
                if pools:
                    await client.create(POOLS, manifests.pool("a"))
                    cluster.kubectl("label", "node", HOST.name, "gpu.deckhouse.io/allocator=pools")
                results = [
                    await one_run(cluster, daemon_set, stub, seconds, pools=pools)
                    for _ in range(runs)
                ]
                print(f"{title}: the median of {runs} runs, and their range")
                for name in results[0]:
                    values = [result[name] for result in results]
                    print(f"  {name}: {median_and_range(values, digits=1)}", flush=True)
        finally:
            await controller.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=120, help="of each run, at least 10")
    # Short, because the path of a plugin's socket must fit into 108 bytes.
    with tempfile.TemporaryDirectory(prefix="n") as name:
        asyncio.run(measure(Path(name), **vars(parser.parse_args())))
