"""The agent process, the controller and the decision commands, on the real API server."""

import json

import pytest
from aiohttp import web

from gpu_control_plane.api.device import DeviceSpec
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.pool import POOLS, Capacity
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import A100, T4, machine
from tests.released.kubelet import Kubelet
from tests.support.cluster import until
from tests.support.commands import error_of, gpuctl
from tests.support.toolkit import MAIN, RUNTIME, containerd
from tests.support.world import rows

HOST = machine("n", A100, T4)
FIRST, SECOND = HOST.cards


@pytest.fixture
async def registered(cluster, node):
    node.build(HOST)
    await cluster.client.create(NODES, manifests.node(HOST))
    await cluster.publish(manifests.worker_feature(HOST))


def ctl(cluster, *args, **options):
    return gpuctl(*args, "--kubeconfig", cluster.plane.kubeconfig, **options)


async def report(cluster):
    return await cluster.client.get(NODE_FEATURES, "gpu-agent-n", NAMESPACE)


async def attribute(cluster, name):
    return (await report(cluster))["spec"]["features"]["attributes"]["gpu.node"]["elements"].get(
        name
    )


async def second_cards_fault(cluster):
    return rows(await report(cluster), "gpu.device")[1].get("fault")


@pytest.mark.usefixtures("registered")
async def test_from_the_hardware_to_the_devices_and_back(cluster, node):
    await cluster.controller()
    node.allocations = [("train", "nvidia.com/gpu", FIRST.uuid)]
    with node.kubelet():
        agent = await cluster.agent(node).ready()
        await cluster.until_condition("n", "ReadyForPooling", "Ready")
        await until(lambda: attribute(cluster, "cuda"), "ready")
        held = await cluster.until_state("n-gpu-0", "InUse")
    assert (held.status.hardware.uuid, held.status.holders[0].pod) == (FIRST.uuid, "train")

    node.driver(SECOND.address, xid=79)
    await cluster.until_state("n-gpu-1", "Faulted")
    await agent.stop()
    assert node.processes_with_the_driver() == []
    before = await report(cluster)
    await cluster.agent(node).ready()
    assert await report(cluster) == before, "a restart keeps the fault, and holders without kubelet"

    assert "Xid79" in ctl(cluster, "acknowledge", "n-gpu-1").stdout
    await cluster.until_state("n-gpu-1", "Discovered")
    await until(lambda: cluster.events("n", "GPUDeviceRecovered"))

    node.write(MAIN, "")
    await cluster.until_condition("n", "ToolkitMissing", "RuntimeNotConfigured")
    node.unplug(SECOND.address)
    await cluster.until_slots("n", [0])


@pytest.mark.usefixtures("registered")
async def test_a_card_is_healthy_only_while_a_container_would_get_it(cluster, node, proxy):
    def health():
        return {state for _, _, state in kubelet.offered()}

    node.write(MAIN, containerd(nvidia=RUNTIME, cdi=False))
    node.driver(cuda="error 802")
    settings = {"deviceApproval": {"mode": "Automatic"}, "runtimeClassName": "gpu"}
    await cluster.controller(settings=settings)
    await cluster.client.create(POOLS, manifests.pool("a"))
    cluster.kubectl("label", "node", "n", "gpu.deckhouse.io/allocator=pools")
    with Kubelet(node.root, []) as kubelet:
        flags = ("--device-list-strategy=auto", "--runtime-class=gpu")
        agent = cluster.agent(node, *flags)
        await cluster.until_condition("n", "ToolkitMissing", "RuntimeClassNotFound")
        await until(health, {"Unhealthy"})

        explained = ctl(
            cluster, "explain", "node", "n", "--config", cluster.file(settings), status=1
        )
        manifest = json.loads(explained.stdout.rpartition("Next:")[2].split("'")[1])
        cluster.kubectl("create", "-f", cluster.file(manifest))
        try:
            await cluster.until_condition("n", "ToolkitMissing", "CudaError802")
            assert health() == {"Unhealthy"}
            node.driver(cuda=None)
            await until(health, {"Healthy"})

            # Without the API server it cannot know the class's handler, and changes nothing.
            await agent.stop()
            proxy.refuse = lambda request: web.Response(status=503)
            agent = cluster.agent(node, *flags, kubeconfig=proxy.kubeconfig())
            node.driver(SECOND.address, ecc=1)
            await until(
                lambda: ["gpu.deckhouse.io/a", SECOND.uuid, "Unhealthy"] in kubelet.offered()
            )
            assert health() == {"Healthy", "Unhealthy"}
            proxy.mend()

            node.write(MAIN, containerd(cdi=False))
            await until(health, {"Unhealthy"})
            await cluster.until_device(
                "n-gpu-0", lambda d: "HandlerNotConfigured" in d.status.pools[0].message
            )
            await cluster.until_pool("a", "Waiting", Capacity(1, 0, 0))
        finally:
            cluster.kubectl("delete", "runtimeclass", "gpu")


@pytest.mark.usefixtures("registered")
async def test_the_agent_withdraws_from_a_node_that_deckhouse_takes(cluster, node):
    def offered():
        return {device for _, device, _ in kubelet.offered()}

    controller = await cluster.controller(settings={"deviceApproval": {"mode": "Automatic"}})
    await cluster.client.create(POOLS, manifests.pool("a"))
    cluster.kubectl("label", "node", "n", "gpu.deckhouse.io/allocator=pools")
    with Kubelet(node.root, []) as kubelet:
        cluster.agent(node)
        await cluster.until_pool("a", "Ready", Capacity(2, 0, 2))
        cluster.kubectl("label", "node", "n", "node.deckhouse.io/gpu=")
        await cluster.until_pool("a", "ServedByDeckhouse", Capacity())
        await until(offered, set())
        assert "cannot honour a cordon" in ctl(cluster, "cordon", "n-gpu-1").stderr

        cluster.kubectl("label", "node", "n", "node.deckhouse.io/gpu-")
        await until(offered, {FIRST.uuid, SECOND.uuid})
        # The devices still name their pool, so this is the agent's own decision.
        await controller.stop()
        cluster.kubectl("label", "node", "n", "gpu.deckhouse.io/vendor=nvidia")
        await until(offered, set())


@pytest.mark.usefixtures("registered")
async def test_the_report_is_written_on_change_only_and_through_outages(cluster, node, proxy):
    agent = await cluster.agent(node, kubeconfig=proxy.kubeconfig()).ready()
    first = await report(cluster)
    assert [request.method for request in proxy.requests if request.method != "GET"] == ["POST"]
    await until(lambda: sum("watch" in request.query for request in proxy.requests) >= 3)
    watches = [request.query for request in proxy.requests if "watch" in request.query]
    assert sorted(q.get("fieldSelector") or q["labelSelector"] for q in watches) == [
        "gpu.deckhouse.io/node=n",
        "metadata.name=gpu-agent-n",
        "metadata.name=n",
    ]

    await cluster.client.delete(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
    assert (await until(lambda: report(cluster)))["spec"] == first["spec"]

    proxy.refuse = lambda request: web.Response(status=503)
    proxy.cut()
    node.driver(SECOND.address, ecc=1)
    await until(lambda: any(request.method == "PATCH" for request in proxy.requests))
    assert await agent.get("/readyz") == (200, "ok\n")
    proxy.refuse = lambda request: None

    await until(lambda: second_cards_fault(cluster), "UncorrectedECC")
    assert (await report(cluster))["metadata"]["generation"] == 2


@pytest.mark.usefixtures("registered")
async def test_without_an_authority_of_its_own_it_trusts_the_systems(cluster, node, monkeypatch):
    kubeconfig = cluster.kubeconfig_of("agent")
    del kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]
    monkeypatch.setenv("SSL_CERT_FILE", str(cluster.plane.kubeconfig.with_name("ca.crt")))
    await cluster.agent(node, kubeconfig=kubeconfig).ready()
    assert len(rows(await report(cluster), "gpu.device")) == 2


@pytest.mark.usefixtures("registered")
async def test_a_failed_scan_publishes_nothing(cluster, node):
    agent = await cluster.agent(node).ready()
    before = await report(cluster)
    (node.root / "sys/bus/pci").rename(node.root / "sys/bus/gone")

    async def status():
        return (await agent.get("/readyz"))[0]

    await until(status, 503)
    assert await report(cluster) == before


@pytest.mark.usefixtures("registered")
async def test_a_hung_kernel_delays_no_fault_and_mig_manager_ends_it(cluster, node):
    node.driver(cuda="hang")
    with node.kubelet():
        cluster.agent(node, "--deadline=1h")
        await until(node.cuda_runs)
        node.driver(SECOND.address, xid=79)
        await until(lambda: second_cards_fault(cluster), "Xid79")

        label = "nvidia.com/gpu.deploy.device-plugin"
        cluster.kubectl("label", "node", "n", f"{label}=paused-for-mig-change")
        await until(lambda: attribute(cluster, "paused"))
        assert node.processes_with_the_driver() == []
        node.driver(cuda=None)
        cluster.kubectl("label", "node", "n", f"{label}=true", "--overwrite")
        await until(lambda: attribute(cluster, "cuda"), "ready")


@pytest.mark.usefixtures("registered")
async def test_pause_frees_the_driver_and_outlives_a_restart(cluster, node):
    agent = await cluster.agent(node).ready()
    assert ctl(cluster, "pause", "n").stdout == "n paused\n"
    paused = await report(cluster)
    await agent.stop()
    await cluster.agent(node).ready()
    assert (await report(cluster), node.processes_with_the_driver()) == (paused, [])
    assert rows(paused, "gpu.device")[0]["uuid"] == FIRST.uuid

    ctl(cluster, "resume", "n")
    await until(node.processes_with_the_driver)
    assert node.cuda_runs() == [], "without kubelet, any card may be in use"


async def test_decisions_by_name_and_by_selector(cluster):
    await cluster.with_inventory(HOST)

    async def specs():
        return [device.spec for device in (await cluster.devices("n")).values()]

    flags = ("--kubeconfig", cluster.plane.kubeconfig)
    assert "no GPUDevice n-gpu-9" in error_of("approve", "n-gpu-0", "n-gpu-9", *flags)
    assert "no fault to acknowledge" in error_of("acknowledge", "n-gpu-0", *flags)
    assert await specs() == [DeviceSpec(), DeviceSpec()]

    ctl(cluster, "approve", "-l", "gpu.deckhouse.io/architecture=Ampere")
    ctl(cluster, "approve", "--deny", "n-gpu-1")
    assert "cannot honour a cordon" in ctl(cluster, "cordon", "n-gpu-1").stderr
    assert await specs() == [DeviceSpec(True), DeviceSpec(False, cordoned=True)]

    cluster.kubectl("label", "node", "n", "gpu.deckhouse.io/allocator=pools")
    again = ctl(cluster, "cordon", "n-gpu-1")
    assert (again.stdout, again.stderr) == ("n-gpu-1 already cordoned\n", "")
    ctl(cluster, "uncordon", "n-gpu-1")
    ctl(cluster, "approve", "--reset", "n-gpu-1")
    assert await specs() == [DeviceSpec(True), DeviceSpec()]

    assert "cannot be forgotten" in error_of("forget", "n-gpu-0", *flags)
    await cluster.fleet.change(HOST.without(0))
    await cluster.until_slots("n", [1])
    ctl(cluster, "forget", "-l", "gpu.deckhouse.io/architecture in (Ampere, Hopper)")
    await cluster.until_condition("n", "DevicesMissing", "NoneMissing")
    assert (await cluster.status("n")).decisions == ()
