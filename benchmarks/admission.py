"""What we add to the creation of a GPU pod, with the chart's mutating policy and without it.

Run it as `python -m benchmarks.admission`. Each figure is a difference of medians: dry runs of one
pod, in turn in a namespace where we admit pods and in kube-system, where we do not. The chart is
installed with its defaults and the webhook runs. For the policy's figures, the same API server is
restarted with that API, and the release is upgraded.
"""

import asyncio
import statistics
import time

from benchmarks.bench import Bench, Process, median_and_range
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.errors import KubeError
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.resources import SERVICE_ACCOUNTS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.chart import install_chart, mutating_policy_flags
from gpu_control_plane.sandbox.cluster import control_plane, stand_in_for_nfd
from gpu_control_plane.sandbox.processes import LOOPBACK, free_port

_RUNS, _WARM_UP = 3, 100
_NAMESPACES = ("default", "kube-system")
# By kind: a resource that the pod asks for, and how many pairs of creates make a run.
_PODS = {
    "a GPU pod": ("nvidia.com/gpu", 1000),
    "a pool's pod": ("gpu.deckhouse.io/team", 200),
    "an ordinary pod": ("cpu", 200),
}


async def _is_tolerant(bench: Bench, pod: JSON, namespace: str) -> bool:
    created = await bench.client.create(PODS.untyped(), pod, namespace, dry_run=True)
    return any(t["key"] == "nvidia.com/gpu" for t in created["spec"]["tolerations"])


async def _added(bench: Bench, resource: str, pairs: int) -> float:
    """In milliseconds. Each namespace goes first in half of the pairs."""
    pod = manifests.pod("probe", {resource: "1"})
    times: dict[str, list[float]] = {namespace: [] for namespace in _NAMESPACES}
    for pair in range(pairs):
        for namespace in _NAMESPACES[:: 1 if pair % 2 else -1]:
            started = time.monotonic()
            is_tolerant = await _is_tolerant(bench, pod, namespace)
            times[namespace].append(time.monotonic() - started)
            assert is_tolerant == (namespace == "default" and resource != "cpu")
    return 1000 * (statistics.median(times["default"]) - statistics.median(times["kube-system"]))


async def _measure(bench: Bench, webhook: Process, setup: str) -> None:
    await bench.until("the webhook", lambda: webhook.get("/readyz"))
    await asyncio.sleep(5)  # For the API server to load the policy, and the webhook to follow.
    gpu_pod = manifests.pod("probe", {"nvidia.com/gpu": "1"})
    await bench.plane.processes.wait_for(
        "admission", lambda: _is_tolerant(bench, gpu_pod, "default"), despite=(KubeError,)
    )
    for kind, (resource, pairs) in _PODS.items():
        await _added(bench, resource, _WARM_UP)
        before = await webhook.metric("gpu_admission_requests_total")
        runs = [await _added(bench, resource, pairs) for _ in range(_RUNS)]
        calls = (await webhook.metric("gpu_admission_requests_total") - before) / (_RUNS * pairs)
        print(
            f"{setup}, added to {kind}: {median_and_range(runs, ' ms', 2)}; "
            f"calls of the webhook per pod: {calls:.2g}",
            flush=True,
        )


async def main() -> None:
    address = f"{LOOPBACK}:{free_port()}"
    async with control_plane(await find_binaries()) as plane, plane.client() as client:
        bench = Bench(plane, client, [])
        await stand_in_for_nfd(plane, client)
        await install_chart(plane, Settings(), f"https://{address}")
        await client.create(POOLS, manifests.pool("team"))
        for namespace in _NAMESPACES:
            await client.create(SERVICE_ACCOUNTS, {"metadata": {"name": "default"}}, namespace)
        webhook = await bench.start("webhook", address=address)
        await _measure(bench, webhook, "The webhook alone")

        flags = mutating_policy_flags(await client.get_text("/version"))
        if flags is None:
            raise SystemExit("this Kubernetes has no MutatingAdmissionPolicy")
        plane.processes.stop("kube-apiserver")
        await plane.start_api_server(*flags)
        await install_chart(plane, Settings(), f"https://{address}")
        await _measure(bench, webhook, "With the policy")


if __name__ == "__main__":
    asyncio.run(main())
