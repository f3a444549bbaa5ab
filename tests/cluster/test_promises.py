"""The promises of docs/architecture.md, with a real controller and a real API server."""

from gpu_control_plane.api.device import DEVICES, DeviceSpec
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import L40S, RTX_4090, machine, mixed_fleet
from tests.support.admission import BOTH, pod_with
from tests.support.cluster import gained, until
from tests.support.world import eight_h100, swapped, with_card

HOST = eight_h100()


async def test_promise_1_missing_data_is_not_missing_hardware(cluster):
    controller = await cluster.with_inventory(HOST, machine("cpu"))
    devices, status = await cluster.devices("n"), await cluster.status("n")

    await cluster.client.delete(NODE_FEATURES, "n", manifests.NFD_NAMESPACE)
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
    await cluster.client.patch(NODES, "n", {"metadata": {"labels": None}})
    await cluster.until_condition("n", "InventoryComplete", "NodeFeatureMissing")
    await cluster.until_condition("n", "DriverMissing", "AgentReportMissing")
    await controller.plan_again(3)

    assert await cluster.devices("n") == devices, "not even a resourceVersion moves"
    assert await cluster.taints("n") == ["nvidia.com/gpu=present:NoSchedule"]
    after = await cluster.status("n")
    assert (after.driver, after.devices, after.missing_devices) == (
        status.driver,
        status.devices,
        (),
    )


async def test_promise_2_a_decision_returns_with_its_card(cluster):
    await cluster.with_inventory(HOST)
    await cluster.decide("n-gpu-2", {"team": "a"}, approved=True)
    await cluster.until_state("n-gpu-2", "Ready")
    others = await cluster.devices("n")
    del others[2]

    await cluster.fleet.change(HOST.without(2))
    assert await cluster.until_slots("n", sorted(others)) == others
    [entry] = (await cluster.status("n")).missing_devices
    assert (entry.name, entry.hardware.uuid) == ("n-gpu-2", HOST.cards[2].uuid)

    await cluster.fleet.change(HOST)
    device = await cluster.until_state("n-gpu-2", "Ready")
    assert (device.spec.approved, device.metadata.labels["team"]) == (True, "a")
    await cluster.until_condition("n", "DevicesMissing", "NoneMissing")


async def test_promise_2_swapped_cards_keep_their_own_decisions(cluster):
    await cluster.with_inventory(HOST)
    await cluster.decide("n-gpu-1", approved=True)
    await cluster.decide("n-gpu-6", cordoned=True)
    await cluster.fleet.change(swapped(HOST, 1, 6))

    for slot, other, spec in ((1, 6, DeviceSpec(True)), (6, 1, DeviceSpec(cordoned=True))):
        address = HOST.cards[other].address
        device = await cluster.until_device(
            f"n-gpu-{slot}", lambda d, address=address: d.status.hardware.pci.address == address
        )
        assert (device.status.hardware.uuid, device.spec) == (HOST.cards[slot].uuid, spec)


async def test_promise_2_a_decision_never_passes_to_a_replacement(cluster):
    await cluster.with_inventory(HOST)
    await cluster.decide("n-gpu-2", approved=True)
    await cluster.fleet.change(with_card(HOST, 2, uuid="GPU-new"))
    devices = await cluster.until_slots("n", [0, 1, 3, 4, 5, 6, 7, 8])
    assert {device.spec for device in devices.values()} == {DeviceSpec()}


async def test_promise_2_a_cordon_survives_the_node_and_a_restart(cluster):
    controller = await cluster.with_inventory(HOST)
    await cluster.decide("n-gpu-4", cordoned=True)
    await cluster.client.delete(NODES, "n")
    await cluster.until_slots("n", [])
    await cluster.until_condition("n", "ReadyForPooling", "NodeGone")
    assert await controller.metrics("gpu_inventory") == {}

    await controller.stop()
    await cluster.fleet.add(HOST)
    await cluster.controller()
    devices = await cluster.until_slots("n", range(8))
    assert [slot for slot, device in devices.items() if device.spec.cordoned] == [4]


async def test_promise_3_a_fact_is_measured_or_absent(cluster):
    await cluster.fleet.add(machine("unlike", L40S, RTX_4090))
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-unlike", NAMESPACE)
    await cluster.controller()
    await cluster.until_slots("unlike", [0, 1])

    stored = await cluster.client.get(DEVICES.untyped(), "unlike-gpu-0")
    assert stored["status"]["hardware"] == {
        "product": "NVIDIA L40S",
        "pci": {"vendor": "10de", "device": "26b9", "class": "0302"},
    }
    assert stored["metadata"]["labels"] == {
        "gpu.deckhouse.io/node": "unlike",
        "gpu.deckhouse.io/pci-device": "26b9",
    }


async def test_promise_4_a_settled_cluster_sees_no_writes(cluster):
    fleet = mixed_fleet(7)
    controller = await cluster.with_inventory(*fleet)
    await cluster.decide("sim-h100-1-gpu-1", {"team": "a"}, cordoned=True)
    await cluster.fleet.change(with_card(fleet[0], 3, fault="Xid79").without(1))
    await cluster.until_condition("sim-h100-1", "DevicesMissing", "CardsMissing")
    await cluster.until_condition("sim-h100-1", "InventoryComplete", "SourcesAgree")
    await cluster.until_slots("sim-h100-1", [0, 2, 3, 4, 5, 6, 7])
    before = await cluster.writes_once_quiet(controller, 3 * len(fleet))

    heartbeat = {"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "Beat"}]}}
    await cluster.client.patch(NODES, "sim-t4-1", heartbeat, sub="status")
    await controller.plan_again(2 * len(fleet))
    await controller.stop()
    await (await cluster.controller()).plan_again(2 * len(fleet))

    assert await cluster.writes() == before + 1, "only the heartbeat"


async def test_promise_5_other_peoples_labels_and_conditions_survive(cluster):
    await cluster.with_inventory(HOST)
    theirs = {"labels": {"gpu.deckhouse.io/rack": "7"}, "annotations": {"example.com/note": "x"}}
    for resource, name in ((DEVICES, "n-gpu-0"), (NODE_STATES, "n")):
        stored = await cluster.client.patch(resource.untyped(), name, {"metadata": theirs})
        conditions = [*stored["status"]["conditions"], {"type": "Billed", "status": "True"}]
        await cluster.client.patch(
            resource, name, {"status": {"conditions": conditions}}, sub="status"
        )

    await cluster.fleet.change(with_card(HOST, 0, address="0000:01:00.0", fault="Xid79"))
    await until(lambda: cluster.events("n", "GPUDeviceFaulted"))
    await cluster.client.delete(NODE_FEATURES, "n", manifests.NFD_NAMESPACE)
    await cluster.until_condition("n", "InventoryComplete", "NodeFeatureMissing")

    for resource, name in ((DEVICES, "n-gpu-0"), (NODE_STATES, "n")):
        obj = await cluster.client.get(resource, name)
        assert obj.metadata.labels["gpu.deckhouse.io/rack"] == "7"
        assert obj.metadata.annotations["example.com/note"] == "x"
        assert "Billed" in [condition.type for condition in obj.status.conditions]


async def test_promise_5_a_taint_added_between_our_read_and_our_write_survives(cluster, proxy):
    interruptions = ["example.com/first=1:NoSchedule", "example.com/second:NoExecute"]

    async def interrupt(request):
        if request.method == "PATCH" and request.path.endswith("/nodes/n") and interruptions:
            cluster.kubectl("taint", "node", "n", interruptions.pop())

    theirs, proxy.before = set(interruptions), interrupt
    controller = await cluster.with_inventory(HOST, machine("cpu"), kubeconfig=proxy.kubeconfig())
    assert set(await cluster.taints("n")) == {*theirs, "nvidia.com/gpu=present:NoSchedule"}

    await controller.stop()
    await cluster.controller(settings={"isolation": {"enabled": False}})
    await cluster.until_condition("n", "Isolated", "Disabled")
    assert set(await cluster.taints("n")) == theirs
    assert (
        (await cluster.client.get(NODES, "n"))
        .metadata.annotations.keys()
        .isdisjoint({"gpu.deckhouse.io/taint"})
    )


async def test_promise_6_ordinary_pods_start_without_us_and_no_gpu_pod_stays_stuck(cluster):
    controller = await cluster.with_inventory(HOST, machine("cpu"))
    for service in (await cluster.webhook(), controller):
        await service.stop()

    own = {
        "key": "example.com/x",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 5,
    }
    await cluster.run(pod_with("gpu", {"nvidia.com/gpu": "1"}, tolerations=[own]))
    await cluster.run(pod_with("web"))
    assert await cluster.until_placed("web") == "cpu"
    assert "untolerated taint" in await cluster.until_unschedulable("gpu")

    await cluster.controller()
    assert await cluster.until_placed("gpu") == "n"
    assert gained(await cluster.pod("gpu")) == [own, *BOTH]
    await until(lambda: cluster.events("gpu", "GPUTolerationAdded"))
