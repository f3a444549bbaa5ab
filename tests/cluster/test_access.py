"""A pool that is kept for a team, on the real API server."""

import pytest

from gpu_control_plane.api.names import NAMESPACE, POOL_ACCESS
from gpu_control_plane.api.pool import POOLS, Capacity
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.resources import NAMESPACES, POLICY_BINDINGS, SECRETS
from gpu_control_plane.pools.access import summary_of
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import H100, machine
from tests.cluster.test_pools import AUTOMATIC, serve_pools
from tests.support.cluster import until
from tests.support.world import decoded

ML = {"matchLabels": {"team": "ml"}}
ONE = {"gpu.deckhouse.io/ml": "1"}


async def label(cluster, **labels):
    await cluster.client.patch(NAMESPACES, "default", {"metadata": {"labels": labels}})


@pytest.fixture(autouse=True)
async def _unlabelled(cluster):
    yield
    await label(cluster, team=None, empty=None)


async def refusal(cluster, pod):
    try:
        await cluster.client.create(PODS, pod, "default", dry_run=True)
    except Refused as error:
        return str(error).partition("denied request: ")[2] or str(error)
    return ""


async def until_access(cluster, reason):
    async def current():
        conditions = (await cluster.client.get(POOLS, "ml")).status.conditions
        return getattr(find(conditions, "AccessEnforced"), "reason", "absent")

    await until(current, reason)


def with_init(limits, **fields):
    pod = manifests.pod("p", {})
    [init] = manifests.pod("p", limits)["spec"]["containers"]
    pod["spec"]["initContainers"] = [init | {"name": "init"} | fields]
    return pod


@pytest.mark.smoke
async def test_promise_6_another_teams_pod_is_refused_while_we_are_down(cluster):
    await cluster.fleet.add_all([machine("cpu")])
    controller = await cluster.controller()
    await cluster.client.create(POOLS, manifests.pool("ml", namespaceSelector=ML))
    await until_access(cluster, "Enforced")
    await cluster.client.delete(SECRETS, POOL_ACCESS, NAMESPACE)

    async def managed_fields():
        summary = await cluster.client.get(SECRETS, POOL_ACCESS, NAMESPACE)
        return summary["metadata"].get("managedFields", [])

    await until(managed_fields, [])
    await controller.stop()

    why = (
        "the pod asks for gpu.deckhouse.io/ml, but the GPU pool ml is kept for namespaces whose "
        'labels match "team In ml", and those of default do not'
    )
    await until(lambda: refusal(cluster, manifests.pod("p", ONE)), why)
    for pod in (with_init(ONE), with_init(ONE, restartPolicy="Always")):
        assert await refusal(cluster, pod) == why
    for limits in ({"gpu.deckhouse.io/ml": "0m"}, {"gpu.deckhouse.io/open": "1"}):
        assert not await refusal(cluster, manifests.pod("p", limits))
    await cluster.run(manifests.pod("ordinary", {}))
    assert await cluster.until_placed("ordinary") == "cpu"

    await label(cluster, team="ml")
    await until(lambda: refusal(cluster, manifests.pod("p", ONE)), "")
    await cluster.run(manifests.pod("admitted", ONE))
    await label(cluster, team="other")
    await until(lambda: refusal(cluster, manifests.pod("p", ONE)), why)
    cluster.kubectl("label", "pod", "admitted", "still=here")

    await cluster.client.delete(SECRETS, POOL_ACCESS, NAMESPACE)
    await until(lambda: refusal(cluster, manifests.pod("p", ONE)), "")
    assert not await refusal(cluster, manifests.pod("p", {}))


async def test_the_policy_reads_a_selector_as_kubernetes_does_in_a_pod_of_any_size(cluster):
    terms = [
        {"key": key, "operator": operator, "values": values}
        for key in ("team", "empty", "example.com/absent")
        for operator in ("In", "NotIn", "Exists", "DoesNotExist")
        for values in ([["ml"], ["m", "l"], ["a", "ml"], [""]] if "In" in operator else [[]])
    ]
    selectors = [{"matchExpressions": [term]} for term in terms]
    selectors += [ML | {"matchExpressions": [term]} for term in terms[:3]]
    pools = [
        decoded(POOLS, manifests.pool(f"p{n}", namespaceSelector=selector))
        for n, selector in enumerate(selectors)
    ]
    await label(cluster, team="ml", empty="")
    metadata = {"name": POOL_ACCESS, "annotations": summary_of(pools)}
    await cluster.client.create(SECRETS, {"metadata": metadata}, NAMESPACE)

    async def admitted():
        return [not await refusal(cluster, manifests.pod("p", {p.resource: "1"})) for p in pools]

    expected = [p.spec.namespace_selector.matches({"team": "ml", "empty": ""}) for p in pools]
    await until(admitted, expected)

    # The policy is ignored if it costs too much, so the largest pod must still be judged.
    padding = {f"gpu.deckhouse.io/pad{n}": "0" for n in range(63)}
    pod = manifests.pod("p", padding | {pools[expected.index(True)].resource: "1"})
    [container] = pod["spec"]["containers"]
    last = with_init({pools[expected.index(False)].resource: "1"})["spec"]["initContainers"]
    pod["spec"]["containers"] = [container | {"name": f"c{n}"} for n in range(255)]
    pod["spec"]["initContainers"] = last
    assert "is kept for namespaces" in await refusal(cluster, pod)
    pod["spec"]["containers"].append(container)
    assert "may have 256 containers" in await refusal(cluster, pod)


async def test_a_restricted_pool_offers_cards_only_while_the_policy_is_in_force(cluster):
    await cluster.with_inventory(machine("n", H100, H100), settings=AUTOMATIC)
    serve_pools(cluster, "n")
    binding = await cluster.client.get(POLICY_BINDINGS, POOL_ACCESS)
    del binding["metadata"]["resourceVersion"]

    async def allocatable():
        return (await cluster.client.get(NODES, "n")).status.allocatable.get(*ONE, "0")

    async with cluster.kubelets():
        await cluster.client.create(POOLS, manifests.pool("ml", namespaceSelector=ML))
        await cluster.until_pool("ml", "Ready", Capacity(2, 0, 2))
        await until(allocatable, "2")
        await cluster.client.delete(POLICY_BINDINGS, POOL_ACCESS)
        try:
            await until(lambda: refusal(cluster, manifests.pod("p", ONE)), "")
            await cluster.client.patch(POOLS, "ml", {"spec": {"priority": 1}})
            await until_access(cluster, "PolicyNotInForce")
            await cluster.until_pool("ml", "AccessNotEnforced", Capacity(0, 0, 0))
            await until(allocatable, "0")
        finally:
            await cluster.client.create(POLICY_BINDINGS, binding)

        # An API server that had stopped watching the summary would never learn of this.
        other = {"namespaceSelector": {"matchLabels": {"team": "other"}}}
        await cluster.client.patch(POOLS, "ml", {"spec": other})
        await cluster.until_pool("ml", "Ready", Capacity(2, 0, 2))
        assert "team In other" in await refusal(cluster, manifests.pod("p", ONE))

        await cluster.client.patch(POOLS, "ml", {"spec": {"namespaceSelector": None}})
        await until_access(cluster, "absent")
        assert await cluster.client.find(SECRETS, POOL_ACCESS, NAMESPACE) is None
