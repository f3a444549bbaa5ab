"""Repairs on the real API server, with its Eviction API, under the chart's rights and policies."""

import asyncio
from dataclasses import replace

import pytest

from gpu_control_plane.agent.kubelet.pod_resources import Allocation
from gpu_control_plane.api.device import DEVICES, Holder
from gpu_control_plane.api.names import REPAIR_KEY
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.dra import CLAIM_TEMPLATES
from gpu_control_plane.kube.objects import Query, Resource
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import H100, machine, under_dra
from gpu_control_plane.sandbox.resets import MENDED_BY_RESET, new_fault
from tests.support.answers import ask, until_says
from tests.support.chart import one
from tests.support.cluster import CONFIG_MAPS, until
from tests.support.dra import claimant, template
from tests.support.kubernetes import needs_dra
from tests.support.scene import ALONE
from tests.support.world import with_card

BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
ROLES = Resource("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")
POOLED = replace(machine("n", H100, H100), serves_pools=True, runs_nvidias_plugin=False)
OPERAND = "nvidia.com/gpu.deploy.dcgm"
TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists"}]


@pytest.fixture
async def start(cluster):
    """Start a controller, with the role and the stored settings that the chart has for them."""

    async def install(settings):
        objects = cluster.helm.render(settings)
        for resource, component in ((ROLES, "controller"), (CONFIG_MAPS, "settings")):
            obj = one(objects, resource.kind, component)
            patch = {key: obj[key] for key in ("rules", "data") if key in obj}
            name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace", "")
            await cluster.client.patch(resource, name, patch, namespace)

    async def start(**repair):
        settings = {"repair": repair, "deviceApproval": {"mode": "Automatic"}}
        await install(settings)
        return await cluster.controller(ALONE, settings=settings)

    async with cluster.kubelets():
        yield start
    await cluster.client.delete(BUDGETS, "", "default")
    await install({})


async def hold(cluster, resource, slots):
    served = manifests.replica_set("job", {resource: "1"}, len(slots))
    served["spec"]["template"]["spec"]["tolerations"] = TOLERATIONS
    await cluster.client.create(manifests.REPLICA_SETS, served, "default")
    devices = [await cluster.until_state(f"n-gpu-{slot}", "InUse") for slot in slots]
    await asyncio.sleep(1)  # So that the pods are older than the fault.
    return [device.status.holders[0].pod for device in devices]


async def fail(cluster, node="n", reason=MENDED_BY_RESET):
    host = with_card(cluster.fleet.machines[node], 0, repairable=new_fault(reason))
    await cluster.fleet.change(host)


async def until_step(cluster, name, step, words=""):
    def holds(device):
        repair = device.status.repair
        return repair and repair.step == step and words in repair.message

    return (await cluster.until_device(name, holds)).status.repair


async def pods(cluster):
    return {pod.metadata.name for pod in await cluster.client.list(PODS, Query("default"))}


async def marks(cluster, name="n"):
    node = await cluster.client.get(NODES, name)
    taints = [taint.key for taint in node.spec.taints if taint.key == REPAIR_KEY]
    return node.metadata.labels.get(REPAIR_KEY), taints


async def test_promise_8_a_card_is_repaired_only_on_request_and_within_its_disruption_budget(
    cluster, start
):
    await cluster.fleet.add(POOLED)
    await cluster.client.create(POOLS, manifests.pool("p"))
    controller = await start()
    victim, neighbour = await hold(cluster, "gpu.deckhouse.io/p", [0, 1])
    await cluster.decide("n-gpu-0", repairFault="Xid119-earlier", cordoned=True)
    await fail(cluster)
    await cluster.until_state("n-gpu-0", "Faulted")
    await cluster.writes_once_quiet(controller, 2)
    assert (await cluster.client.get(DEVICES, "n-gpu-0")).status.repair is None

    answer = await ask(cluster, "repair n-gpu-0")
    assert (answer.status, "repair.onRequest" in answer.err) == (1, True)
    await until_step(cluster, "n-gpu-0", "Blocked", "repair.onRequest")
    assert await pods(cluster) == {victim, neighbour}

    await controller.stop()
    budget = {"selector": {"matchLabels": {"app": "job"}}, "maxUnavailable": 0}
    await cluster.client.create(BUDGETS, {"metadata": {"name": "b"}, "spec": budget}, "default")
    controller = await start(onRequest=True, drainTimeout="2s")
    preview = await ask(cluster, "repair n-gpu-0 --dry-run")
    assert (preview.status, f"It evicts default/{victim}." in preview.out) == (0, True)
    await until_step(cluster, "n-gpu-0", "Blocked", "disruption budget")
    for command in ("status", "explain device n-gpu-0"):
        await until_says(cluster, command, "Blocked since")

    await cluster.client.delete(BUDGETS, "b", "default")
    await cluster.until_device("n-gpu-0", lambda d: not (d.status.fault or d.status.repair))
    assert await pods(cluster) & {victim, neighbour} == {neighbour}
    await cluster.until_state("n-gpu-0", "Cordoned")
    await until(lambda: marks(cluster), (None, []))


async def test_promise_8_one_node_at_a_time_also_across_a_restart(cluster, start):
    await cluster.fleet.add_all([machine("n", H100), machine("m", H100)])
    cluster.kubectl("label", "node", "n", f"{OPERAND}=true")
    controller = await start(mode="Reboot", maxNodes=1)
    await fail(cluster, "n", "Xid95")
    await cluster.until_state("n-gpu-0", "Faulted")
    await ask(cluster, "repair n-gpu-0")
    assert (await until_step(cluster, "n-gpu-0", "RebootRequired")).asks_for_reboot
    await until(lambda: marks(cluster), ("active", [REPAIR_KEY]))
    assert (await cluster.client.get(NODES, "n")).metadata.labels[OPERAND] == "true"

    controller.process.kill()
    await fail(cluster, "m")
    controller = await start(mode="Reboot", maxNodes=1)
    await cluster.until_state("m-gpu-0", "Faulted")
    await ask(cluster, "repair m-gpu-0")
    await until_step(cluster, "m-gpu-0", "Waiting", "repair.maxNodes")
    assert await marks(cluster, "m") == (None, [])

    await cluster.fleet.change(replace(cluster.fleet.machines["n"], boot_id="second-boot"))
    await until_step(cluster, "n-gpu-0", "ReplacementRequired")
    await cluster.until_device("m-gpu-0", lambda d: not (d.status.fault or d.status.repair))
    await until(lambda: marks(cluster, "m"), (None, []))
    assert await marks(cluster) == (None, [REPAIR_KEY])


async def test_promise_8_a_lying_report_moves_no_pod(cluster):
    fault = new_fault(MENDED_BY_RESET)
    names = ("elsewhere", "ordinary", "absent", "../../nodes")
    held = (Allocation(POOLED.cards[0].uuid, Holder("default", name)) for name in names)
    host = replace(with_card(POOLED, 0, repairable=fault), allocations=tuple(held))
    await cluster.fleet.add_all([host, machine("m", H100)])
    for name, node, resource in (("elsewhere", "m", "nvidia.com/gpu"), ("ordinary", "n", "cpu")):
        pod = manifests.pod(name, {resource: "1"})
        pod["spec"]["nodeName"] = node
        await cluster.run(pod)
    await cluster.controller(ALONE, settings={"repair": {"mode": "Evict"}})

    # Had either counted, it would have blocked the repair: no controller would recreate it.
    await until_step(cluster, "n-gpu-0", "Drained")
    assert len((await cluster.client.get(DEVICES, "n-gpu-0")).status.holders) == len(names)
    assert await pods(cluster) == {"elsewhere", "ordinary"}


@needs_dra
async def test_promise_8_only_the_pod_whose_claim_holds_the_card_is_evicted(cluster, start):
    await cluster.fleet.add(under_dra(machine("n", H100, H100)))
    await start(mode="Evict")
    await cluster.client.create(CLAIM_TEMPLATES, template("t"), "default")
    job = manifests.replica_set("job", {}, 2)
    job["spec"]["template"]["spec"] = claimant("job", template="t")["spec"]
    await cluster.client.create(manifests.REPLICA_SETS, job, "default")
    devices = [await cluster.until_state(f"n-gpu-{slot}", "InUse") for slot in (0, 1)]
    victim, neighbour = (device.status.holders[0].pod for device in devices)
    await asyncio.sleep(1)  # So that the pods are older than the fault.
    await fail(cluster)
    await until_step(cluster, "n-gpu-0", "Drained")
    assert await pods(cluster) & {victim, neighbour} == {neighbour}
    await cluster.until_device("n-gpu-0", lambda device: not device.status.holders)
