"""Promise 2 through a backup and a restore, with the real garbage collector running."""

import random
from dataclasses import replace

import pytest

from gpu_control_plane.api.backup import BACKUPS
from gpu_control_plane.api.device import DEVICES, DeviceSpec
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from tests.support.cluster import until
from tests.support.gitops import back_up, lose_our_objects, restore
from tests.support.scene import ALONE

HOST = machine("n", H100, H100, H100)
# Its cards have no UUID.
DRIVERLESS = replace(machine("d", T4, A100), has_driver=False)


async def decisions(cluster):
    return {
        device.status.hardware.uuid or device.status.hardware.pci.device: (
            device.spec,
            device.metadata.labels.get("team"),
        )
        for device in await cluster.client.list(DEVICES)
    }


async def until_backups_are_our_own(cluster):
    async def own():
        backups = await cluster.client.list(BACKUPS)
        return [(len(b.spec.decisions), b.status.uid == b.metadata.uid) for b in backups]

    await until(own, [(1, True), (3, True)])


@pytest.mark.parametrize(
    ("owners", "order"),
    [
        (False, "nodes controller restore"),
        (False, "nodes restore controller"),
        (False, "controller restore nodes"),
        (True, "nodes restore collected controller"),
        (True, "controller nodes restore"),
    ],
)
@pytest.mark.long
async def test_promise_2_a_restore_keeps_every_decision(cluster, owners, order):
    await cluster.fleet.add_all([HOST, DRIVERLESS])
    controller = await cluster.controller(ALONE)
    await cluster.until_slots("n", [0, 1, 2])
    await cluster.until_slots("d", [0, 1])
    await cluster.decide("n-gpu-0", {"team": "a"}, cordoned=True)
    await cluster.decide("n-gpu-1", approved=False)
    await cluster.decide("n-gpu-2", {"team": "b"}, approved=True)
    await cluster.decide("d-gpu-1", cordoned=True)
    await until_backups_are_our_own(cluster)
    expected = await decisions(cluster)
    assert expected[HOST.cards[0].uuid] == (DeviceSpec(cordoned=True), "a")

    # With its first card missing, the new cluster gives the node's other cards other names.
    await cluster.fleet.change(HOST.without(0))
    await cluster.until_slots("n", [1, 2])
    await cluster.writes_once_quiet(controller, 2)
    backup = await back_up(cluster.client, owners=owners)

    await controller.stop()
    await cluster.client.delete(NODES, "")
    await cluster.client.delete(NODE_FEATURES, "", NAMESPACE)
    await lose_our_objects(cluster.client)
    done = set()
    for step in order.split():
        if step == "nodes":
            await cluster.fleet.add_all([HOST.without(0), DRIVERLESS])
        elif step == "controller":
            controller = await cluster.controller(ALONE)
        elif step == "restore":
            await restore(cluster.client, backup, random.Random(order))
        else:
            await until(lambda: cluster.client.list(DEVICES), [])
        done.add(step)
        if done == {"nodes", "controller"}:
            await cluster.until_slots("n", [0, 1])
            await cluster.until_slots("d", [0, 1])

    await cluster.until_condition("n", "DevicesMissing", "CardsMissing")
    await cluster.fleet.change(HOST)
    await until(lambda: decisions(cluster), expected)
    await until_backups_are_our_own(cluster)
    await cluster.writes_once_quiet(controller, 4)
    for node in "nd":
        assert await cluster.events(node, "GPUDecisionsDropped") == []
        await until(lambda node=node: cluster.events(node, "GPUDecisionsRestored"))


async def test_decisions_expire_when_a_nodes_name_is_used_again(cluster):
    await cluster.with_inventory(HOST, settings={"inventory": {"retention": "3s"}})
    await cluster.decide("n-gpu-0", cordoned=True)
    await cluster.decide("n-gpu-1", cordoned=True)
    await cluster.fleet.change(HOST.without(1))
    await cluster.until_slots("n", [0, 2])
    await until(lambda: cluster.client.list(BACKUPS))

    await cluster.client.delete(NODES, "n")
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
    card = replace(HOST.cards[0], uuid="GPU-new", address="0000:f0:00.0")
    await cluster.fleet.add(replace(HOST, cards=(card,)))

    async def left():
        status = await cluster.status("n")
        return len(status.known_devices), status.decisions, status.missing_devices

    await until(left, (1, (), ()))
    await until(lambda: cluster.client.list(BACKUPS), [])
