"""Histories, the Warning on a pod and the Node's conditions, on the real API server."""

import json
from dataclasses import replace
from zipfile import ZipFile

import pytest
import yaml

from gpu_control_plane.agent.kubelet.pod_resources import Allocation
from gpu_control_plane.api.device import DEVICES, Holder
from gpu_control_plane.api.history import HISTORIES
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.node_conditions import NODE_CONDITIONS
from gpu_control_plane.kube.writes import add
from gpu_control_plane.operations.cleanup import _remove_conditions
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.cluster import until
from tests.support.commands import gpuctl
from tests.support.world import rows, with_card

HOST = machine("n", T4, T4)
UUID = HOST.cards[0].uuid
GPU = {"nvidia.com/gpu": "1"}


def ctl(cluster, *args, **options):
    return gpuctl(*args, "--kubeconfig", cluster.plane.kubeconfig, **options)


async def story(cluster, uuid=UUID):
    history = await cluster.client.get(HISTORIES, uuid.lower())
    return " ".join(entry.event for entry in history.status.entries)


async def conditions(cluster):
    node = await cluster.client.get(NODE_CONDITIONS, "n")
    return {condition.type: condition.status for condition in node.status.conditions}


async def report(cluster, host, *pods):
    """With a serial number for the first card, which these pods hold."""
    held = tuple(Allocation(UUID, Holder("default", pod, "main", *GPU)) for pod in pods)
    feature = manifests.report(replace(host, allocations=held), NAMESPACE)
    rows(feature, "gpu.device")[0]["serial"] = "1320"
    await cluster.publish(feature)


async def test_a_fault_is_told_once_and_remembered(cluster, tmp_path):
    controller = await cluster.with_inventory(HOST)
    await cluster.fleet.add(machine("m"))
    pods = {"train": ("n", GPU), "elsewhere": ("m", GPU), "web": ("n", {}), "ended": ("n", GPU)}
    for name, (node, asks) in pods.items():
        pod = manifests.pod(name, asks)
        await cluster.run(
            pod | {"spec": pod["spec"] | {"nodeName": node, "terminationGracePeriodSeconds": 600}}
        )
    ended = '{"status": {"phase": "Failed"}}'
    cluster.kubectl("patch", "pod", "ended", "--subresource=status", "-p", ended)
    cluster.kubectl("delete", "pod", "train", "--wait=false")  # With no kubelet, it stays.
    well = await conditions(cluster)
    assert "GPUFault" not in well
    assert await cluster.client.list(HISTORIES) == []

    await report(cluster, with_card(HOST, 0, fault="Xid48"), *pods, "absent")
    await until(lambda: conditions(cluster), well | {"GPUFault": "True"})
    await until(lambda: story(cluster), "Faulted")
    notice = f"This pod's GPU n-gpu-0 ({UUID})"
    await until(lambda: notice in cluster.kubectl("describe", "pod", "train"))

    ctl(cluster, "cordon", "1320", "--reason", "RMA 4411")
    await until(lambda: story(cluster), "Faulted Cordoned")
    await cluster.writes_once_quiet(controller, 1)
    await controller.stop()
    await cluster.client.delete(DEVICES, "n-gpu-0")
    controller = await cluster.controller()
    await cluster.until_state("n-gpu-0", "Faulted")
    await cluster.writes_once_quiet(controller, 1)
    assert await story(cluster) == "Faulted Cordoned"
    told = {name: [e["count"] for e in await cluster.events(name, "GPUFault")] for name in pods}
    assert told == {"train": [1], "elsewhere": [], "web": [], "ended": []}

    await report(cluster, HOST)
    await until(lambda: conditions(cluster), well | {"GPUFault": "False"})
    assert "n-gpu-0 (RMA 4411)" in ctl(cluster, "explain", "device", UUID).stdout
    ctl(cluster, "uncordon", UUID)
    assert (await cluster.client.get(DEVICES, "n-gpu-0")).spec.cordon_reason == ""
    await until(lambda: story(cluster), "Faulted Cordoned Recovered Uncordoned")

    viewer = await cluster.as_user("gpu-control-plane-viewer")
    ranking = gpuctl("history", "--kubeconfig", viewer).stdout.splitlines()
    assert ranking[1].split()[:7] == [UUID, "1320", "Tesla", "T4", "n", "1", "0"]
    assert "RMA 4411" in ctl(cluster, "history", "n-gpu-0").stdout
    assert "Nothing has happened" in ctl(cluster, "history", "n-gpu-1").stderr

    file = tmp_path / "rma.zip"
    cluster.kubectl("annotate", "node", "n", "password=hunter2")
    ctl(cluster, "support-bundle", "-o", file)
    with ZipFile(file) as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())
    gpuctl("support-bundle", "--device=1320", "-o", file, "--kubeconfig", viewer, status=1)
    with ZipFile(file) as archive:
        summary = yaml.safe_load(archive.read("summary.yaml"))
    assert (summary["hardware"]["serial"], len(summary["history"])) == ("1320", 4)
    assert ['"events"' in line for line in summary["couldNotRead"]] == [True]

    await controller.stop()
    assert await _remove_conditions(cluster.client) == {"n"}
    assert await conditions(cluster) == well


async def test_a_history_follows_its_card_to_another_node(cluster):
    await cluster.with_inventory(HOST)
    await cluster.fleet.change(HOST.without(0))
    await until(lambda: story(cluster), "Lost")
    await until(lambda: conditions(cluster), {"Ready": "True", "GPUFault": "True"})
    assert ctl(cluster, "forget", UUID.lower()).stdout == "n-gpu-0 will be forgotten\n"
    await until(lambda: conditions(cluster), {"Ready": "True", "GPUFault": "False"})
    await cluster.client.delete(NODES, "n")
    await cluster.until_slots("n", [])
    await cluster.fleet.add(replace(HOST, name="m"))
    await until(lambda: story(cluster), "Lost Moved")
    await until(lambda: story(cluster, HOST.cards[1].uuid), "Moved")

    await cluster.client.delete(NODES, "m")
    await cluster.until_slots("m", [])
    history = json.loads(ctl(cluster, "history", UUID, "-o", "json").stdout)
    assert history["status"]["nodeName"] == "m"


async def test_the_controller_may_change_nothing_else_of_a_nodes_status(cluster):
    await cluster.fleet.add(HOST)
    async with await cluster.accounts.client("controller") as client:
        for path, value in (
            ("/status/conditions/0/status", "False"),
            ("/status/conditions/-", {"type": "Other", "status": "True"}),
            ("/status/capacity/cpu", "1000"),
            ("/metadata/labels/a", "b"),
        ):
            with pytest.raises(Refused, match="only a node's conditions"):
                await client.patch(NODES, "n", [add(path, value)], sub="status")
