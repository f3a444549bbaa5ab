"""The agent partitions the cards of the stub driver, and offers the result to a kubelet."""

import itertools
import json
import os
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpu_control_plane.agent.allocation.plugin import Plugin
from gpu_control_plane.agent.hardware.smi import Smi
from gpu_control_plane.agent.mig import attempts, partitioner
from gpu_control_plane.agent.toolkit import check, own_spec
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import MIG_CONFIG_LABEL, MIG_STATE_LABEL, REPAIR_ACTIVE, REPAIR_KEY
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox.machines import A100, H100, machine
from tests.support.cluster import until
from tests.support.layouts import MAY_CHANGE_MODE, Rig, resource
from tests.support.node import A30, PROFILES, instance_uuid
from tests.support.seeds import is_soak, seeds
from tests.support.smi import install_smi, resets
from tests.support.toolkit import MAIN, containerd, spec

HOST = machine("n", A100, H100, A30)
AMPERE, HOPPER, SMALL = HOST.cards
G1, G2, G3, G4, G7 = "1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb"


@pytest.fixture
async def rig(node, smi, monkeypatch):
    install_smi(node.build(HOST), smi)
    if os.geteuid():  # Only root may chroot.
        unrooted = Smi("/", f"{node.root}/usr/bin/nvidia-smi")
        for module in (partitioner, check):
            monkeypatch.setattr(module, "find_smi", lambda *_: unrooted)
    rig = Rig(node, HOST, monkeypatch)
    with rig.kubelet:
        yield rig
        await rig.stop()


@pytest.fixture
def ever(monkeypatch, node):
    """Each unit that a plugin begins to offer, its resource, and how the cards were cut then."""
    seen, offer = [], Plugin.offer

    def noting(plugin, offers):
        for new in {(o.unit, o.resource) for o in offers if o not in plugin._offers}:
            seen.append((*new, {card: node.instances(card) for card in HOST.cards}))
        offer(plugin, offers)

    monkeypatch.setattr(Plugin, "offer", noting)
    return seen


def units(card, instances):
    return {instance_uuid(card, start): profile for start, profile in instances.items()}


def whole(*cards):
    return dict.fromkeys(card.uuid for card in cards)


def tries(rig, card):
    return json.loads((rig.state / "layouts.json").read_text())["cards"][card.uuid]["number"]


async def until_blown(node):
    await until(lambda: not (node.stub_folder / "fuse").exists())


async def test_a_recut_withdraws_only_what_must_change_and_waits_for_its_pods(rig, node, ever):
    before, after = {0: G1, 1: G1, 2: G2, 4: G3}, {0: G3, 4: G3}
    others = whole(HOPPER, SMALL)
    node.cut(AMPERE, before)
    rig.hold("small", G1, instance_uuid(AMPERE, 1))
    rig.hold("large", G3, instance_uuid(AMPERE, 4))
    rig.hold("neighbour", None, HOPPER.uuid)
    rig.start()
    await rig.until_offered(units(AMPERE, before) | others)
    ever.clear()

    rig.want(AMPERE, {G3: 2})
    await rig.until_answer(AMPERE, "WaitingForPods", "end: default/small.")
    await rig.until_offered(units(AMPERE, {4: G3}) | others)
    await rig.idle()
    assert node.changes(AMPERE) == []

    del rig.holders[0]
    await rig.until_offered(units(AMPERE, after) | others)
    await rig.until_answer(AMPERE, "Applied")
    removals = [f"-{kind} {start}" for start in range(3) for kind in ("ci", "gi")]
    assert node.changes(AMPERE) == [*removals, "+gi 0", "+ci 0"]
    # The UUID of a 1g.10gb has recurred. Nothing else has left kubelet's list and come back.
    assert [offer[:2] for offer in ever] == [(instance_uuid(AMPERE, 0), resource(G3))]
    await until(lambda: json.loads((rig.state / "layouts.json").read_text())["cards"], {})


async def test_of_two_instances_that_fit_the_held_one_stays(rig, node):
    node.cut(AMPERE, {0: G1, 1: G1})
    rig.hold("train", G1, instance_uuid(AMPERE, 0))
    rig.want(AMPERE, {G1: 1})
    rig.start()
    await rig.until_answer(AMPERE, "Applied")
    assert node.instances(AMPERE) == {0: G1}


async def test_a_new_instance_has_its_access_nodes_and_is_in_our_spec(rig, node, monkeypatch):
    async def ctk(host, argv, seconds):
        """Like the real one, it leaves out the nodes that are absent."""
        document = json.loads(spec([card.uuid for card in HOST.cards], "gpu.deckhouse.io/gpu"))
        for file in node.stub_folder.glob(f"{AMPERE.address}/*/uuid"):
            first = 3 + 9 * int(file.with_name("ids").read_text().split()[0])
            paths = ["/dev/nvidia0", *(f"/dev/nvidia-caps/nvidia-cap{first + n}" for n in (0, 1))]
            edits = {"deviceNodes": [{"path": path} for path in paths if host.exists(path)]}
            document["devices"].append({"name": file.read_text(), "containerEdits": edits})
        return json.dumps(document)

    monkeypatch.setattr(own_spec, "run_on_the_node", ctk)
    node.fill({MAIN: containerd(cdi=True), "usr/bin/nvidia-ctk": ""})
    node.fill({f"dev/nvidia{minor}": "" for minor in range(3)}).list_access_nodes(HOST.cards)
    node.cut(AMPERE, {0: G1})
    rig.start()
    await rig.until_offered(units(AMPERE, {0: G1}) | whole(HOPPER, SMALL))
    rig.want(AMPERE, {G4: 1})
    await rig.until_offered(units(AMPERE, {0: G4}) | whole(HOPPER, SMALL))
    written = json.loads((node.root / own_spec.FILE[1:]).read_text())["devices"][-1]
    assert written["name"] == instance_uuid(AMPERE, 0)
    names = [Path(entry["path"]).name for entry in written["containerEdits"]["deviceNodes"]]
    assert names == ["nvidia0", "nvidia-cap12", "nvidia-cap13"]


async def test_a_cut_that_was_killed_is_finished_before_it_is_offered(rig, node, ever):
    before, after = {0: G4, 4: G3}, {0: G2, 2: G2, 4: G3}
    kept = units(AMPERE, {4: G3}) | whole(HOPPER, SMALL)
    node.cut(AMPERE, before)
    node.driver(fuse="5 0")
    rig.start()
    await rig.until_offered(units(AMPERE, before) | kept)
    rig.want(AMPERE, {G2: 2, G3: 1})
    await until_blown(node)
    await rig.kill()
    half_cut = {0: G2, 2: None, 4: G3}
    assert node.instances(AMPERE) == half_cut

    # Only offers.json says what to serve, and the UUID of the 4g.40gb is a 2g.20gb's by now.
    for answered in (set(), {DEVICES}):
        rig.answered = answered
        rig.start()
        await until(lambda: rig.report)
        await rig.idle()
        await rig.until_offered(kept)
        await rig.kill()
    assert node.instances(AMPERE) == half_cut

    ever.clear()
    rig.answered = {NODES, DEVICES}
    rig.start()
    await rig.until_offered(units(AMPERE, after) | kept)
    assert [cut[AMPERE] for unit, _, cut in ever if unit not in kept] == [after] * 2


async def test_layouts_come_back_after_a_reboot_and_a_reset(rig, node, ever):
    layouts = {AMPERE: {0: G4, 4: G3}, HOPPER: {6: "1g.20gb"}, SMALL: {2: "2g.12gb+me"}}
    everything = {}
    for card, instances in layouts.items():
        node.cut(card, instances)
        rig.want(card, Counter(instances.values()))
        everything |= units(card, instances)
    rig.start()
    await rig.until_offered(everything)
    await rig.kill()

    node.reboot(HOST)
    assert [node.instances(card) for card in HOST.cards] == [{}, None, {}]
    rig.start()
    await rig.until_answer(HOPPER, "ChangingMode", "repair budget")
    rig.label(MAY_CHANGE_MODE)
    await rig.until_offered(everything)
    assert (node.stub_folder / HOPPER.address / "6/profile").read_text() == "7", "the fuller one"

    rig.label({MIG_STATE_LABEL: "pending"})
    await until(lambda: rig.report.paused)
    await Smi("/", f"{node.root}/usr/bin/nvidia-smi").run(AMPERE.uuid, 60, "--gpu-reset")
    assert node.instances(AMPERE) == {}
    await rig.until_offered({})
    rig.label({})
    await rig.until_offered(everything)
    for unit, name, cut in ever:
        [card] = (card for card in HOST.cards if unit in units(card, layouts[card]))
        assert (name, cut[card]) == (resource(everything[unit]), layouts[card])


async def test_promise_7_a_uuid_that_recurs_under_another_profile_waits_for_its_old_pod(rig, node):
    """A reboot has ended the instance, but kubelet has its pod on record still."""
    recurring, others = instance_uuid(AMPERE, 0), whole(HOPPER, SMALL)
    node.cut(AMPERE, {})
    rig.hold("old", G1, recurring)
    rig.want(AMPERE, {G4: 1, G3: 1})
    rig.start()
    await rig.until_offered(units(AMPERE, {4: G3}) | others)
    await until(lambda: any("default/old holds it" in o.waiting for o in rig.report.offers))
    await rig.idle()
    assert (resource(G4), recurring) not in rig.kubelet.ever_offered
    rig.holders.clear()
    await rig.until_offered(units(AMPERE, {0: G4, 4: G3}) | others)


async def test_hopper_changes_its_mode_once_it_is_free_and_the_budget_has_room(
    rig, node, monkeypatch
):
    monkeypatch.setattr(partitioner, "_LETTING_GO_POLLS", 10**6)
    node.fill({"proc/70/status": "Name:\tdcgm\nPPid:\t1\n", "proc/70/fd/5": Path("/dev/nvidia1")})
    rig.hold("train", None, HOPPER.uuid)
    rig.want(HOPPER, {G7: 1})
    rig.start()
    await rig.until_answer(HOPPER, "WaitingForPods", "default/train")
    rig.holders.clear()
    await rig.until_answer(HOPPER, "ChangingMode", "repair budget")
    await rig.idle()
    rig.label(MAY_CHANGE_MODE)
    await rig.until_answer(HOPPER, "ChangingMode", "NVIDIA's components leave")
    await rig.idle()
    assert node.changes(HOPPER) == []

    node.fill({"proc/70/fd/5": None})
    await rig.until_offered(units(HOPPER, {0: G7}) | whole(AMPERE, SMALL))
    rig.want(HOPPER, {})
    await rig.until_offered(whole(*HOST.cards))
    assert node.changes(HOPPER) == ["mode 1", "+gi 0", "+ci 0", "-ci 0", "-gi 0", "mode 0"]

    node.driver(HOPPER.address, processes=1)
    rig.want(HOPPER, {G7: 1})
    await rig.until_answer(HOPPER, "Failed", "cannot switch MIG on: a process is using it")
    assert resets(node) == [], "nothing is pending that a reset would bring about"


async def test_ampere_changes_its_mode_when_the_agent_and_the_daemon_have_let_go(rig, node):
    node.driver(AMPERE.address, persistence="Enabled")
    rig.want(AMPERE, {G7: 1})
    rig.label(MAY_CHANGE_MODE)
    rig.start(may_reset=False)
    await rig.until_offered(units(AMPERE, {0: G7}) | whole(HOPPER, SMALL))
    assert (node.changes(AMPERE)[0], resets(node)) == ("mode 1", [])
    assert (node.stub_folder / AMPERE.address / "persistence").read_text() == "Enabled"


async def test_a_pending_mode_gets_its_reset_only_if_the_settings_allow_it(rig, node):
    node.driver(AMPERE.address, activation=19)
    rig.want(AMPERE, {G7: 1})
    rig.label(MAY_CHANGE_MODE)
    rig.start(may_reset=False)
    await rig.until_answer(AMPERE, "ResetRequired", f"`nvidia-smi --gpu-reset -i {AMPERE.uuid}`")
    await rig.idle()
    assert (node.changes(AMPERE), resets(node)) == (["pending 1"], [])

    # With the decision taken back, the next reboot must not switch MIG on.
    rig.want(AMPERE, {})
    await rig.until_answer(AMPERE, "Applied")
    await rig.until_offered(whole(*HOST.cards))
    assert node.changes(AMPERE) == ["pending 1", "mode 0"]

    await rig.stop()
    rig.want(AMPERE, {G7: 1})
    rig.start()
    await rig.until_offered(units(AMPERE, {0: G7}) | whole(HOPPER, SMALL))
    assert resets(node) == [AMPERE.uuid]


async def test_a_virtual_machine_asks_for_one_reboot_and_no_second(rig, node):
    node.driver(AMPERE.address, virtualization=1)
    rig.want(AMPERE, {G7: 1})
    rig.label(MAY_CHANGE_MODE)
    rig.start()
    await rig.until_answer(AMPERE, "ResetRequired", "Reboot the node, after `kubectl drain n")
    await rig.stop()

    rig.label({})
    rig.start(may_reboot=True)
    await rig.until_answer(AMPERE, "WaitingForReboot", "repair budget")
    await rig.idle()
    assert not rig.sentinel.exists()
    rig.label({REPAIR_KEY: REPAIR_ACTIVE})
    await until(rig.sentinel.exists)
    await rig.kill()

    node.driver(AMPERE.address, mig_pending=None)  # This reboot does not help.
    node.reboot(HOST)
    rig.label(MAY_CHANGE_MODE)
    rig.start(may_reboot=True)
    await rig.until_answer(AMPERE, "ResetRequired", "Reboot the node")
    await rig.idle()
    assert (rig.sentinel.exists(), resets(node)) == (False, [])
    await rig.kill()

    node.reboot(HOST)
    rig.start(may_reboot=True)
    await rig.until_offered(units(AMPERE, {0: G7}) | whole(HOPPER, SMALL))


async def test_failures_back_off_and_end_until_a_reboot_or_a_new_decision(rig, node, monkeypatch):
    monkeypatch.setattr("gpu_control_plane.agent.mig.decisions.MOST_TRIES", 2)
    node.cut(AMPERE, {0: G7})
    node.driver(f"{AMPERE.address}/0", processes=1)  # Kubelet knows nothing of it.
    rig.want(AMPERE, {G4: 1})
    rig.start()
    await rig.until_answer(AMPERE, "Failed", "slice 0: a process is using it. 2 tries have failed")
    await rig.kill()
    rig.start(interval=1000)
    await rig.until_answer(AMPERE, "2 tries have failed")
    assert (tries(rig, AMPERE), node.changes(AMPERE)) == (2, [])

    rig.want(AMPERE, {G3: 1})
    await rig.until_answer(AMPERE, "Failed", "That was try 1 of 2")
    await rig.kill()
    rig.start()
    await rig.until_answer(AMPERE, "That was try 1 of 2")
    await rig.idle()
    assert tries(rig, AMPERE) == 1, "its rest, of the longer interval, outlasts the restart"
    await rig.kill()

    node.reboot(HOST)
    rig.start()
    await rig.until_offered(units(AMPERE, {4: G3}) | whole(HOPPER, SMALL))


def test_each_rest_is_twice_the_last_and_a_reboot_forgives_only_a_try_that_ended():
    now, rest = datetime(2026, 1, 1, tzinfo=UTC), timedelta(seconds=30)
    last, rests = None, []
    for boot_id in "abcd":
        last = attempts.begun(last, "goal", 2, boot_id, now, rest)
        rests.append((last.retry_at - now) / rest)
    assert rests == [1, 2, 4, 8]
    ended = replace(last, message="It failed.")
    assert [attempts.begun(ended, "goal", 2, boot, now, rest).number for boot in "de"] == [5, 1]


async def test_no_cut_beside_mig_manager_of_an_impossible_layout_or_without_the_disk(rig, node):
    as_it_was = units(AMPERE, {0: G7}) | whole(HOPPER, SMALL)
    node.cut(AMPERE, {0: G7})
    rig.want(AMPERE, {G4: 1})
    rig.want(HOPPER, {G4: 1})
    rig.label(MAY_CHANGE_MODE | {MIG_CONFIG_LABEL: "all-disabled"})
    rig.start()
    await rig.until_offered(as_it_was)
    await rig.idle()
    assert rig.answer(AMPERE) == ""

    rig.want(AMPERE, {G4: 2})
    rig.want(HOPPER, {"9g.9gb": 1})
    rig.label(MAY_CHANGE_MODE)
    await rig.until_answer(AMPERE, "LayoutImpossible")
    await rig.until_answer(HOPPER, "LayoutImpossible")
    await rig.idle()
    await rig.until_offered(as_it_was)

    for name in ("offers", "layouts"):
        (rig.state / f"{name}.new").mkdir()
    rig.want(AMPERE, {G4: 1})
    for name in ("offers", "layouts"):
        await rig.until_answer(AMPERE, "Failed", f"cannot save {name}.json")
        assert node.changes(AMPERE) + node.changes(HOPPER) == []
        (rig.state / f"{name}.new").rmdir()
    await rig.until_answer(AMPERE, "Applied")


def some_instances(rng, card):
    """Placed at random, one after another, where they fit."""
    instances = {}
    for name in rng.choices(card.model.mig_profiles[:-1], k=4):
        *_, size, starts = PROFILES[name]
        start = int(rng.choice(starts))
        overlaps = (s < start + size and start < s + PROFILES[n][3] for s, n in instances.items())
        if not any(overlaps) and not ("+me" in name and "+me" in "".join(instances.values())):
            instances[start] = name
    return instances


@pytest.mark.parametrize("seed", seeds(8))
async def test_killed_after_every_driver_call_it_converges_and_spares_what_is_held(
    rig, node, ever, seed
):
    """Each life ends at its first change of the card, or some reading calls before or after it.

    The pods run no process, so the driver would let the agent destroy what they hold.
    """
    rng = random.Random(seed)
    card = HOST.cards[seed % 3]
    before = None if seed % 4 == 3 else some_instances(rng, card)
    wanted = Counter(some_instances(rng, card).values())
    node.cut(card, before)
    for start in rng.sample(sorted(before), min(2, len(before))) if before else ():
        rig.hold(f"at-{start}", before[start], instance_uuid(card, start))
    rig.want(card, wanted)
    rig.label(MAY_CHANGE_MODE)

    def is_over():
        """A pod ends only once the agent has said that it waits for it."""
        for holder in list(rig.holders):
            assert holder[0].replace("at-", "-ci ") not in node.changes(card)
            if holder[0] in rig.answer(card):
                rig.holders.remove(holder)
        return not (node.stub_folder / "fuse").exists() or "Applied" in rig.answer(card)

    for life in itertools.count():
        assert life < 40
        is_early = life % 3 == 1 and rng.random() < 0.5
        fuse = f"{int(not is_early)} {rng.randrange(1, 150) if is_early or life % 2 else 0}"
        node.driver(fuse=None if is_early else fuse)
        rig.start()
        if is_early:  # The child that polls has started, so it is the next that dies.
            await until(lambda: rig.report)
            node.driver(fuse=fuse)
        await until(is_over)
        if "Applied" in rig.answer(card):
            break
        await rig.kill()

    after = node.instances(card)
    assert Counter(after.values()) == wanted
    assert len(set(node.changes(card))) == len(node.changes(card)), "no change was made twice"
    others = whole(*(other for other in HOST.cards if other is not card))
    final = units(card, after) | others
    await rig.until_offered(final)
    for unit, name, cut in ever:
        assert name == resource((units(card, cut[card] or {}) | others)[unit])


@pytest.mark.skipif(not is_soak(), reason="it takes minutes, so `make soak` runs it")
@pytest.mark.parametrize("made", range(4))
async def test_a_recut_survives_a_kill_after_each_of_its_driver_calls(rig, node, ever, made):
    """After so many changes, it is killed at each read in turn, and then at the next change."""
    quarter, half, others = "1g.6gb", "2g.12gb", whole(AMPERE, HOPPER)
    before, after = {0: quarter, 2: half}, {0: half, 2: half}
    recut = ["-ci 0", "-gi 0", "+gi 0", "+ci 0"]
    rig.hold("train", half, instance_uuid(SMALL, 2))
    for reads in itertools.count(1):
        node.cut(SMALL, before)
        earlier = len(node.changes(SMALL))
        rig.want(SMALL, None)
        rig.start()
        await rig.until_offered(units(SMALL, before) | others)
        node.driver(fuse=f"{made} {reads}")
        rig.want(SMALL, {half: 2})
        await until_blown(node)
        await rig.kill()
        has_changed = len(node.changes(SMALL)) > earlier + made

        rig.start()
        await rig.until_offered(units(SMALL, after) | others)
        await rig.until_answer(SMALL, "Applied")
        assert node.changes(SMALL)[earlier:] == recut
        await rig.stop()
        (rig.state / "offers.json").unlink()  # It would not know that we cut the card back.
        if has_changed:
            break
    print(f"killed at {reads} calls")
    for unit, name, cut in ever:
        assert name == resource((units(SMALL, cut[SMALL]) | others)[unit])
