"""The memory and CPU of an idle agent and its NVML child, over the stub driver.

From the checkout: python -m benchmarks.idle_agent
"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.cluster import control_plane, prepare
from gpu_control_plane.sandbox.machines import A100, machine
from tests.support.node import NodeFiles, build_stub

SECONDS = 120
OTHER_PCI_FUNCTIONS = 200


def mebibytes(pid: str, field: str) -> float:
    found = re.search(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    assert found
    return int(found[1]) / 1024


def cpu_seconds(pids: list[str]) -> float:
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def parent_of(pid: str) -> str:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]


async def measure(folder: Path) -> None:
    host = machine("n", *[A100] * 8)
    node = NodeFiles(folder, build_stub(folder / "stub.so")).build(host)
    for bus in range(OTHER_PCI_FUNCTIONS):
        node.function(f"0001:{bus:02x}:00.0", "8086", "09a2", "0880")
    node.allocations = [
        (f"pod-{i}", "nvidia.com/gpu", c.uuid) for i, c in enumerate(host.cards[1:])
    ]

    async with control_plane(await find_binaries()) as plane, plane.client() as client:
        await prepare(plane, client, Settings(), webhook_url="")
        await client.create(NODES, manifests.node(host))
        flags = ("--node=n", f"--host-root={node.root}", f"--kubeconfig={plane.kubeconfig}")
        argv = [sys.executable, "-m", "gpu_control_plane", "agent", *flags]
        plane.processes.start("agent", argv, os.environ | {"STUB_DRIVER": str(node.stub_folder)})
        with node.kubelet():
            await asyncio.sleep(15)
            [child] = node.processes_with_the_driver()
            pids = [parent_of(child), child]
            before = cpu_seconds(pids)
            await asyncio.sleep(SECONDS)
            print(f"CPU: {100 * (cpu_seconds(pids) - before) / SECONDS:.2f}% of a core")
            for field in ("Rss", "Pss"):
                agent, nvml = (mebibytes(pid, field) for pid in pids)
                print(f"{field}: {agent + nvml:.1f} MiB (agent {agent:.1f}, child {nvml:.1f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(measure(Path(name)))
