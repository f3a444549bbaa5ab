"""The chain, a pod's story and the status screen, from worlds that the real plan has settled."""

import base64
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from typer.main import get_command

from gpu_control_plane.api.device import Holder
from gpu_control_plane.cli.main import app
from gpu_control_plane.cli.render import findings
from gpu_control_plane.cli.render.status import screen
from gpu_control_plane.diagnosis.chain import explain_node
from gpu_control_plane.diagnosis.findings import first_broken
from gpu_control_plane.diagnosis.health import check_certificate, check_kubernetes
from gpu_control_plane.diagnosis.live import LiveState
from gpu_control_plane.diagnosis.overview import overview
from gpu_control_plane.diagnosis.pod_chain import explain_pod
from gpu_control_plane.diagnosis.pods import ExplainedPod
from gpu_control_plane.inventory.dry_run import dry_run_pools
from gpu_control_plane.kube.objects import with_metadata
from gpu_control_plane.kube.pki import KeyPair
from gpu_control_plane.sandbox.machines import H100, T4, machine, mixed_fleet
from tests.support.admission import BOTH, pod_with
from tests.support.pools import PoolWorld
from tests.support.world import World, rows, with_card

HOST = machine("n", H100, H100)
POOL = "gpu.deckhouse.io/training"


def unstyled(text):
    return re.sub("\x1b\\[[0-9]+m", "", text)


def pools_of(world):
    return dry_run_pools(getattr(world, "pools", {}).values(), [world.view()], world.now)


def chain(world):
    return explain_node(world.settle().view(), pools_of(world), world.settings, world.now)


def allocatable(world, amount):
    world.node["status"]["allocatable"]["nvidia.com/gpu"] = amount


@pytest.mark.parametrize(
    ("change", "link", "reason"),
    [
        (
            lambda w: w.labels.update({"gpu.deckhouse.io/enabled": "false"}),
            "labels",
            "DisabledByLabel",
        ),
        (lambda w: w.labels.update({"gpu.deckhouse.io/paused": "true"}), "labels", "Paused"),
        (lambda w: w.show(HOST, ("nfd", "rule")), "agent", "AgentReportMissing"),
        (lambda w: w.agent_checks.update(cuda="CudaError100"), "toolkit", "CudaError100"),
        (lambda w: allocatable(w, "0"), "plugin", "NothingAllocatable"),
        (lambda w: allocatable(w, "1"), "plugin", "FewerAllocatable"),
        (lambda w: w.node.update(spec={"unschedulable": True}), "taint", "NodeCordoned"),
        (
            lambda w: w.taints.append({"key": "a", "effect": "NoExecute"}),
            "taint",
            "OtherTaints",
        ),
        (lambda w: w.show(replace(HOST, has_driver=False)), "driver", "DriverNotLoaded"),
    ],
)
def test_the_first_broken_link(change, link, reason):
    world = World(HOST)
    assert first_broken(chain(world)[0]) is None
    change(world)
    first = first_broken(chain(world)[0])
    assert (first.check, first.reason, bool(first.command)) == (link, reason, True)


def test_sharing_explains_a_larger_count():
    world = World(HOST)
    allocatable(world, "8")
    links, counts = chain(world)
    assert first_broken(links) is None
    assert msgspec.structs.astuple(counts) == (
        2,
        2,
        2,
        {"nvidia.com/gpu": 8},
        ("sharing offers each several times",),
    )


def test_a_node_without_cards():
    assert first_broken(chain(World(machine("n"), ("nfd",)))[0]).reason == "NoCards"
    assert first_broken(chain(World(machine("n"), ()))[0]).reason == "NodeFeatureMissing"


def links_of(world, limits, status=None, **spec):
    manifest = pod_with("p", limits, **{"tolerations": BOTH} | spec) | {"status": status or {}}
    manifest["metadata"]["namespace"] = "ml"
    pod = msgspec.convert(manifest, ExplainedPod)
    return explain_pod(pod, [world.view()], pools_of(world), world.settings)


def story(*args, **spec):
    found = links_of(*args, **spec)
    return {finding.reason: finding.message for finding in found if finding.result != "ok"}


def training(held=0):
    return PoolWorld(HOST).pool("training").serve({Holder("ml", "p", "main", POOL): held})


@pytest.mark.parametrize(
    ("world", "limits", "reason", "words"),
    [
        (training, {"gpu.deckhouse.io/trainig": "1"}, "UnknownResource", f"Did you mean {POOL}?"),
        (training, {"nvidia.com/gpus": "1"}, "UnknownResource", "Did you mean nvidia.com/gpu?"),
        (training, {POOL: "3"}, "LargerThanAnyNode", "no node has more than 2"),
        (training, {POOL: "1k"}, "LargerThanAnyNode", "asks for 1000"),
        (training, {"amd.com/gpu": "1"}, "NoGPU", "for no NVIDIA GPU"),
        (training, {"nvidia.com/gpu": "1"}, "NothingAllocatable", "offers nvidia.com/gpu now"),
        (training, {"example.com/fpga": "1"}, "NoGPU", "for no NVIDIA GPU"),
        (lambda: training(2), {POOL: "1"}, "PoolFull", "pods hold all 2"),
        (lambda: training(1), {POOL: "2"}, "Fragmented", "1 of gpu.deckhouse.io/training are free"),
        (
            lambda: PoolWorld(HOST).pool("training", {"a": "b"}).serve(),
            {POOL: "1"},
            "PoolEmpty",
            "No card matches",
        ),
        (
            lambda: World(with_card(HOST, 0, fault="Xid79")).settle(),
            {"nvidia.com/gpu": "2"},
            "UnusableCards",
            "n-gpu-0 (Xid79)",
        ),
    ],
)
def test_what_only_we_know_of_a_pending_pod(world, limits, reason, words):
    assert words in story(world(), limits)[reason]


@pytest.mark.parametrize(
    ("node", "spec", "words"),
    [
        ({"unschedulable": True}, {}, "n (cordoned)"),
        ({"taints": [{"key": "team", "effect": "NoSchedule"}]}, {}, "n (tainted team:NoSchedule)"),
        ({}, {"nodeSelector": {"zone": "b"}}, "n (outside the pod's node selector"),
    ],
)
def test_free_cards_where_the_pod_cannot_go(node, spec, words):
    world = training()
    world.node["spec"], world.taints = node, node.get("taints", [])
    assert words in story(world, {POOL: "1"}, **spec)["NodesExcluded"]
    assert story(world, {POOL: "1"}, tolerations=[{"operator": "Exists"}]).keys() == {"NotTried"}


def test_the_scheduler_is_the_broken_link_where_we_know_no_cause():
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"conditions": [refusal | {"message": "1 Insufficient cpu."}]}
    assert first_broken(links_of(training(), {POOL: "1"}, status)).check == "scheduler"
    assert first_broken(links_of(training(2), {POOL: "1"}, status)).check == "pool"


@pytest.mark.parametrize(
    ("gate", "kind"), [("kueue.x-k8s.io/admission", "workloads"), ("example.com/hold", "pod p")]
)
def test_a_scheduling_gate_comes_before_a_full_pool(gate, kind):
    first = first_broken(links_of(training(2), {POOL: "1"}, schedulingGates=[{"name": gate}]))
    assert (first.reason, gate in first.message) == ("SchedulingGated", True)
    assert first.command == f"kubectl --namespace ml describe {kind}"


def test_a_lost_card_is_where_to_look_when_no_node_is_large_enough():
    world = World(HOST).settle()
    world.show(HOST.without(1)).settle()
    allocatable(world, "1")
    first = first_broken(links_of(world, {"nvidia.com/gpu": "2"}))
    assert (first.reason, first.command) == ("LargerThanAnyNode", "gpuctl explain node n")

    running = first_broken(
        links_of(world, {"nvidia.com/gpu": "1"}, {"phase": "Running"}, nodeName="n")
    )
    assert running.message == "Its node is in trouble: n-gpu-1 (missing)."


@pytest.mark.parametrize(("seconds", "reason"), [(-1, "CardsMissing"), (1, "NodeInTrouble")])
def test_a_later_pod_of_the_same_name_did_not_hold_the_lost_card(seconds, reason):
    world = training(2)
    world.show(replace(world.host, cards=())).settle()
    manifest = pod_with("p", {POOL: "2"}, nodeName="n") | {"status": {"phase": "Running"}}
    created = world.now + timedelta(seconds=seconds)
    manifest["metadata"] |= {"namespace": "ml", "creationTimestamp": created}
    links = explain_pod(msgspec.convert(manifest, ExplainedPod), [world.view()], [], world.settings)
    assert first_broken(links).reason == reason


def test_a_failed_pod_is_quoted():
    status = {"phase": "Failed", "reason": "Evicted", "message": "low on memory"}
    assert "low on memory" in story(training(), {POOL: "1"}, status, nodeName="n")["Evicted"]


def test_a_missing_toleration():
    assert story(training(), {POOL: "1"}).keys() == {"NotTried"}
    assert "TolerationMissing" in story(training(), {POOL: "1"}, tolerations=[])


def test_a_placed_pod_learns_of_its_cards_fault_and_of_kubelets_refusal():
    world = training(2)
    world.show(with_card(world.host, 0, fault="Xid48")).settle()
    assert "n-gpu-0" in story(world, {POOL: "2"}, nodeName="n")["Xid48"]
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no devices"}
    assert "no devices" in story(training(), {POOL: "1"}, status, nodeName="n")[status["reason"]]


@pytest.mark.parametrize(("days", "reason"), [(0, ""), (55, "NotRenewed"), (61, "Expired")])
def test_the_certificate(days, reason):
    pem = KeyPair.authority("a", timedelta(days=60)).certificate_pem
    configuration = {"webhooks": [{"clientConfig": {"caBundle": base64.b64encode(pem)}}]}
    assert (
        check_certificate(configuration, datetime.now(UTC) + timedelta(days=days)).reason == reason
    )


def test_an_old_kubernetes():
    assert [check_kubernetes(v).reason for v in ("v1.29.9-gke.1", "v1.30.0+k3s1")] == ["TooOld", ""]


def status_of(worlds, copies=1, pools=(), width=80, everything=False, **facts):
    states, devices = [], []
    for n in range(copies):
        for world in worlds:
            name = f"{world.host.name}-{n}" if n else world.host.name
            states.append(with_metadata(world.state, name=name))
            devices += (
                msgspec.structs.replace(d, status=msgspec.structs.replace(d.status, node_name=name))
                for d in world.devices.values()
            )
    return unstyled(
        screen(overview(states, devices, pools, LiveState(**facts)), width, everything=everything)
    )


def test_the_screen_of_a_small_fleet():
    well = World(machine("a", T4)).settle().decide(0, approved=True).settle()
    ill = World(machine("b", H100, H100, H100)).settle()
    ill.show(with_card(ill.host.without(1), 0, fault="Xid79")).settle()
    assert status_of([well, ill]).splitlines() == [
        "Xid79: b-gpu-0",
        "  A simulated fault",
        "CardsMissing: b",
        "  Gone from the PCI bus: b-gpu-1 (NVIDIA H100 80GB HBM3, 0000:20:00.0, ...",
        "Start with: gpuctl explain device b-gpu-0",
        "",
        "3 cards on 2 nodes: 1 Faulted, 1 Missing, 1 Ready, 1 Discovered",
        "",
        "MODEL           FAULTED  MISSING  READY  DISCOVERED",
        "H100 80GB HBM3  1        1        -      1",
        "Tesla T4        -        -        1      -",
        "",
        "a o    b X?.",
        "X Faulted  ? Missing  o Ready  . Discovered",
    ]


def test_the_screen_names_nodes_that_are_set_aside_and_a_silent_controller():
    worlds = [World(replace(machine(name, T4), has_driver=False)).settle() for name in "ab"]
    worlds[1].labels["gpu.deckhouse.io/enabled"] = "false"
    text = status_of([w.settle() for w in worlds], paused=["a"], cordoned=["a", "cpu"])
    assert text.startswith("No problems.")
    assert "Paused nodes: a. Cordoned nodes: a. Unmanaged nodes: b." in text
    assert status_of(worlds, controller_is_down=True).startswith("ControllerDown")


def test_5000_nodes_fit_one_screen_and_the_worst_are_on_it():
    worlds = [World(host).settle() for host in mixed_fleet(6) if host.cards]
    worst = World(with_card(machine("z" * 200, *[H100] * 28), 3, fault="Xid79")).settle()
    states = status_of(worlds, copies=1000).splitlines()
    assert "14000 cards on 5000 nodes" in "\n".join(states)
    assert len(states) <= 35
    for width in (40, 80):
        lines = status_of([*worlds * 1, worst], copies=20, width=width).splitlines()
        assert max(map(len, lines)) <= width
        assert any("...X" in line for line in lines)
    assert status_of(worlds, copies=30, everything=True).count("sim-t4-1") == 30


def test_text_from_the_cluster_stays_text():
    world = World(with_card(HOST, 0, fault="Xid79"))
    hostile = "\x1b[2J\x9b1m[red]\r\u202e\x07"
    rows(world.report, "gpu.device")[0] |= {"product": hostile, "faultMessage": hostile}
    links, _ = chain(world)
    for text in (
        status_of([world]),
        unstyled("\n".join(findings.lines(links, with_commands=True))),
    ):
        assert r"\x1b[2J\x9b1m[red]\r\u202e\x07" in text
        assert text.replace("\n", "").isprintable()


def commands(command, path=()):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))


@pytest.mark.parametrize(
    ("path", "command"), [pytest.param(*c, id=" ".join(c[0])) for c in commands(get_command(app))]
)
def test_every_command_has_an_example_that_it_accepts(path, command):
    words = command.epilog.partition("gpuctl ")[2].split()
    assert tuple(words[: len(path)]) == path
    if not hasattr(command, "commands"):
        command.make_context("gpuctl", words[len(path) :])
