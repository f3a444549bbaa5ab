"""`gpuctl scan`, as an administrator runs it. Each file in recordings/ is a test too."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gpu_control_plane.agent.recording import load
from gpu_control_plane.agent.scan import outcomes, replay
from gpu_control_plane.sandbox.machines import A100, T4, machine
from tests.support.commands import error_of, gpuctl
from tests.support.toolkit import MAIN, RUNTIME, containerd, process, spec

HOST = machine("n", A100, T4)
FIRST, SECOND = HOST.cards
RECORDINGS = sorted(Path(__file__).with_name("recordings").iterdir())


def scan(node, *flags, status=0):
    return gpuctl("scan", "--host-root", node.root, *flags, status=status).stdout


def checks(output):
    return {c["check"]: c["reason"] or c["result"] for c in json.loads(output)["checks"]}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_a_recording_gives_what_it_expects(path):
    assert outcomes(await replay(str(path))) == load(str(path)).expected


def test_a_healthy_host_is_shown_and_left_as_it_was(node):
    before = set(node.build(HOST).root.rglob("*"))
    lines = [" ".join(line.split()) for line in scan(node).splitlines()]
    assert f"{SECOND.address} Tesla T4 15360Mi no Healthy {SECOND.uuid}" in lines
    assert f"ok toolkit Containers can get the driver by envvar. {RUNTIME} adds the cards." in lines
    assert (lines[-1], set(node.root.rglob("*"))) == ("No problems.", before)


def test_a_problem_exits_1_with_the_next_step(node):
    node.build(HOST).driver(cuda="error 802")
    assert scan(node, status=1).endswith("Next:\n  systemctl enable --now nvidia-fabricmanager\n")


def test_what_cannot_be_checked_is_no_all_clear(node):
    node.build(HOST).write(MAIN, "[")
    found = checks(scan(node, "-o", "json", status=1))
    assert (found["toolkit"], found["files"]) == ("NotChecked", "Unreadable")


def test_a_fault_that_the_agent_has_kept_is_shown(node):
    fault = {"id": "Xid79-1", "reason": "Xid79", "message": "Xid 79", "bootId": HOST.boot_id}
    state = json.dumps({"faults": {FIRST.uuid: fault}})
    node.build(HOST).write("var/lib/gpu-control-plane/agent-state.json", state)
    assert checks(scan(node, "-o", "json", status=1))["health"] == "Xid79"


def test_odd_files_do_not_end_a_recording(node, tmp_path):
    odd = {"var/lib/gpu-control-plane": Path("gpu-control-plane"), "etc/cdi/\udcff.json": ""}
    node.build(HOST).fill(odd | {"etc/ld.so.conf": "# hunter2", "etc/ld.so.cache": Path("\udcff")})
    assert scan(node, "--record", tmp_path / "node.json").endswith("No problems.\n")
    assert "hunter2" not in (tmp_path / "node.json").read_text()


def test_a_passthrough_host_needs_nothing_and_one_without_cards_says_what_is_not_covered(node):
    node.build(replace(HOST, has_driver=False)).fill({MAIN: None}).driver(init="error 9")
    for card in HOST.cards:
        node.bind(card.address, "vfio-pci")
    assert "needs no container toolkit" in scan(node)
    for card in HOST.cards:
        node.unplug(card.address)
    assert "such as a Jetson's, is not covered" in scan(node, status=1)


@pytest.mark.parametrize("name", ["rack7-gpu3.example.com", "dev"])
def test_a_recording_keeps_no_secret_and_replays_without_the_host(node, tmp_path, name):
    config = f"opt/{name}/containerd.toml"
    password = '\nregistry.configs.private.auth.password = "hunter2"'
    node.build(HOST).driver(FIRST.address, serial="1324021000123", ecc=1)
    node.fill(
        process(7, "containerd", f"--config=/{config}", "--token=hunter2")
        | {
            config: containerd(cdi=True) + password,
            "etc/hostname": name,
            "etc/cdi/bad.yaml": "a: [",
        }
        | {"etc/cdi/a.json": spec([FIRST.uuid, SECOND.uuid]), "dev/nvidia0": "", "dev/nvidia1": ""}
    )
    file = tmp_path / "node.json"
    live = scan(node, "-o", "json", "--record", file, status=1)
    assert live == scan(node, "-o", "json", status=1)
    for secret in (
        "hunter2",
        "rack7",
        "1324021000123",
        FIRST.uuid[4:],
        str(node.root),
    ):
        assert secret not in file.read_text()

    shutil.rmtree(node.root.parent / "host")
    shutil.rmtree(node.stub_folder)
    replayed = json.loads(gpuctl("scan", "--replay", file, "-o", "json", status=1).stdout)
    for card, original in zip(replayed["cards"], json.loads(live)["cards"], strict=True):
        for key in card["hardware"].keys() & {"uuid", "serial"}:
            card["hardware"][key] = original["hardware"][key]
    assert (replayed, replayed["route"]) == (json.loads(live), "cdi")


def test_links_are_shown_as_a_matrix_and_in_json(tmp_path):
    recording = json.loads(RECORDINGS[0].with_stem("gpu-operator").read_text())
    cards = recording["answers"]["NVML"]["cards"]
    for card, peer in zip(cards.values(), reversed(cards), strict=True):
        card |= {"nvlink_peers": [peer] * 4, "ancestors": {peer: 50}}
    (file := tmp_path / "node.json").write_text(json.dumps(recording))
    assert gpuctl("scan", "--replay", file).stdout.split("\n\n")[1].splitlines() == [
        "LINKS           0        1",
        "0 0000:3b:00.0  X        NV4+SYS",
        "1 0000:86:00.0  NV4+SYS  X",
    ]
    found = json.loads(gpuctl("scan", "--replay", file, "-o", "json").stdout)["cards"]
    assert [card["links"] for card in found] == [["X", "NV4+SYS"], ["NV4+SYS", "X"]]


async def test_a_replay_starts_no_program_and_opens_no_socket(monkeypatch):
    for effect in (
        "asyncio.create_subprocess_exec",
        "grpclib.client.Channel.request",
        "os.listdir",
    ):
        monkeypatch.setattr(effect, None)
    [path] = (path for path in RECORDINGS if path.stem == "gpu-operator")
    assert (await replay(str(path))).healthy


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (
            lambda text: text.replace('"version": 1', '"version": 2', 1),
            "version 2, which needs a newer",
        ),
        (lambda text: text.replace('numa_node": "0"', 'numa_node": "x"'), "damaged"),
        (lambda text: '{"kind": "Node"}', "not a recording"),
        (lambda text: text.replace('"answers": {', '"answers": 1, "x": {'), "damaged"),
        (lambda text: text.replace('"NVML": {', '"NVML": 1, "x": {'), "damaged at 'NVML'"),
    ],
)
def test_a_bad_recording_is_refused_by_name(tmp_path, change, cause):
    (file := tmp_path / "bad.json").write_text(change(RECORDINGS[0].read_text()))
    error = error_of("scan", "--replay", file)
    assert error.startswith(f"error: {file}: ")
    assert cause in error
