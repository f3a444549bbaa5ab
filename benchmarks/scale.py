"""`make bench`: the controller against the real API server, at each size that is named."""

import argparse
import logging

from benchmarks import access, fleet, measures
from benchmarks.bench import Bench
from benchmarks.cold_start import cold_starts
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.runtime import process as runtime
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.chart import install_chart
from gpu_control_plane.sandbox.cluster import control_plane, stand_in_for_nfd
from gpu_control_plane.sandbox.manifests import NFD_NAMESPACE

# Larger fleets get one run, of only the measures that depend on size.
_MOST_FOR_ALL_MEASURES = 1000
_RUNS = 3
# That check reads all of etcd every five minutes, and slows whichever measure it falls into.
_NO_CACHE_CHECK = "--feature-gates=DetectCacheInconsistency=false"


async def run(nodes: int, other_pods: int) -> dict[str, str]:
    async with (
        control_plane(await find_binaries(), _NO_CACHE_CHECK) as plane,
        plane.client() as client,
    ):
        bench = Bench(plane, client, fleet.machines(nodes))
        await stand_in_for_nfd(plane, client)
        await install_chart(plane, Settings(), "https://webhook.invalid")
        await fleet.load(client, bench.hosts, other_pods)
        served = await client.get_text(NODE_FEATURES.path(NFD_NAMESPACE, bench.hosts[0].name))
        bench.record(
            "Cards; pods; one NodeFeature",
            f"{8 * nodes:,}; {(5 + other_pods) * nodes:,}; {len(served) / 1000:.0f} kB",
        )

        await measure(bench)
        return bench.figures


async def measure(bench: Bench) -> None:
    everything = len(bench.hosts) <= _MOST_FOR_ALL_MEASURES
    runs = range(_RUNS if everything else 1)
    await cold_starts(bench, len(runs), compare=everything)
    controller = await measures.occupy(bench)
    for _ in runs:
        await measures.idle(bench, controller)
        controller = await measures.restart(bench, controller)
    if everything:
        for _ in runs:
            await bench.until_idle(controller)
            await measures.latency(bench)
        await measures.pools(bench)
        await access.restrict_pools(bench)
        for _ in runs:
            controller = await measures.failover(bench, controller)
    await bench.stop(controller)
    for _ in runs if everything else ():
        await access.admission(bench)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[200, 1000, 5000])
    parser.add_argument(
        "--other-pods", type=int, default=25, help="a node, beside the stack's five"
    )
    arguments = parser.parse_args()
    runtime.start_logging(logging.ERROR)
    columns = {nodes: runtime.run(run(nodes, arguments.other_pods)) for nodes in arguments.nodes}

    print("| Measure |", " | ".join(f"{nodes:,} nodes" for nodes in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for measure in dict.fromkeys(name for figures in columns.values() for name in figures):
        print(
            f"| {measure} |",
            " | ".join(figures.get(measure, "") for figures in columns.values()),
            "|",
        )


if __name__ == "__main__":
    main()
