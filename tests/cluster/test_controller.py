"""The controller process against the real API server."""

import signal
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import CONTROLLER, NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.crds import CRDS
from gpu_control_plane.kube.errors import APIError
from gpu_control_plane.kube.resources import LEASES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import stand_in_for_nfd
from gpu_control_plane.sandbox.crds import install_crds, node_feature_crd
from gpu_control_plane.sandbox.machines import T4, machine, mixed_fleet
from tests.support.cluster import until
from tests.support.commands import error_of, gpuctl
from tests.support.world import agent_pod, eight_h100, rows, with_card

HOST = eight_h100()
NO_RESYNC = {"inventory": {"resyncPeriod": "1h"}}


@pytest.mark.smoke
async def test_a_mixed_fleet_takes_two_writes_an_object(cluster):
    controller = await cluster.with_inventory(*mixed_fleet(7))
    devices, states = await cluster.client.list(DEVICES), await cluster.client.list(NODE_STATES)
    assert (len(devices), len(states)) == (16, 6)
    await controller.plan_again(7)
    assert await controller.metrics('rest_client_requests_total{code="409"') == {}
    assert await controller.metrics('rest_client_requests_total{code="200",method="PUT"}') == {
        'rest_client_requests_total{code="200",method="PUT"}': 16 + 6
    }

    node = await cluster.client.get(NODES, "sim-t4-1")
    [owner] = (await cluster.devices("sim-t4-1"))[0].metadata.owner_references
    assert (owner.kind, owner.name, owner.uid) == ("Node", "sim-t4-1", node.metadata.uid)

    table = cluster.kubectl("get", "gpu")
    assert "MEMORY-MIB" in table
    assert "Tesla T4" in table
    assert "580.95.05" in cluster.kubectl("get", "gns", "sim-t4-1")


async def test_deleted_objects_return_with_a_decision_made_a_moment_before(cluster):
    await cluster.with_inventory(HOST, settings=NO_RESYNC)
    await cluster.decide("n-gpu-0", approved=True)
    await cluster.fleet.change(HOST.without(0))
    await cluster.until_slots("n", range(1, 8))

    await cluster.decide("n-gpu-3", {"team": "a"}, cordoned=True)
    await cluster.client.delete(DEVICES, "n-gpu-3")
    await cluster.client.delete(NODE_STATES, "n")
    assert (await cluster.until_state("n-gpu-3", "Cordoned")).metadata.labels["team"] == "a"
    await cluster.until_condition("n", "DevicesMissing", "CardsMissing")
    await cluster.fleet.change(HOST)
    await cluster.until_state("n-gpu-0", "Ready")


async def test_edits_to_our_status_and_labels_are_put_right(cluster):
    await cluster.with_inventory(HOST, settings=NO_RESYNC)
    before, status = (await cluster.devices("n"))[0], await cluster.status("n")

    labels = {"gpu.deckhouse.io/uuid": "GPU-forged", "gpu.deckhouse.io/node": None}
    await cluster.client.patch(DEVICES, "n-gpu-0", {"metadata": {"labels": labels}})
    forged = {"state": "Ready", "hardware": {"uuid": "GPU-forged", "serial": "forged"}}
    await cluster.client.patch(DEVICES, "n-gpu-0", {"status": forged}, sub="status")
    await cluster.client.patch(NODE_STATES, "n", {"status": {"devices": None}}, sub="status")

    await cluster.until_device(
        "n-gpu-0",
        lambda d: (d.metadata.labels, d.status) == (before.metadata.labels, before.status),
    )
    await until(lambda: cluster.status("n"), status)


async def test_settings_and_labels_take_effect(cluster):
    selector = {"matchLabels": {"team": "a"}}
    settings = {"deviceApproval": {"mode": "Selector", "selector": selector}} | NO_RESYNC
    await cluster.with_inventory(HOST, settings=settings)
    await cluster.decide("n-gpu-0", {"team": "a"})
    await cluster.until_state("n-gpu-0", "Ready")

    off = {"metadata": {"labels": {"gpu.deckhouse.io/enabled": "false"}}}
    await cluster.client.patch(NODES, "n", off)
    assert (await cluster.until_state("n-gpu-0", "Discovered")).status.managed is False


async def test_forget_is_an_annotation_that_the_controller_removes(cluster):
    await cluster.with_inventory(HOST)
    await cluster.fleet.change(HOST.without(2))
    condition = await cluster.until_condition("n", "DevicesMissing", "CardsMissing")
    gpuctl(
        *condition.message.partition("gpuctl ")[2].split(), "--kubeconfig", cluster.plane.kubeconfig
    )
    await cluster.until_condition("n", "DevicesMissing", "NoneMissing")

    async def annotations():
        return (await cluster.client.get(NODE_STATES, "n")).metadata.annotations

    await until(annotations, {})


async def test_deadlines_are_kept_without_a_resync(cluster):
    settings = {"inventory": {"resyncPeriod": "1h", "retention": "2s"}}
    await cluster.with_inventory(HOST, settings=settings)
    pod = agent_pod("n", ready=False, since=datetime.now(UTC) - timedelta(seconds=58))
    await until(lambda: cluster.client.create(PODS, pod, NAMESPACE))
    await cluster.client.patch(PODS, "agent-n", {"status": pod["status"]}, NAMESPACE, "status")
    await cluster.until_condition("n", "ReadyForPooling", "AgentNotReady")

    await cluster.decide("n-gpu-0", cordoned=True)
    await cluster.client.delete(NODES, "n")
    await until(lambda: cluster.client.list(NODE_STATES), [])


async def test_events_and_metrics_follow_the_inventory(cluster):
    controller = await cluster.with_inventory(HOST)
    await cluster.fleet.change(with_card(HOST, 1, fault="Xid79").without(5))
    await cluster.until_condition("n", "DevicesMissing", "CardsMissing")

    for reason, device in (("GPUDeviceFaulted", "n-gpu-1"), ("GPUDeviceRemoved", "n-gpu-5")):
        [event] = await until(lambda reason=reason: cluster.events("n", reason))
        assert (event["type"], event["message"].split()[0]) == ("Warning", device)
    assert "GPUDeviceFaulted" in cluster.kubectl("describe", "node", "n")

    await controller.plan_again(1)
    families = text_string_to_metric_families((await controller.get("/metrics"))[1])
    assert {"workqueue_depth", "leader_election_master_status"} < {f.name for f in families}
    assert {
        'gpu_inventory_devices_total{node="n"}': 7,
        'gpu_inventory_devices_state{node="n",state="Faulted"}': 1,
        'gpu_inventory_devices_state{node="n",state="Ready"}': 0,
        'gpu_inventory_condition{node="n",condition="DevicesMissing"}': 1,
        'gpu_inventory_condition{node="n",condition="DriverMissing"}': 0,
    }.items() <= (await controller.metrics()).items()

    await cluster.client.delete(NODES, "n")
    await until(lambda: controller.metrics("gpu_inventory"), {})
    await until(lambda: cluster.client.list(NODE_STATES), [])


async def test_a_malformed_report_spoils_only_its_own_node(cluster):
    await cluster.fleet.add(machine("bad", T4))
    report = manifests.report(machine("bad", T4), NAMESPACE)
    rows(report, "gpu.device")[0]["address"] = "\u2603" * 10_000
    await cluster.publish(report)
    await cluster.with_inventory(HOST)
    condition = await cluster.until_condition("bad", "InventoryComplete", "MalformedReport")
    assert "gpu.device[0].address" in condition.message


async def test_a_row_without_a_vendor_voids_the_report_and_removes_no_card(cluster):
    await cluster.with_inventory(HOST)
    before = await cluster.until_slots("n", range(8))
    for vendor in ("ffff", "0000"):
        report = manifests.report(HOST, NAMESPACE)
        rows(report, "gpu.device")[2]["vendor"] = vendor
        await cluster.publish(report)
        condition = await cluster.until_condition("n", "InventoryComplete", "MalformedReport")
        assert f"gpu.device[2].vendor is '{vendor}'" in condition.message
        await cluster.publish(manifests.report(HOST, NAMESPACE))
        await cluster.until_condition("n", "InventoryComplete", "SourcesAgree")
    assert (await cluster.devices("n"))[2].metadata.uid == before[2].metadata.uid


@pytest.mark.parametrize("name", ["ip-10-0-0-1.example.com", "a" * 70, "b." * 126 + "b"])
async def test_long_names_are_accepted_by_the_api_server(cluster, name):
    await cluster.with_inventory(machine(name, replace(T4, product="Very " * 30 + "(TM) Long")))
    [device] = await cluster.client.list(DEVICES)
    assert device.status.node_name == name
    assert device.status.hardware.product.endswith("(TM) Long")
    assert device.status.hardware.uuid
    await until(lambda: cluster.events(name, "GPUDeviceDetected"))


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"metadata": {"name": "card"}}, "is named <node>-gpu-<slot>"),
        ({"metadata": {"name": "n-gpu-0"}, "spec": {"approved": "yes"}}, "spec.approved"),
    ],
)
async def test_the_api_server_refuses_a_bad_device(cluster, manifest, message):
    with pytest.raises(APIError, match=message):
        await cluster.client.create(DEVICES, manifest)


async def test_nothing_is_planned_before_every_cache_has_synced(cluster, proxy):
    await (await cluster.with_inventory(HOST)).stop()
    devices = await cluster.devices("n")

    proxy.refuse = lambda r: web.Response(status=403) if r.path.endswith("/nodes") else None
    controller = cluster.start("controller", "--no-leader-elect", kubeconfig=proxy.kubeconfig())
    await until(lambda: sum(r.path.endswith("/nodes") for r in proxy.requests) >= 3)
    status, reason = await controller.get("/readyz")
    assert (status, await controller.plans()) == (503, 0)
    assert "nodes: " in reason
    assert "403" in reason

    proxy.refuse = lambda request: None
    await (await controller.ready()).plan_again(1)
    assert await cluster.devices("n") == devices


async def test_refused_writes_are_retried_and_refused_events_delay_nothing(cluster, proxy):
    refusals = [500, 429, 403, 503]

    def refuse(request):
        if "/events" in request.path:
            return web.Response(status=429, headers={"Retry-After": "300"})
        if "/gpu" in request.path and request.method != "GET" and refusals:
            return web.Response(status=refusals.pop(), headers={"Retry-After": "1"})
        return None

    proxy.refuse = refuse
    controller = await cluster.with_inventory(
        HOST, settings=NO_RESYNC, kubeconfig=proxy.kubeconfig()
    )
    assert refusals == []
    assert "429" in controller.log()
    await controller.stop()


async def test_a_standby_serves_the_inventory_and_takes_over(cluster):
    leader = await cluster.with_inventory(HOST)
    await leader.plan_again(1)
    standby = await cluster.controller()
    await until(lambda: standby.metrics("gpu_inventory"), await leader.metrics("gpu_inventory"))
    assert await standby.plans() == 0
    assert list((await standby.metrics("leader_election")).values()) == [0]

    await leader.stop()
    await cluster.decide("n-gpu-0", cordoned=True)
    await cluster.until_state("n-gpu-0", "Cordoned")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_releases_the_lease(cluster, stop):
    controller = await cluster.with_inventory(HOST)
    controller.process.send_signal(stop)
    assert await controller.exit_status() == 0
    assert (await cluster.client.get(LEASES, CONTROLLER, NAMESPACE)).spec.holder_identity == ""


async def test_the_leader_exits_when_it_loses_the_lease(cluster):
    controller = await cluster.with_inventory(HOST)
    await cluster.client.patch(LEASES, CONTROLLER, {"spec": {"holderIdentity": "other"}}, NAMESPACE)
    assert await controller.exit_status() == 1
    assert controller.log().splitlines()[-1].startswith("error: lost the lease")
    assert (await cluster.client.get(LEASES, CONTROLLER, NAMESPACE)).spec.holder_identity == "other"


async def test_a_taken_port_is_one_line(cluster):
    address = (await cluster.controller()).address
    flags = ("--kubeconfig", cluster.plane.kubeconfig, "--metrics-address", address)
    assert error_of("controller", *flags).endswith(f"{address}: Address already in use")


@pytest.mark.long
async def test_it_waits_for_nfds_crd_and_outlives_it_and_the_api_server(bare_cluster):
    cluster, plane = bare_cluster, bare_cluster.plane
    await stand_in_for_nfd(plane, cluster.client)
    cluster.helm.install()
    await cluster.client.delete(CRDS, NODE_FEATURES.full_name)
    await until(lambda: NODE_FEATURES.full_name not in cluster.kubectl("get", "crds"))
    controller = cluster.start("controller", "--no-leader-elect")

    async def lacks_the_crd():
        status, reason = await controller.get("/readyz")
        return status == 503 and "does not serve nodefeatures.nfd.k8s-sigs.io" in reason

    await until(lacks_the_crd)
    assert await controller.get("/healthz") == (200, "ok\n")

    await install_crds(cluster.client, [node_feature_crd()], plane.processes)
    await controller.ready()
    await cluster.fleet.add(HOST)
    await cluster.until_condition("n", "ReadyForPooling", "Ready")
    devices = await cluster.devices("n")

    await cluster.client.delete(CRDS, NODE_FEATURES.full_name)
    await cluster.until_condition("n", "InventoryComplete", "NodeFeatureMissing")
    await until(lacks_the_crd)
    assert await cluster.devices("n") == devices

    plane.processes.stop("kube-apiserver")
    await plane.start_api_server()
    await install_crds(cluster.client, [node_feature_crd()], plane.processes)
    await cluster.fleet.change(HOST.without(0))
    await cluster.until_slots("n", range(1, 8))
    await controller.ready()
