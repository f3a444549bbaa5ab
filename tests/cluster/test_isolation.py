"""Taints and tolerations, with the real API server and the real scheduler."""

import json

import pytest
from aiohttp import web

from gpu_control_plane.api.names import SETTINGS_MAP
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.objects import Query
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.admission import BOTH, CLAIMS, TEMPLATES, claim_spec, claiming, pod_with
from tests.support.cluster import gained, until
from tests.support.commands import gpuctl
from tests.support.kubernetes import HAS_DRA, needs_dra
from tests.support.world import daemon_set

GPU, CPU = machine("gpu", T4, T4), machine("cpu")
ENFORCED, HELD = "nvidia.com/gpu=present:NoSchedule", "nvidia.com/gpu=present:PreferNoSchedule"
NO_RESYNC = {"inventory": {"resyncPeriod": "1h"}}
ONE_GPU = {"nvidia.com/gpu": "1"}


@pytest.mark.parametrize(
    ("settings", "taint"),
    [
        ({}, ENFORCED),
        ({"isolation": {"taint": {"key": "gpu", "value": "true"}}}, "gpu=true:NoSchedule"),
    ],
)
async def test_cpu_pods_stay_off_a_gpu_node_and_a_gpu_pod_lands_there(cluster, settings, taint):
    controller = await cluster.with_inventory(GPU, CPU, settings=settings)
    await cluster.webhook(settings=settings)
    assert (await cluster.taints("gpu"), await cluster.taints("cpu")) == ([taint], [])

    await cluster.run(pod_with("fills-cpu", {"cpu": "60"}))
    assert await cluster.until_placed("fills-cpu") == "cpu"
    await cluster.run(pod_with("overflow", {"cpu": "60"}))
    await cluster.run(pod_with("asks-for-none", {"cpu": "60", "nvidia.com/gpu": "0"}))
    await cluster.run(pod_with("train", {"nvidia.com/gpu": "2"}))

    assert await cluster.until_placed("train") == "gpu"
    for name in ("overflow", "asks-for-none"):
        assert "1 node(s) had untolerated taint" in await cluster.until_unschedulable(name)
    assert await controller.metrics("gpu_isolation") == {"gpu_isolation_pods_repaired_total": 0}


async def test_changing_the_taint_or_unmanaging_the_node_removes_only_ours(cluster):
    controller = await cluster.with_inventory(GPU, CPU)
    cluster.kubectl("taint", "node", "gpu", "theirs:NoSchedule")
    await controller.stop()
    await cluster.controller(settings={"isolation": {"taint": {"key": "gpu", "value": "true"}}})
    await until(lambda: cluster.taints("gpu"), ["theirs:NoSchedule", "gpu=true:NoSchedule"])
    cluster.kubectl("label", "node", "gpu", "gpu.deckhouse.io/enabled=false")
    await until(lambda: cluster.taints("gpu"), ["theirs:NoSchedule"])


async def test_a_cluster_of_gpu_nodes_only_stays_usable(cluster):
    await cluster.with_inventory(GPU, settings=NO_RESYNC)
    await cluster.until_condition("gpu", "Isolated", "NoOtherNodes")
    assert await cluster.taints("gpu") == [HELD]
    await cluster.run(pod_with("web"))
    assert await cluster.until_placed("web") == "gpu"

    await cluster.fleet.add(CPU)
    await until(lambda: cluster.taints("gpu"), [ENFORCED])
    await cluster.client.delete(NODES, "cpu")
    await cluster.fleet.add(machine("later", T4))
    await cluster.until_condition("later", "Isolated", "NoOtherNodes")
    assert (await cluster.taints("gpu"), await cluster.taints("later")) == ([ENFORCED], [HELD])


@pytest.mark.parametrize("word", ["toleration", "ignoreDaemonSets"])
async def test_no_daemon_set_is_stranded_without_the_administrators_word(cluster, word):
    await cluster.client.create(DAEMON_SETS, daemon_set("csi"), "default")
    controller = await cluster.with_inventory(GPU, CPU, settings=NO_RESYNC)
    condition = await cluster.until_condition("gpu", "Isolated", "WouldStrandDaemonSet")
    assert "default/csi" in condition.message

    async def nodes_of_its_pods():
        return sorted(
            pod.spec.node_name for pod in await cluster.client.list(PODS, Query("default"))
        )

    await until(nodes_of_its_pods, ["cpu", "gpu"])
    assert await cluster.taints("gpu") == [HELD]

    if word == "toleration":
        tolerant = daemon_set("csi", tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}])
        await cluster.client.patch(DAEMON_SETS, "csi", tolerant, "default")
    else:
        await controller.stop()
        await cluster.controller(settings={"isolation": {"ignoreDaemonSets": ["default/csi"]}})
    await until(lambda: cluster.taints("gpu"), [ENFORCED])


async def test_a_refused_taint_is_reported_and_the_inventory_goes_on(cluster, proxy):
    def refuse(request):
        if request.method == "PATCH" and "/nodes/" in request.path:
            return web.json_response({"message": "a policy says no"}, status=403)
        return None

    proxy.refuse = refuse
    await cluster.with_inventory(GPU, CPU, kubeconfig=proxy.kubeconfig())
    condition = await cluster.until_condition("gpu", "Isolated", "TaintRefused")
    assert (condition.status, "a policy says no" in condition.message) == ("False", True)
    proxy.refuse = lambda request: None
    await cluster.until_condition("gpu", "Isolated", "Tainted")


async def test_the_controller_watches_only_unscheduled_pods_and_warns_of_the_runtime_class(
    cluster, proxy
):
    settings = {"runtimeClassName": "nvidia"} | NO_RESYNC
    await cluster.with_inventory(GPU, CPU, settings=settings, kubeconfig=proxy.kubeconfig())
    await cluster.run(pod_with("too-big", {"cpu": "1000"}))
    await cluster.run(pod_with("missed", ONE_GPU))
    assert await cluster.until_placed("missed") == "gpu"
    await cluster.run(pod_with("tolerant", ONE_GPU, tolerations=BOTH))
    for name in ("missed", "tolerant"):
        [event] = await until(lambda name=name: cluster.events(name, "GPURuntimeClassMissing"))
        assert event["type"] == "Warning"
    assert gained(await cluster.pod("too-big")) == []

    everywhere = [request for request in proxy.requests if request.path == "/api/v1/pods"]
    asked = {(r.query["fieldSelector"].split(",")[0], "watch" in r.query) for r in everywhere}
    assert {field for field, _ in asked - {("spec.nodeName=gpu", False)}} == {"spec.nodeName="}


async def test_a_pod_that_tolerates_only_our_value_reaches_a_node_with_another(cluster):
    await cluster.fleet.add(GPU)
    cluster.kubectl("taint", "node", "gpu", "nvidia.com/gpu=true:NoSchedule")
    await cluster.controller()
    narrow = {"key": "nvidia.com/gpu", "value": "present"}
    await cluster.run(pod_with("narrow", ONE_GPU, tolerations=[narrow]))
    assert await cluster.until_placed("narrow") == "gpu"


@needs_dra
async def test_a_claim_that_comes_after_its_pod_is_noticed(cluster):
    await cluster.with_inventory(GPU, CPU, settings=NO_RESYNC)
    await cluster.run(claiming("network", resourceClaimName="network"))
    await cluster.run(claiming("direct", resourceClaimName="card"))
    await cluster.run(claiming("templated", resourceClaimTemplateName="card"))
    for name, device_class in (("network", "rdma.example.com"), ("card", "gpu.nvidia.com")):
        manifest = {"metadata": {"name": name}, "spec": claim_spec(device_class)}
        await cluster.client.create(CLAIMS, manifest, "default")
    template = {"metadata": {"name": "card"}, "spec": {"spec": claim_spec("mig.nvidia.com")}}
    await cluster.client.create(TEMPLATES, template, "default")

    async def gains():
        return [gained(await cluster.pod(name)) for name in ("network", "direct", "templated")]

    await until(gains, [[], BOTH, BOTH])


async def test_squatters_are_the_ordinary_pods_on_gpu_nodes(cluster):
    await cluster.client.create(DAEMON_SETS, daemon_set("csi"), "default")
    await cluster.with_inventory(GPU, CPU)
    if HAS_DRA:
        claim = {"metadata": {"name": "card"}, "spec": claim_spec("gpu.nvidia.com")}
        await cluster.client.create(CLAIMS, claim, "default")
        claims = [{"name": "c", "resourceClaimName": "card"}]
        await cluster.run(pod_with("claims", nodeName="gpu", resourceClaims=claims))
    for manifest in (
        pod_with("early", nodeName="gpu"),
        pod_with("elsewhere", nodeName="cpu"),
        pod_with("train", ONE_GPU, nodeName="gpu"),
    ):
        await cluster.run(manifest)
    assert squatters(cluster) == [["gpu", "default", "early", "no"]]


def squatters(cluster, *flags):
    output = gpuctl("squatters", *flags, "--kubeconfig", cluster.plane.kubeconfig).stdout
    return [line.split() for line in output.splitlines()[1:]]


async def test_our_own_pods_are_no_squatters(cluster):
    await cluster.with_inventory(GPU, CPU)
    await cluster.run(pod_with("controller", nodeName="gpu"))
    assert squatters(cluster) == [["gpu", "default", "controller", "no"]]
    assert squatters(cluster, "--namespace", "default") == []


async def test_squatters_are_judged_by_the_installed_settings(cluster):
    await cluster.with_inventory(GPU, CPU)
    tolerations = [{"key": "gpu", "operator": "Exists"}]
    await cluster.run(pod_with("guest", nodeName="gpu", tolerations=tolerations))
    await cluster.run(pod_with("train", {"example.com/card": "1"}, nodeName="gpu"))
    by_default = [["gpu", "default", "guest", "no"], ["gpu", "default", "train", "no"]]
    isolation = {"taint": {"key": "gpu"}, "extraResources": ["example.com/card"]}
    ours = ("--namespace", "kube-public")  # The shared cluster's own settings stay as they are.
    stored = (*ours, "configmap", SETTINGS_MAP)
    content = json.dumps({"isolation": isolation})
    cluster.kubectl("create", *stored, f"--from-literal=settings.json={content}")
    try:
        assert squatters(cluster, *ours) == [["gpu", "default", "guest", "yes"]]
        assert squatters(cluster, *ours, "--config", cluster.file({"isolation": {}})) == by_default

        cluster.kubectl("patch", *stored, "--patch", '{"data": {"settings.json": "{"}}')
        assert squatters(cluster, *ours) == by_default
        warning = gpuctl("squatters", *ours, "--kubeconfig", cluster.plane.kubeconfig).stderr
        assert "by the default settings" in warning
    finally:
        cluster.kubectl("delete", *stored)
