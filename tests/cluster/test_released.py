"""The pins of tests/released that need an API server, and an upgrade from the release."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from gpu_control_plane.agent.allocation.offers_file import OffersFile
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.objects import Query
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import T4, machine
from tests.released import scene
from tests.released.kubelet import Kubelet
from tests.released.old_code import OldCode
from tests.released.pins import ROOT, STORED, broken, check, leaves, lost, recording, shape
from tests.support.admission import pod_with, review
from tests.support.cluster import until
from tests.support.commands import environment, gpuctl
from tests.support.etcd import revision
from tests.support.toolkit import MAIN, RUNTIME, containerd

KINDS = {r.kind: r.untyped() for r in (NODES, NODE_FEATURES, POOLS, DEVICES, NODE_STATES, PODS)}
OURS = ("GPUPool", "GPUDevice", "GPUNodeState")
REPORT = "NodeFeature/gpu-agent-n"


@pytest.fixture
def kubelet(node):
    with Kubelet(node.root, scene.HOLDERS) as kubelet:
        yield kubelet


async def listed(cluster, *kinds):
    """By kind and name, without the metadata that only the API server keeps."""
    objects = [KINDS[k].manifest(obj) for k in kinds for obj in await cluster.client.list(KINDS[k])]
    for obj in objects:
        for key in ("managedFields", "resourceVersion", "generation", "creationTimestamp"):
            obj["metadata"].pop(key, None)
    return scene.by_name(objects)


async def create(cluster, obj):
    resource, metadata = KINDS[obj["kind"]], obj["metadata"]
    created = await cluster.client.create(resource, obj, metadata.get("namespace", ""))
    if obj["kind"] in OURS and "status" in obj:
        body = created | {"status": obj["status"]}
        await cluster.client.replace(resource, metadata["name"], body, sub="status")
    return created


async def restore(cluster):
    """Create the stored objects, and return them. Only the UIDs of Nodes are new."""
    objects = scene.lines("objects.jsonl")
    text = json.dumps(objects)
    for obj in objects:
        if obj["kind"] == "Node":
            created = await create(cluster, obj)
            text = text.replace(obj["metadata"]["uid"], created["metadata"]["uid"])
    for obj in (objects := json.loads(text)):
        if obj["kind"] != "Node":
            await create(cluster, obj)
    return scene.by_name(objects)


async def until_kept(cluster, objects):
    async def losses():
        return lost(objects, await listed(cluster, *KINDS))

    await until(losses, [])


async def live_a_while(cluster, node):
    """Make decisions and pools, have a card fail, and have another fall off the bus."""
    await cluster.until_slots("n", range(6))
    for slot in (0, 1, 2, 3, 5):
        await cluster.decide(f"n-gpu-{slot}", approved=True)
    await cluster.decide("n-gpu-3", {"team": "vision"}, acknowledgedFault="Xid48-00000000")
    await cluster.decide("n-gpu-4", approved=False, cordoned=True)
    await cluster.decide("n-gpu-5", {"team": "speech"})

    async def is_copied():
        return any(d.labels == {"team": "speech"} for d in (await cluster.status("n")).decisions)

    await until(is_copied)
    for pool in scene.POOLS:
        await create(cluster, pool)
    node.driver(scene.FAULTED.address, xid=79)
    # A change of the bus restarts NVML, which could take the Xid with it.
    await cluster.until_state("n-gpu-2", "Faulted")
    node.unplug(scene.MISSING.address)
    await cluster.publish(manifests.worker_feature(scene.HOST.without(5)))
    labels = dict.fromkeys(manifests.rule_labels(scene.HOST))
    labels |= manifests.rule_labels(scene.HOST.without(5))
    await cluster.client.patch(NODES, "n", {"metadata": {"labels": labels}})

    async def summary():
        objects = await listed(cluster, *OURS)
        state = objects["GPUNodeState/n"]["status"]
        pools = (
            objects[f"GPUPool/{name}"].get("status", {}) for name in ("mig", "shared", "whole")
        )
        cards = (objects[f"GPUDevice/n-gpu-{slot}"]["status"] for slot in range(4))
        return (
            [pool.get("capacity", {}).get("available") for pool in pools],
            {pool["phase"] for card in cards for pool in card.get("pools", ())},
            [state["devices"][key] for key in ("total", "assigned", "inUse", "faulted")],
            {"CardsMissing", "Tainted", "Ready"} - {c["reason"] for c in state["conditions"]},
            objects.keys() & {"GPUDevice/n-gpu-5"},
        )

    async def cuda():
        features = (await listed(cluster, "NodeFeature"))[REPORT]["spec"]["features"]
        return features["attributes"]["gpu.node"]["elements"].get("cuda")

    await until(cuda, "ready")
    await until(summary, ([2, 1, 1], {"Offered"}, [5, 2, 1, 1], set(), set()))


def record(objects, node, kubelet):
    for obj in objects.values():
        if obj["kind"] != "Node":
            del obj["metadata"]["uid"]
    scene.store_lines("objects.jsonl", objects.values())
    scene.store_lines("device-ids.jsonl", kubelet.offered())
    for name in scene.STATE_FILES:
        (STORED / name).write_bytes((node.root / scene.STATE_FOLDER / name).read_bytes())


@pytest.mark.long
async def test_a_rolling_upgrade_keeps_holders_ids_and_decisions(cluster, node, kubelet, tmp_path):
    old = OldCode(tmp_path / "release")
    start = {
        "controller": lambda: cluster.start("controller"),
        "agent": lambda: cluster.agent(node),
    }
    running = {}

    async def run(component, *, is_old):
        if component in running:
            await running[component].stop()
        cluster.program = old.program if is_old else None
        running[component] = start[component]()
        await running[component].ready()
        assert old.runs_in(running[component].process.pid) == is_old

    scene.build(node)
    for host in (scene.HOST, machine("ordinary")):
        await create(cluster, manifests.node(host))
        await cluster.publish(manifests.worker_feature(host))
    await run("agent", is_old=True)
    await run("controller", is_old=True)
    await live_a_while(cluster, node)
    before = await listed(cluster, *KINDS)
    offered = kubelet.offered()
    assert ["gpu.deckhouse.io/shared", scene.HOLDERS[0][2], "Healthy"] in offered
    if recording():
        record(await listed(cluster, *KINDS), node, kubelet)

    assert before["GPUDevice/n-gpu-1"]["status"]["holders"][0]["pod"] == "train"
    since = await revision(cluster)

    # A new controller beside the old agent, and then the old controller beside a new agent.
    for changes in ({"controller": False}, {"controller": True, "agent": False}):
        for component, is_old in changes.items():
            await run(component, is_old=is_old)
        await until(kubelet.offered, offered)
        await cluster.decide("n-gpu-3", cordoned=True)  # Both still act on a decision.
        await until(lambda: ["nvidia.com/gpu", scene.WHOLE.uuid, "Unhealthy"] in kubelet.offered())
        await cluster.until_state("n-gpu-3", "Cordoned")
        await cluster.decide("n-gpu-3", cordoned=None)
        await until(kubelet.offered, offered)
        await until_kept(cluster, before)

    assert kubelet.ever_offered == {(resource, device_id) for resource, device_id, _ in offered}
    for change, device in await history(cluster, since):
        was = before[f"GPUDevice/{device['metadata']['name']}"]
        status = {key: was["status"].get(key) for key in ("holders", "fault", "hardware")}
        assert (change, lost(was | {"status": status}, device)) == ("MODIFIED", [])


async def history(cluster, since):
    """Every change to a GPUDevice after that resourceVersion. A last one marks the end."""
    await cluster.decide("n-gpu-1", {"last": "true"})
    changes = []
    async with cluster.client.watch(
        DEVICES, Query(), str(since), lifetime=90, silence=90
    ) as events:
        async for event in events:
            if event.type != "BOOKMARK":
                changes.append((event.type, device := json.loads(bytes(event.object))))
                if "last" in device["metadata"]["labels"]:
                    return changes
    pytest.fail("the watch ended early")


async def test_the_api_server_and_the_controller_keep_stored_objects_whole(cluster):
    stored = await restore(cluster)
    assert leaves(stored).items() - leaves(await listed(cluster, *KINDS)).items() == set()

    controller = await cluster.controller()
    await controller.plan_again(2)
    assert lost(stored, await listed(cluster, *KINDS)) == []

    # The copies in the GPUNodeState bring back a deleted device, and the missing card's decisions.
    await cluster.client.delete(DEVICES, "n-gpu-4")
    await cluster.until_device("n-gpu-4", lambda device: device.status.state == "Cordoned")
    assert (await cluster.devices("n"))[4].spec.approved is False
    await cluster.publish(manifests.report(scene.HOST, NAMESPACE))
    back = await cluster.until_device("n-gpu-5", lambda device: device.spec.approved)
    assert back.metadata.labels["team"] == "speech"

    await cluster.client.delete(NODES, "n")
    await cluster.until_condition("n", "InventoryComplete", "NodeGone")
    assert len((await cluster.status("n")).decisions) == 6


async def test_the_agent_goes_on_from_its_stored_files(cluster, node, kubelet, proxy):
    stored, offered = await restore(cluster), scene.lines("device-ids.jsonl")
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
    scene.restore(node)

    proxy.refuse = lambda request: web.Response(status=503)
    agent = cluster.agent(node, kubeconfig=proxy.kubeconfig())
    await until(kubelet.offered, offered)  # It has only offers.json to go by.
    await agent.stop()

    cluster.agent(node)
    await until_kept(cluster, {REPORT: stored[REPORT]})
    await until(kubelet.offered, offered)
    assert kubelet.ever_offered == {(resource, device_id) for resource, device_id, _ in offered}
    for name in scene.STATE_FILES:
        files = (STORED / name, node.root / scene.STATE_FOLDER / name)
        assert lost(*(json.loads(file.read_text()) for file in files)) == []


async def test_an_upgrade_leaves_cards_to_pods_that_name_nvidias_class(cluster, node, kubelet):
    await restore(cluster)
    scene.restore(node)
    node.write(MAIN, containerd(nvidia=RUNTIME, cdi=False))

    async def message():
        report = (await listed(cluster, "NodeFeature"))[REPORT]["spec"]["features"]["attributes"]
        return report["gpu.node"]["elements"].get("toolkitMessage")

    agent = cluster.agent(node, "--device-list-strategy=auto")
    assert "Only a pod whose RuntimeClass" in await until(message)
    await until(kubelet.offered, scene.lines("device-ids.jsonl"))
    await agent.stop()

    rewritten = OffersFile(node.root / scene.STATE_FOLDER)
    assert (rewritten.load("the next boot"), rewritten.predates_routes) == ((), True)


async def until_pinned(name, facts):
    async def losses():
        return broken(name, [fact async for fact in facts()])

    await until(losses, [])


async def mutate(webhook, body):
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"{webhook.url}/mutate-pods", json=body, ssl=False) as response,
    ):
        return response.status


def series(text):
    """Whether a request fails or meets a conflict is up to chance, so those are left out."""
    for name, kind in re.findall(r"^# TYPE (?!python_)(\S+) (\w+)", text, re.MULTILINE):
        yield name, kind
    for name, labels in re.findall(r"^(?!python_)(\w+)\{(.*)\}", text, re.MULTILINE):
        if "retries" in name:
            continue
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            is_fixed = label in ("name", "state", "condition", "kind", "result")
            if value not in ("conflict", "error"):
                yield re.sub("_(bucket|count|sum)$", "", name), label + f"={value}" * is_fixed


async def test_routes_metrics_events_and_labels(cluster, node, kubelet):
    await restore(cluster)
    scene.restore(node)
    blind = machine("blind", T4, has_driver=False)
    await cluster.fleet.add_all([host := machine("m", T4, T4), blind])
    cluster.kubectl("label", "node", "m", "gpu.deckhouse.io/paused=true")
    services = {
        "agent": cluster.agent(node),
        "controller": cluster.start("controller", settings={"runtimeClassName": "nvidia"}),
    }
    await cluster.run(manifests.pod("early", {"nvidia.com/gpu": "9"}))
    services["webhook"] = webhook = await cluster.webhook()

    await cluster.until_slots("blind", [0])
    await cluster.decide("blind-gpu-0", approved=True)
    await cluster.until_device("blind-gpu-0", lambda device: device.status.approved)
    await cluster.client.delete(NODES, "blind")
    await cluster.until_condition("m", "InventoryComplete", "SourcesAgree")
    await cluster.fleet.change(replace(host, cards=(replace(host.cards[0], fault="Lost"),)))
    await cluster.until_state("m-gpu-0", "Faulted")
    await cluster.fleet.change(host.without(1))

    async def reasons():
        events = await cluster.client.list(EVENTS)
        found = {(e["reason"], e["involvedObject"]["kind"]) for e in events}
        return sorted(wanted - found)

    wanted = {
        *((f"GPUDevice{what}", "Node") for what in ("Detected", "Removed", "Faulted", "Recovered")),
        ("GPUInventoryConditionChanged", "Node"),
        ("GPUDecisionsDropped", "Node"),
        ("GPUTolerationAdded", "Pod"),
        ("GPURuntimeClassMissing", "Pod"),
    }
    await until(reasons, [])

    pod = await cluster.run(manifests.pod("p", {"gpu.deckhouse.io/shared": "1"}))
    assert pod["metadata"]["labels"]["gpu.deckhouse.io/pool"] == "shared"
    bodies = (review(pod_with("ordinary")), review({"spec": 1}), {})
    assert [await mutate(webhook, body) for body in bodies] == [200, 200, 400]
    for service in services.values():
        await service.ready()
        assert await service.get("/healthz") == (200, "ok\n")

    async def metrics():
        for component, service in services.items():
            for name, fact in series((await service.get("/metrics"))[1]):
                yield f"{component} {name}", fact

    async def labels():
        objects = await listed(cluster, "Node", "GPUDevice")
        for name in ("Node/m", "GPUDevice/m-gpu-0"):
            for part in ("labels", "annotations"):
                ours = (k for k in objects[name]["metadata"][part] if "gpu.deckhouse.io/" in k)
                for key in ours:
                    yield f"{name} {key}", objects[name]["metadata"][part][key]

    await until_pinned("metrics", metrics)
    await until_pinned("labels", labels)

    await services["controller"].stop()  # It would take the annotation away.
    gpuctl("forget", "n-gpu-5", "--kubeconfig", cluster.plane.kubeconfig)
    state = await cluster.client.get(NODE_STATES, "n")
    assert state.metadata.annotations["gpu.deckhouse.io/forget"] == "n-gpu-5"


# Each with its exit status.
REPORTS = {
    "status": 0,
    "doctor": 1,
    "explain node well": 0,
    "explain node n": 1,
    "explain node no-driver": 1,
    "explain node no-toolkit": 1,
    "explain node no-nfd": 1,
    "explain node drifted": 1,
    "explain node unmanaged": 1,
    "explain node paused": 1,
    "explain device n-gpu-1": 0,
    "explain device n-gpu-4": 1,
    "explain pod train": 0,
    "explain pod web": 0,
    "explain pod greedy": 1,
    "explain pod misspelt": 1,
}
LISTINGS = {"devices": "GPUDevice", "nodes": "GPUNodeState", "pools": "GPUPool"}
TABLES = [*LISTINGS, *(f"{command} -o wide" for command in LISTINGS), "squatters", "inspect"]


def findings(command, report):
    yield from shape(command.rsplit(maxsplit=1)[0], report)
    for finding in report.get("checks") or report.get("links") or ():
        yield command, f"{finding['check']} {finding['result']} {finding['reason']}".strip()
    if first := report.get("firstBroken"):
        yield command, f"first {first['check']} {first['reason']}"
    for problem in report.get("problems", ()):
        yield from ((f"{command} {problem['reason']}", subject) for subject in problem["subjects"])
    if "nodes" in report:
        yield f"{command} of n", " ".join(report["nodes"]["n"])


async def test_the_output_of_commands(cluster):
    await restore(cluster)
    allocatable = {"gpu.deckhouse.io/mig": 2, "gpu.deckhouse.io/shared": 2, "nvidia.com/gpu": 1}
    await cluster.client.patch(NODES, "n", {"status": {"allocatable": allocatable}}, sub="status")
    names = ("well", "unmanaged", "paused", "drifted", "no-nfd", "no-driver", "no-toolkit")
    for obj in scene.troubled_fleet(*names):
        await create(cluster, obj)
    for pod in (
        pod_with("train", {"gpu.deckhouse.io/shared": "1"}, nodeName="n"),
        pod_with("web", nodeName="n"),
        pod_with("greedy", {"gpu.deckhouse.io/shared": "9"}),
        pod_with("misspelt", {"gpu.deckhouse.io/sharde": "1"}),
    ):
        await cluster.run(pod)
    controller = cluster.start("controller")
    await cluster.webhook()
    for name in names:
        await cluster.until_condition(name, "StackReady", "NotInstalled")
        await cluster.until_slots(name, [0])
    for name in ("greedy", "misspelt"):
        await cluster.until_unschedulable(name)
    await until(lambda: cluster.events("greedy", "GPUTolerationAdded"))
    await until(lambda: cluster.events("misspelt", "GPUTolerationAdded"))
    await controller.stop()  # From here on, nothing changes.

    statuses = {f"{command} -o json": status for command, status in REPORTS.items()}
    commands = [*statuses, *TABLES, *(f"{command} -o json" for command in (*LISTINGS, "squatters"))]
    batch = [sys.executable, "-m", "tests.released.batch", *commands]
    env = environment(KUBECONFIG=str(cluster.plane.kubeconfig))
    results = json.loads(subprocess.check_output(batch, env=env, cwd=ROOT))
    assert {c: results[c][0] for c in commands} == dict.fromkeys(commands, 0) | statuses
    printed = {command: results[command][1] for command in commands}

    check("reports", (f for c in REPORTS for f in findings(c, json.loads(printed[f"{c} -o json"]))))
    columns = (
        (f"{command} table {number}", header)
        for command in TABLES
        for number, table in enumerate(printed[command].split("\n\n"), 1)
        if table.startswith(("NAME", "NODE"))
        for header in re.split(" {2,}", table.splitlines()[0])
    )
    check("tables", columns)
    for command, kind in (LISTINGS | {"squatters": "Pod"}).items():
        document, expected = json.loads(printed[f"{command} -o json"]), await listed(cluster, kind)
        if kind == "Pod":
            expected = {"Pod/web": expected["Pod/web"]}
        assert (document["apiVersion"], document["kind"]) == ("v1", "List")
        items = scene.by_name(document["items"])
        assert (items.keys(), lost(expected, items)) == (expected.keys(), [])
