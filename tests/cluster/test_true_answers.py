"""No command calls well what is broken, or what it could not see."""

import random
import uuid
from dataclasses import replace

import pytest

from gpu_control_plane.api.device import DEVICES, Holder
from gpu_control_plane.api.names import NAMESPACE, device_name
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.pool import POOLS, Capacity
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.resources import LEASES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.admission import BOTH, pod_with
from tests.support.answers import ask, until_says
from tests.support.breaks import BREAKS, HOST, POOL, Fleet
from tests.support.cluster import until
from tests.support.kubernetes import HAS_DRA
from tests.support.world import daemon_set, with_card

AUTOMATIC = {"deviceApproval": {"mode": "Automatic"}}


async def both(cluster, command, kubeconfig=None):
    """The text and the JSON, which exit alike."""
    text, document = [
        await ask(cluster, f"{command} -o {o}", kubeconfig) for o in ("table", "json")
    ]
    assert text.status == document.status, command
    return text, document


ALL_CLEAR = ("No problems", "no link is broken", "No findings", '"healthy": true', '"problems": []')


async def either(cluster, command, rng, kubeconfig=None):
    return await ask(cluster, f"{command} -o {rng.choice(['table', 'json'])}", kubeconfig)


def is_all_clear(answer):
    return any(words in answer.out for words in ALL_CLEAR)


async def assert_nobody_misses(fleet, reason, touches_card, rng):
    cluster, card = fleet.cluster, fleet.card
    status = f"status -o {rng.choice(['table', 'json'])}"
    assert not is_all_clear(await until_says(cluster, status, reason))
    commands = ["explain node n", f"explain device {card}", "doctor"]
    for command in commands + ["explain pod p"] * touches_card:
        answer = await either(cluster, command, rng)
        assert (answer.status, is_all_clear(answer)) == (1, False), (reason, command)

    async def node_shows_it():
        _, _, faulted, *_, status, _ = (await ask(cluster, "nodes")).rows()["n"].split()
        return status != "Ready" or faulted != "0"

    await until(node_shows_it)
    if touches_card and reason not in ("CardsMissing", "Xid79"):
        text, document = await both(cluster, "devices")
        assert {"Unusable", "Unknown"} & set(text.rows()[card].split()), (reason, text)
        assert card in document.err
        if fleet.pooled:
            answer = await either(cluster, "pools", rng)
            assert card in answer.err, reason


@pytest.mark.long
@pytest.mark.parametrize(("seed", "breaks"), [(1, len(BREAKS)), (2, 5)])
async def test_promise_9_no_command_misses_a_broken_link(cluster, seed, breaks):
    """The seed chooses the order, text or JSON, and who hands out the cards."""
    rng = random.Random(seed)
    fleet = await Fleet(cluster, pooled=rng.random() < 0.5).start()
    await cluster.webhook()
    await until_all_is_well(fleet)
    for reason in rng.sample(sorted(BREAKS), breaks):
        break_, touches_card = BREAKS[reason]
        async with break_(fleet):
            await assert_nobody_misses(fleet, reason.partition(",")[0], touches_card, rng)
        await until_says(cluster, "status", "No problems.")
    await until_all_is_well(fleet)


async def until_all_is_well(fleet):
    for command in ("explain node n", f"explain device {fleet.card}", "explain pod p", "doctor"):
        await until(lambda command=command: complaint(fleet.cluster, command), "")


async def complaint(cluster, command, kubeconfig=None):
    answer = await ask(cluster, command, kubeconfig)
    return answer.out + answer.err if answer.status else ""


OURS = "gpu.deckhouse.io"
LISTINGS = {"status", "nodes", "devices", "pools"}
EXPLAIN = {"explain node n", "explain device n-gpu-0", "doctor"}
EVERY = {*LISTINGS, *EXPLAIN, "explain pod p"}
# Each right, with the commands whose answer rests on it.
RIGHTS = {
    (OURS, "gpudevices"): EVERY,
    (OURS, "gpunodestates"): EVERY,
    (OURS, "gpupools"): EVERY - {"nodes", "devices"},
    ("", "nodes"): EVERY,
    ("", "pods"): {"doctor", "explain pod p"},
    ("", "configmaps"): EVERY,
    ("apps", "daemonsets"): EVERY - {"pools", "devices"},
    ("apps", "deployments"): {"doctor"},
    ("nfd.k8s-sigs.io", "nodefeatures"): {*EXPLAIN, "explain pod p"},
    ("coordination.k8s.io", "leases"): {*LISTINGS, "doctor"},
    ("resource.k8s.io", "resourceslices"): {*LISTINGS, *EXPLAIN} if HAS_DRA else set(),
    ("admissionregistration.k8s.io", "mutatingwebhookconfigurations"): {"doctor"},
}


async def user_without(cluster, *withheld):
    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": ["get", "list", "create"]}
        for group, resource in RIGHTS
        if (group, resource) not in withheld
    ]
    name = str(uuid.uuid4())
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    cluster.kubectl("create", "-f", cluster.file(role | {"metadata": {"name": name}}))
    return await cluster.as_user(name)


@pytest.mark.long
async def test_promise_9_no_command_answers_for_what_it_may_not_read(cluster):
    await Fleet(cluster, pooled=True).start()
    await cluster.webhook()
    rng, user = random.Random(1), await user_without(cluster)
    for command in EVERY:
        assert await complaint(cluster, command, user) == ""
    for right, touched in RIGHTS.items():
        user = await user_without(cluster, right)
        for command in sorted(touched):
            answer = await either(cluster, command, rng, user)
            assert (answer.status, is_all_clear(answer)) == (1, False), (right, command)
            assert "forbidden" in answer.out + answer.err, (right, command)
            assert command != "nodes" or " Ready " not in answer.out


async def test_promise_9_a_record_that_no_controller_keeps_is_not_relied_on(cluster):
    fleet = await Fleet(cluster, pooled=True).start()
    await cluster.run(pod_with("waiting", {POOL: "9"}, tolerations=BOTH))
    viewer = await cluster.as_user("gpu-control-plane-viewer")
    for command in (*LISTINGS, "explain node n", "explain device n-gpu-0"):
        assert await complaint(cluster, command, viewer) == ""
    await fleet.controller.stop()
    assert "pods is forbidden" in await complaint(cluster, "explain node n", viewer)
    for command in (*LISTINGS, "doctor", "explain pod waiting"):
        assert all("ControllerDown" in a.out + a.err for a in await both(cluster, command)), command
    assert "Unknown" in (await ask(cluster, "nodes")).rows()["n"]
    assert "no controller holds" in (await ask(cluster, "approve n-gpu-0")).err

    async with fleet.changed(with_card(fleet.host, fleet.slot, fault="Xid79")):
        assert "(Xid79)" in (await ask(cluster, "explain pod p")).out
    await cluster.client.delete(LEASES, "", NAMESPACE)
    assert (await ask(cluster, "status")).out.startswith("LeaseNotFound")


async def test_a_pool_counts_no_card_as_available_on_a_node_that_takes_no_pods(cluster):
    fleet = await Fleet(cluster, pooled=True).start()
    cordon = ({"spec": {"unschedulable": value}} for value in (True, None))
    for reason, words, closed in (
        ("NodeNotReady", "2 cards are on nodes that are not Ready: n.", fleet.not_ready()),
        ("NodeCordoned", "2 cards are on cordoned nodes: n.", fleet.patched(*cordon)),
        ("NodeTainted", "keep pods off: n.", fleet.tainted("node.kubernetes.io/x:NoSchedule")),
    ):
        async with closed:
            await cluster.until_pool("a", reason, Capacity(2, 1, 0))
            assert words in (await ask(cluster, "pools")).out
            await until_says(cluster, "nodes", reason)
        await cluster.until_pool("a", "Ready", Capacity(2, 1, 1))
    async with fleet.tainted("team=a:NoSchedule"):
        assert (await ask(cluster, "inspect")).out.split()[-4:] == ["2", "1", "1", "Ready"]


async def test_the_cards_of_a_node_that_loses_its_driver_are_unusable(cluster):
    controller = await cluster.with_inventory(HOST, machine("m", T4), settings=AUTOMATIC)
    await cluster.fleet.change(replace(HOST, has_driver=False))
    await cluster.until_condition("n", "DriverMissing", "DriverNotLoaded")
    assert "Unusable - DriverNotLoaded" in (await ask(cluster, "devices")).rows()["n-gpu-0"]
    for state, names in (("Ready", ["m-gpu-0"]), ("Unusable", ["n-gpu-0", "n-gpu-1"])):
        assert list((await ask(cluster, f"devices --state {state}")).rows()) == names
    assert (await ask(cluster, "nodes")).rows()["n"].startswith("2 0 0 0")
    text, document = await both(cluster, "status")
    assert "n !!" in text.out
    assert document.json["totals"] == {"Unusable": 2, "Ready": 1}
    series = {f'gpu_inventory_devices_unusable{{node="{n}"}}': v for n, v in (("n", 2), ("m", 0))}
    await until(lambda: controller.metrics("gpu_inventory_devices_unusable"), series)
    assert {device.status.state for device in (await cluster.devices("n")).values()} == {"Ready"}


async def test_status_names_the_daemon_set_that_holds_the_taint_back(cluster):
    await cluster.client.create(DAEMON_SETS, daemon_set("logs"), "default")
    await cluster.with_inventory(HOST, machine("cpu"))
    assert "default/logs" in (await until_says(cluster, "status", "WouldStrandDaemonSet: n")).out
    assert "is taint (WouldStrandDaemonSet)" in (await ask(cluster, "explain node n")).out


async def test_explain_says_that_nfds_worker_is_down(cluster):
    fleet = await Fleet(cluster, pooled=False).start()
    viewer = await cluster.as_user("gpu-control-plane-viewer")
    async with fleet.worker_down():
        answer = await until_says(cluster, "explain node n", "is NFD (NFDWorkerDown)")
        assert "its list of cards may be old" in answer.out
        assert "NFDWorkerDown" in await complaint(cluster, "explain node n", viewer)

    # Now the unready worker is the CPU node's, which only its pod or its Node can tell.
    anywhere = {"spec": {"template": {"spec": {"nodeSelector": None}}}}
    anywhere["spec"]["updateStrategy"] = {"type": "OnDelete", "rollingUpdate": None}
    await cluster.client.patch(DAEMON_SETS, "nfd-worker", anywhere, "default")

    async def viewers_problems():
        answer = await ask(cluster, "status -o json", viewer)
        return answer.status, [problem["reason"] for problem in answer.json["problems"]]

    await until(viewers_problems, (0, ["NFDWorkerUnknown"]))
    assert "NFDWorkerUnknown" in await complaint(cluster, "explain node n", viewer)
    assert await complaint(cluster, "explain node n") == ""
    async with fleet.not_ready(name="cpu"):
        assert "NFDWorker" not in str(await viewers_problems())


async def test_every_command_notes_that_deckhouse_hands_out_the_cards(cluster):
    await cluster.with_inventory(replace(HOST, runs_nvidias_plugin=False))
    cluster.kubectl("label", "node", "n", f"{OURS}/vendor=nvidia")
    for command in (*LISTINGS, "explain node n", "explain device n-gpu-0"):
        assert (await until_says(cluster, command, "ServedByDeckhouse")).status == 0, command
    await until_says(cluster, "doctor", "ServedByDeckhouse")


async def test_explain_finds_the_missing_card_of_a_node_with_a_long_name(cluster):
    host = machine(".".join(["a" * 60] * 4) + ".bbbbbbbb", T4, T4)
    name = device_name(host.name, 1)
    await cluster.with_inventory(host)
    await cluster.fleet.change(host.without(1))
    await until_says(cluster, f"explain device {name}", "(CardsMissing)")
    await until(lambda: cluster.client.find(DEVICES, name), None)
    manifest = {"metadata": {"name": name}, "spec": {"approved": True}}
    await cluster.client.create(DEVICES.untyped(), manifest)
    assert "(CardsMissing)" in (await ask(cluster, f"explain device {name}")).out


@pytest.mark.parametrize("driver_loses_it_first", [False, True])
async def test_a_pod_learns_that_its_card_left_the_bus(cluster, driver_loses_it_first):
    fleet = await Fleet(cluster, pooled=False).start()
    if driver_loses_it_first:
        await cluster.fleet.change(replace(fleet.host, has_driver=False))
        await cluster.until_condition("n", "DriverMissing", "DriverNotLoaded")
    await cluster.fleet.change(fleet.host.without(fleet.slot))
    await cluster.until_slots("n", [1 - fleet.slot])
    await fleet.controller.stop()
    await (await cluster.controller()).plan_again(2)
    [missing] = (await cluster.status("n")).missing_devices
    assert missing.holders == (Holder("default", "p", "main", "nvidia.com/gpu"),)
    answer = await ask(cluster, "explain pod p")
    assert answer.status == 1
    assert f"It held {fleet.card}, which is gone" in answer.out


async def test_who_may_read_only_pods_is_told_that_the_cards_were_not_checked(cluster):
    fleet = await Fleet(cluster, pooled=False).start()
    user = await user_without(cluster, *(RIGHTS.keys() - {("", "pods")}))
    await until(lambda: "Healthy" in cluster.kubectl("get", "pod", "p", "-o=yaml"))
    await fleet.controller.stop()
    await cluster.fleet.change(with_card(fleet.host, fleet.slot, fault="Xid79"))
    answer = await ask(cluster, "explain pod p", user)
    assert answer.status == 1
    assert "of unknown health" in answer.out
    assert "You may not read GPUDevices" in answer.out


async def test_a_label_that_shows_a_problem_is_a_broken_link(cluster):
    await cluster.with_inventory(HOST)
    for label, link, words in (
        ("nvidia.com/mig.config.state=failed", "plugin (MIGConfigFailed)", "MIG manager could not"),
        (
            f"{OURS}/allocator=pool",
            "labels (UnrecognizedLabel)",
            "pool is neither pools nor nvidia",
        ),
        (f"{OURS}/paused=yes", "labels (UnrecognizedLabel)", "yes is neither true nor false"),
        (f"{OURS}/enabled=no", "labels (UnrecognizedLabel)", "no is neither false nor true"),
    ):
        cluster.kubectl("label", "node", "n", label)
        await until_says(cluster, "status", words)
        answer = await until_says(cluster, "explain node n", words)
        assert (answer.status, f"the first broken link is {link}" in answer.out) == (1, True)
        cluster.kubectl("label", "node", "n", label.partition("=")[0] + "-")
        await until_says(cluster, "status", "No problems.")
    assert "LabelInvalid" not in [c.type for c in (await cluster.status("n")).conditions]


async def test_one_uuid_on_two_nodes_is_a_finding_until_the_old_node_names_the_new(cluster):
    await cluster.with_inventory(HOST, with_card(machine("m", T4), 0, uuid=HOST.cards[1].uuid))
    for command in ("status", "doctor", "nodes", "devices", "explain node n", "explain node m"):
        await until_says(cluster, command, "DuplicateUUID")
    assert await complaint(cluster, "explain device n-gpu-0") == ""

    await cluster.fleet.change(HOST.without(1))
    await cluster.until_slots("n", [0])
    for command in ("status", "doctor", "explain node n", "explain device n-gpu-1"):
        answer = await until_says(cluster, command, "n-gpu-1 is now m-gpu-0 on m.")
        assert "DuplicateUUID" not in answer.out
    assert answer.out.endswith("gpuctl forget n-gpu-1\n")


async def test_a_decision_says_when_it_has_no_effect_yet(cluster):
    async def warning(command):
        answer = await ask(cluster, f"{command} n-gpu-0")
        assert answer.status == 0
        return answer.err

    await cluster.with_inventory(HOST)
    for command in ("approve --deny", "approve --reset", "approve", "cordon", "uncordon"):
        said = await warning(command)
        assert "n-gpu-0: This has no effect yet" in said
        assert f"{OURS}/allocator=pools" in said
        assert ("pods may still get" in said) == (command in ("approve --deny", "cordon"))

    cluster.kubectl("label", "node", "n", f"{OURS}/allocator=pools")
    assert "No GPUPool takes it" in await warning("approve")
    await cluster.client.create(POOLS, manifests.pool("a"))
    assert await warning("approve") == await warning("cordon") == ""
    assert "gpuctl uncordon" in await warning("approve")
    assert await warning("uncordon") == await warning("approve --deny") == ""
    await cluster.until_device("n-gpu-0", lambda device: not device.status.approved)
    assert "It is not approved" in await warning("uncordon")
    assert "It is not approved" in await warning("approve --reset")

    async with cluster.kubelets():
        await warning("approve")
        await cluster.until_pool("a", "Ready", Capacity(1, 0, 1))
        await cluster.run(pod_with("p", {POOL: "1"}, nodeName="n"))
        await cluster.until_state("n-gpu-0", "InUse")
    assert "keep it until they end" in await warning("cordon")

    await cluster.fleet.change(with_card(cluster.fleet.machines["n"], 0, fault="Xid79"))
    await cluster.until_state("n-gpu-0", "Faulted")
    assert "the fault Xid79" in await warning("uncordon")
    cluster.kubectl("label", "node", "n", f"{OURS}/paused=true")
    assert "gpuctl resume" in await warning("acknowledge")
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
    await until_says(cluster, "acknowledge n-gpu-0", "does not report (AgentReportMissing)")
