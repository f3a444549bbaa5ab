"""A controller that has started, and has not yet listed NFD's features."""

import asyncio
from dataclasses import replace

import pytest

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.operations.live import read_lease
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import H100, T4, machine
from tests.support.cluster import until
from tests.support.proxy import is_write

HOST, OTHER, ORDINARY = machine("n", H100, H100), machine("other", T4), machine("cpu")


def faulted(host):
    return replace(host, cards=(replace(host.cards[0], fault="Xid79"), *host.cards[1:]))


@pytest.fixture
def listing(proxy):
    """The list of every node's features ends when this is set."""
    done = asyncio.Event()

    def is_that_list(request):
        return "!=" in request.query.get("fieldSelector", "") and (
            request.path.endswith("/nodefeatures") and "labelSelector" not in request.query
        )

    proxy.before = lambda request: done.wait() if is_that_list(request) else asyncio.sleep(0)
    return done


def start(cluster, proxy):
    return cluster.start("controller", kubeconfig=proxy.kubeconfig())


async def doubts(cluster):
    live = await read_lease(ClusterReader(cluster.client, NAMESPACE, None))
    return [problem.reason for problem in live.doubts()]


def written(proxy):
    return {request.path.split("v1alpha1/")[-1] for request in proxy.requests if is_write(request)}


async def test_promise_1_faults_show_and_nothing_else_changes(cluster, proxy, listing):
    first = await cluster.with_inventory(HOST, OTHER, ORDINARY, machine("well", T4))
    for node in ("n", "other", "well"):
        await cluster.until_condition(node, "Isolated", "Tainted")
    await first.stop()
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-well", NAMESPACE)
    before = await cluster.status("n")

    await cluster.fleet.change(faulted(HOST))
    controller = start(cluster, proxy)
    await cluster.until_state("n-gpu-0", "Faulted")
    await cluster.fleet.change(faulted(OTHER))
    await cluster.until_state("other-gpu-0", "Faulted")
    await controller.plan_again(8)

    after = await cluster.status("n")
    assert after.devices.faulted == 1
    assert (after.conditions, after.known_devices) == (before.conditions, before.known_devices)
    assert await cluster.taints("n") == await cluster.taints("other") != []
    assert not [path for path in written(proxy) if "well" in path or "n-gpu-1" in path]
    assert await controller.get("/readyz") == (
        503,
        "not ready: nodefeatures.nfd.k8s-sigs.io: not listed yet\n",
    )

    assert await doubts(cluster) == ["StillListing"]

    listing.set()
    await controller.ready()
    await until(lambda: doubts(cluster), [])
    await cluster.until_condition("well", "ReadyForPooling", "AgentReportMissing")


async def test_a_new_gpu_node_is_not_taken_for_an_ordinary_one(cluster, proxy, listing):
    await (await cluster.with_inventory(HOST)).stop()
    held = await cluster.taints("n")
    assert find((await cluster.status("n")).conditions, "Isolated").reason == "NoOtherNodes"

    # Only NFD's features tell that this one has a card.
    bare = manifests.node(ORDINARY) | {"metadata": {"name": "other"}}
    await cluster.client.create(NODES, bare)
    await cluster.publish(manifests.worker_feature(OTHER))
    await cluster.fleet.change(faulted(HOST))
    controller = start(cluster, proxy)
    await cluster.until_state("n-gpu-0", "Faulted")
    await controller.plan_again(4)
    assert await cluster.client.find(NODE_STATES, "other") is None

    listing.set()
    await cluster.until_slots("other", [0])
    assert await cluster.taints("n") == held


async def test_a_resync_plans_only_a_few_untouched_nodes(cluster):
    await cluster.fleet.add_all([machine(f"cpu-{number}") for number in range(40)])
    controller = await cluster.controller()
    await controller.plan_again(80)

    async def adds():
        return sum((await controller.metrics('workqueue_adds_total{name="nodes"')).values())

    before = await adds()
    await controller.plan_again(33)
    # A resync adds its keys in one step.
    assert (await adds() - before) % 32 == 0
