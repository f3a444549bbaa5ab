"""What NVIDIA's DRA driver costs the controller, once every card is in a slice and in a claim.

The same fleet is measured with free cards, and with cards that a device plugin has handed out.
"""

import argparse
import asyncio
import logging
import uuid
from collections.abc import Callable
from dataclasses import replace

from benchmarks import fleet
from benchmarks.bench import Bench, Process, small_cluster
from gpu_control_plane.api.conditions import NodeCondition
from gpu_control_plane.api.names import CARD_CLASS, DRA_DRIVER, NAMESPACE
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.dra import RESOURCE_CLAIMS, RESOURCE_SLICES
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.runtime import process as runtime
from gpu_control_plane.runtime.workers import for_each
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.fleet import publish
from gpu_control_plane.sandbox.machines import Machine
from gpu_control_plane.sandbox.slices import resource_slice

_IDLE_SECONDS = 65  # Two resyncs.


async def run(nodes: int) -> None:
    async with small_cluster(nodes) as bench:
        await measure(bench)


async def measure(bench: Bench) -> None:
    async def report(host: Machine) -> None:
        await publish(bench.client, manifests.report(host, NAMESPACE))

    await _peaks(bench, "free", lambda state: True)
    await for_each(map(fleet.busy, bench.hosts), report)
    await _peaks(bench, "held from a device plugin", _is_held)
    await for_each(bench.hosts, report)
    await for_each(bench.hosts, lambda host: _publish_and_allocate(bench, host))
    await _peaks(bench, "held through claims", lambda s: _is_held(s) and _is_published(s))


def _is_held(state: GPUNodeState) -> bool:
    return state.status.devices is not None and state.status.devices.in_use == 8


def _is_published(state: GPUNodeState) -> bool:
    return is_true(state.status.conditions, NodeCondition.DRA_READY)


async def _peaks(bench: Bench, cards: str, is_done: Callable[[GPUNodeState], bool]) -> None:
    """Of a controller that writes every object, and of one that restarts after it."""
    done = set[str]()

    def note(state: GPUNodeState) -> None:
        if state.status.devices and is_done(state):
            done.add(state.metadata.name)

    async with bench.watching(NODE_STATES, note):
        for how in ("writing all", "a restart"):
            controller = await bench.start("controller")
            await bench.until("the inventory", lambda: len(done) == len(bench.hosts))
            writes, peak = await _idle_writes(bench, controller), controller.mebibytes("VmHWM")
            await bench.stop(controller)
            bench.record(
                f"Cards {cards}, {how}: peak RSS; idle writes", f"{peak:.0f} MiB; {writes}"
            )


async def _idle_writes(bench: Bench, controller: Process) -> int:
    async def has_planned_all() -> bool:
        await asyncio.sleep(1)
        return await controller.metric('controller_reconcile_total{name="nodes"') >= len(
            bench.hosts
        )

    await bench.until("a plan of every node", has_planned_all)
    before = await bench.until_quiet()
    await asyncio.sleep(_IDLE_SECONDS)
    return (await bench.writes() - before).total()


async def _publish_and_allocate(bench: Bench, host: Machine) -> None:
    claims = replace(RESOURCE_CLAIMS, decode=len)
    await bench.client.create(replace(RESOURCE_SLICES, decode=len), resource_slice(host))
    for minor, card in enumerate(host.cards):
        claim, status = _claim(host.name, f"gpu-{minor}", f"train-{card.uuid[-17:]}")
        await bench.client.create(claims, claim, "default")
        await bench.client.patch(claims, claim["metadata"]["name"], status, "default", "status")


def _claim(node: str, device: str, pod: str) -> tuple[JSON, JSON]:
    """As Kubernetes makes one from a template, and the status that the scheduler gives it."""
    uid = str(uuid.uuid4())
    metadata = {
        "name": f"{pod}-gpu-{uid[:5]}",
        "annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid}],
    }
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": CARD_CLASS}}]}}
    result = {"request": "gpu", "driver": DRA_DRIVER, "pool": node, "device": device}
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [here]}}
    users = [{"resource": "pods", "name": pod, "uid": uid}]
    status = {"allocation": allocation, "reservedFor": users}
    return {"metadata": metadata, "spec": spec}, {"status": status}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="?", default=5000)
    runtime.start_logging(logging.ERROR)
    runtime.run(run(parser.parse_args().nodes))


if __name__ == "__main__":
    main()
