"""Pools on the real API server and scheduler, over simulated nodes."""

import json
import re
from pathlib import Path

import pytest
import yaml

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.pool import POOLS, Capacity
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import H100, T4, machine
from tests.support.admission import BOTH
from tests.support.cluster import gained, until
from tests.support.commands import gpuctl

AUTOMATIC = {"deviceApproval": {"mode": "Automatic"}}
HOPPER = {"gpu.deckhouse.io/architecture": "Hopper"}


def serve_pools(cluster, *nodes):
    cluster.kubectl("label", "node", *nodes, "gpu.deckhouse.io/allocator=pools")


def expression(**fields):
    return {"deviceSelector": {"matchExpressions": [{"key": "a", "operator": "In", **fields}]}}


@pytest.mark.parametrize(
    ("name", "spec", "reason"),
    [
        ("a" * 64, {}, "at most 63 characters"),
        ("a", {"deviceSelector": None}, "deviceSelector: Required"),
        ("a", {"deviceSelector": {"matchLabels": {"a b": "c"}}}, "each key must be a label key"),
        ("a", {"nodeSelector": {"matchLabels": {"a": "b c"}}}, "nodeSelector.matchLabels.a"),
        ("a", expression(), "In and NotIn need values"),
        ("a", expression(operator="Near", values=["b"]), "supported values"),
        ("a", {"slicesPerUnit": 0}, "greater than or equal to 1"),
        ("a", {"slicesPerUnit": 65}, "less than or equal to 64"),
        ("a", {"namespaceSelector": {"matchLabels": {"a; b": "c"}}}, "must be a label key"),
        ("a", {"namespaceSelector": expression(values=["a,b"])["deviceSelector"]}, r"values\[0]"),
        ("a", {"minMemoryMiB": 0}, "greater than or equal to 1"),
        ("a", {"minComputeCapability": "sm_80"}, "minComputeCapability"),
        ("a", {"minComputeCapability": 8}, "must be of type string"),
        ("a", {"migProfile": "small"}, "migProfile"),
        ("a", {"resourceName": "gpu.deckhouse.io/b"}, "or nvidia.com/gpu"),
    ],
)
async def test_a_bad_pool_is_refused_with_the_reason(cluster, name, spec, reason):
    with pytest.raises(Refused, match=reason):
        await cluster.client.create(POOLS, manifests.pool(name, **spec))


async def test_three_fields_are_immutable(cluster):
    await cluster.client.create(POOLS, manifests.pool("a", migProfile="1g.10gb"))
    changes = [
        ("resourceName", "nvidia.com/gpu"),
        ("migProfile", "2g.20gb"),
        ("migProfile", None),
        ("slicesPerUnit", 2),
    ]
    for field, value in changes:
        with pytest.raises(Refused, match=f"spec.{field} is immutable"):
            await cluster.client.patch(POOLS, "a", {"spec": {field: value}})
    same = {"resourceName": "gpu.deckhouse.io/a", "slicesPerUnit": 1, "priority": 5}
    assert (await cluster.client.patch(POOLS, "a", {"spec": same})).spec.priority == 5


@pytest.mark.smoke
async def test_a_pool_follows_its_cards_and_replans_only_their_nodes(cluster):
    settings = {"inventory": {"resyncPeriod": "1h"}}
    others = [machine(f"t4-{n}", T4) for n in range(12)]
    controller = await cluster.with_inventory(machine("n", H100, H100), *others, settings=settings)
    await cluster.until_condition("t4-11", "Isolated", "NoOtherNodes")
    async with cluster.kubelets():
        await until(
            lambda: controller.metrics('workqueue_depth{name="nodes"'),
            {'workqueue_depth{name="nodes"}': 0},
        )
        plans = await controller.plans()
        await cluster.client.create(POOLS, manifests.pool("a", HOPPER))
        await cluster.until_pool("a", "NodesNotServingPools")
        assert await controller.plans() - plans < len(others)

        serve_pools(cluster, "n")
        await cluster.until_pool("a", "NotApproved")
        await cluster.decide("n-gpu-0", approved=True)
        await cluster.until_pool("a", "Ready", Capacity(1, 0, 1))
        await cluster.run(manifests.pod("p", {"gpu.deckhouse.io/a": "1"}))
        await cluster.until_pool("a", "Ready", Capacity(1, 1, 0))

    async def capacity():
        return list((await controller.metrics("gpu_pool_capacity")).values())

    await until(capacity, [1, 1, 0])
    [holder] = await controller.metrics("gpu_device_holder")
    assert re.search('device="n-gpu-0".*pool="a",namespace="default",pod="p"', holder)

    kubeconfig = str(cluster.plane.kubeconfig)
    assert re.search(
        r"^a +gpu.deckhouse.io/a +1 +1 +0 +Ready$",
        gpuctl("pools", KUBECONFIG=kubeconfig).stdout,
        re.M,
    )
    predicted = json.loads(gpuctl("inspect", "-o", "json", KUBECONFIG=kubeconfig).stdout)["items"][
        -1
    ]
    assert predicted["status"] == (await cluster.client.get(POOLS.untyped(), "a"))["status"]

    await controller.stop()
    versions = [
        obj.metadata.resource_version
        for r in (POOLS, DEVICES)
        for obj in await cluster.client.list(r)
    ]
    controller = await cluster.controller()
    await controller.plan_again(40)
    assert [
        o.metadata.resource_version for r in (POOLS, DEVICES) for o in await cluster.client.list(r)
    ] == versions

    await cluster.client.delete(NODES, "n")
    await cluster.until_pool("a", "NoMatchingCards", Capacity())
    await cluster.client.delete(POOLS, "a")
    await until(lambda: controller.metrics("gpu_pool_capacity"), {})


async def test_a_resource_name_passes_on_when_its_pool_is_deleted(cluster):
    await cluster.with_inventory(machine("n", H100), settings=AUTOMATIC)
    serve_pools(cluster, "n")
    for name in "ab":
        await cluster.client.create(POOLS, manifests.pool(name, resourceName="nvidia.com/gpu"))
    await cluster.until_pool("b", "ResourceNameInUse", Capacity())
    await cluster.client.delete(POOLS, "a")
    await cluster.until_pool("b", "Waiting", Capacity(1, 0, 0))
    await cluster.client.delete(POOLS, "b")
    await cluster.until_state("n-gpu-0", "Ready")


@pytest.mark.parametrize(("strategy", "nodes"), [("Spread", 3), ("BinPack", 1)])
async def test_the_scheduler_follows_the_hint(cluster, strategy, nodes):
    settings = AUTOMATIC | {"scheduling": {"defaultStrategy": strategy}}
    await cluster.with_inventory(*(machine(name, *[H100] * 4) for name in "xyz"), settings=settings)
    cluster.kubectl("label", "node", "--all", "topology.kubernetes.io/zone=one")
    serve_pools(cluster, *"xyz")
    await cluster.client.create(POOLS, manifests.pool("a"))
    await cluster.webhook(settings=settings)
    async with cluster.kubelets():
        await cluster.until_pool("a", "Ready", Capacity(12, 0, 12))
        chosen = set()
        for name in "pqr":
            pod = await cluster.run(manifests.pod(name, {"gpu.deckhouse.io/a": "1"}))
            assert (gained(pod), pod["metadata"]["labels"]) == (
                BOTH,
                {"gpu.deckhouse.io/pool": "a"},
            )
            chosen.add(await cluster.until_placed(name))
    assert len(chosen) == nodes


async def test_a_request_for_an_absent_pool_is_warned_of_those_that_exist(cluster):
    await cluster.webhook()
    await cluster.client.create(POOLS, manifests.pool("training"))
    pod = cluster.file(manifests.pod("p", {"gpu.deckhouse.io/trainig": "1"}))
    warning = "no GPUPool offers gpu.deckhouse.io/trainig. The pools are: training"
    await until(lambda: warning in cluster.kubectl("create", "--dry-run=server", "-f", pod))


async def test_the_manuals_two_teams_share_a_fleet(cluster):
    manual = (Path(__file__).parents[2] / "docs/teams.md").read_text()
    example = re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]
    cluster.kubectl(
        "create",
        "-f",
        cluster.file(
            {"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(example))}
        ),
    )
    await cluster.with_inventory(machine("h", *[H100] * 8), machine("t", T4), settings=AUTOMATIC)
    serve_pools(cluster, "h", "t")

    async def starts(team, name, pool, amount):
        try:
            await cluster.run(manifests.pod(name, {f"gpu.deckhouse.io/{pool}": amount}), team)
        except Refused as refusal:
            if not re.search("exceeded quota|is kept for namespaces", str(refusal)):
                raise  # The namespace or its quota is not ready yet.
            return False
        return True

    try:
        async with cluster.kubelets():
            await until(lambda: starts("research", "a", "training", "6"))
            await until(lambda: starts("product", "b", "inference", "3"))
            assert not await starts("research", "c", "training", "1")
            await cluster.until_pool("inference", "Ready")
            assert not await starts("research", "d", "inference", "1")
            assert await starts("product", "e", "training", "2")
            await cluster.until_pool("training", "Ready", Capacity(8, 8, 0))
            await cluster.until_pool("inference", "Ready", Capacity(4, 3, 1))
    finally:
        for team in ("research", "product"):
            cluster.kubectl(
                "delete", "--raw", f"/api/v1/namespaces/{team}/pods?gracePeriodSeconds=0"
            )
