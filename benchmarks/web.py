"""`gpuctl web` in Chromium, on a fleet in which a pod of its own holds every card."""

import argparse
import asyncio
import logging
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from playwright.sync_api import Page, sync_playwright

from benchmarks import measures
from benchmarks.bench import Bench, Process, median_and_range, small_cluster
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.resources import NAMESPACES, SERVICE_ACCOUNTS
from gpu_control_plane.runtime import process as runtime
from gpu_control_plane.runtime.workers import for_each
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import Machine
from tools.browser import launch, serving_the_page

_TIMES = 5


async def run(nodes: int) -> None:
    async with small_cluster(nodes) as bench:
        await occupy(bench)
        await asyncio.to_thread(measure, bench)


async def occupy(bench: Bench) -> None:
    async def run_pods(host: Machine) -> None:
        for _, holder in host.allocations:
            pod = manifests.pod(holder.pod, {holder.resource: "1"})
            pod["spec"]["nodeName"] = host.name
            await bench.client.create(replace(PODS, decode=len), pod, holder.namespace)

    await measures.occupy(bench)
    await bench.client.create(NAMESPACES, {"metadata": {"name": "ml"}})
    await bench.client.create(SERVICE_ACCOUNTS, {"metadata": {"name": "default"}}, "ml")
    await for_each(bench.hosts, run_pods)


def measure(bench: Bench) -> None:
    last = bench.hosts[-1].name
    with (
        serving_the_page(bench.plane.kubeconfig) as (address, pid),
        sync_playwright() as playwright,
    ):
        server, origin = Process("web", pid, address), address.partition("/?")[0]
        page = launch(playwright).new_page()
        page.set_default_timeout(3_600_000)

        def timed(what: str, work: Callable[[], object], times: int = _TIMES) -> None:
            seconds = [_seconds(work) for _ in range(times)]
            bench.record(what, median_and_range(seconds, " s", 2))

        timed("The first lists", partial(_open, page, address, "#map"), times=1)
        timed("The fleet page is usable", partial(_open, page, origin, f"#node-{last}"))
        changes = [_change_shows(bench, page, host) for host in bench.hosts[-_TIMES:]]
        bench.record("A change shows", ", ".join(f"{seconds:.1f} s" for seconds in changes))
        cpu = server.cpu_seconds()
        page.wait_for_timeout(60_000)
        bench.record(
            "CPU with that page open", f"{(server.cpu_seconds() - cpu) / 60:.0%} of a core"
        )
        timed("A search", partial(_open, page, f"{origin}/?q={last}", "#found"))
        bench.record("Peak RSS", f"{server.mebibytes('VmHWM'):.0f} MiB")

        timed("A node's page", partial(_open, page, f"{origin}/nodes/{last}", "#chain"))
        timed("The first list of pods", partial(_open, page, f"{origin}/pods", "#pods"), times=1)
        timed("The page of pods", partial(_open, page, f"{origin}/pods", "#pods"))
        bench.record("Peak RSS with the pods", f"{server.mebibytes('VmHWM'):.0f} MiB")


def _seconds(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def _open(page: Page, address: str, part: str) -> None:
    """Until the whole document is there and a frame has been drawn, so that a key would work."""
    page.goto(address)
    page.wait_for_function("part => document.querySelector(part)", arg=part)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")


def _change_shows(bench: Bench, page: Page, host: Machine) -> float:
    """From a cordon, through the controller, until the map has it."""
    kubectl = [bench.plane.binaries / "kubectl", f"--kubeconfig={bench.plane.kubeconfig}"]
    patch = ("--type=merge", '--patch={"spec": {"cordoned": true}}')
    page.wait_for_timeout(5000)
    subprocess.check_output([*kubectl, "patch", "gdev", f"{host.name}-gpu-0", *patch])
    shows = "part => document.querySelector(part)"
    return _seconds(lambda: page.wait_for_function(shows, arg=f"#node-{host.name} .Cordoned"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=5000)
    runtime.start_logging(logging.ERROR)
    runtime.run(run(parser.parse_args().nodes))


if __name__ == "__main__":
    main()
