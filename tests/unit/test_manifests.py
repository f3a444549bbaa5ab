"""Devices that are applied, exported, pruned or restored, beside the record."""

from dataclasses import replace

import msgspec
import pytest

from gpu_control_plane.api.device import DeviceSpec, GPUDevice
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.appliers import LAST_APPLIED, Applier
from gpu_control_plane.kube.objects import ObjectMeta, with_metadata
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from tests.support.world import World

HOST = machine("n", H100, H100, H100)
OTHER = replace(machine("other", H100, H100, H100), name="n")
GIT = Applier("git", ("spec.approved",))


def apply(world, slot, applier=GIT, **labels):
    name = f"n-gpu-{slot}"
    device = world.devices.get(name) or GPUDevice(ObjectMeta(name))
    device = with_metadata(device, labels=device.metadata.labels | labels)
    spec = msgspec.structs.replace(device.spec, approved=True)
    world.put(msgspec.structs.replace(device, spec=spec, appliers=(applier,)))
    return world.settle()


def restored(backups):
    return [type(b)(ObjectMeta(f"restored-{b.metadata.name}", uid="new"), b.spec) for b in backups]


def approved(world):
    return {d.status.hardware.uuid: name for name, d in world.devices.items() if d.status.approved}


@pytest.mark.parametrize("appliers", [(), (GIT,)])
def test_an_old_copy_of_a_missing_cards_device_undoes_nothing(appliers):
    world = World(HOST).settle().decide(1, approved=True).settle()
    copy = GPUDevice(world.device(1).metadata, world.device(1).spec, appliers=appliers)
    world.decide(1, {"team": "a"}, approved=False, cordoned=True).show(HOST.without(1)).settle()
    world.put(copy)
    assert world.settle().device(1) == copy

    device = world.show(HOST).settle().device(1)
    assert device.spec == DeviceSpec(approved=False, cordoned=True)
    assert device.metadata.labels["team"] == "a"


def test_a_denial_by_hand_outlasts_a_manifest_that_approves():
    world = World(HOST).settle().decide(1, approved=False).show(HOST.without(1)).settle()
    assert apply(world, 1).show(HOST).settle().device(1).spec.approved is False


def test_a_pruned_device_returns_without_what_it_was_pruned_by():
    label = "app.kubernetes.io/instance"
    applier = Applier(LAST_APPLIED, (f"metadata.labels.{label}", "spec.approved"))
    world = apply(World(HOST).settle(), 1, applier, **{label: "gpus"})
    device = world.delete(1, seen=True).settle().device(1)
    assert device.spec.approved
    assert {label, LAST_APPLIED}.isdisjoint({*device.metadata.labels, *device.metadata.annotations})


@pytest.mark.parametrize("git_is_first", [False, True])
@pytest.mark.parametrize("sources", [("agent", "nfd"), ("nfd",)])
def test_a_restore_gives_cards_back_the_names_that_git_has_for_them(git_is_first, sources):
    before = apply(World(HOST).settle(), 1).show(HOST.without(0)).settle()
    world = World(HOST.without(0), sources).settle()
    if git_is_first:
        apply(world, 1)
    world.backups += restored(before.backups)
    apply(world.settle().show(HOST.without(0)).settle(), 1)
    assert approved(world) == {HOST.cards[1].uuid: "n-gpu-1"}


@pytest.mark.parametrize("first", [("gfd",), ("rule", "gfd"), ("nfd",)])
def test_a_restore_before_the_agents_report_still_shows_a_missing_card(first):
    before = World(HOST).settle().decide(0, cordoned=True).show(HOST.without(0)).settle()
    world = World(HOST.without(0), first)
    world.backups = restored(before.backups)
    missing = world.settle().show(HOST.without(0)).settle().state.status.missing_devices
    assert [entry.hardware.uuid for entry in missing] == [HOST.cards[0].uuid]


@pytest.mark.parametrize("first", [("gfd",), ("rule", "gfd"), ("nfd",)])
def test_a_restore_before_the_agents_report_invents_no_missing_card(first):
    host = replace(machine("n", T4, A100), has_driver=False)
    before = World(host).settle().decide(1, cordoned=True).settle()
    world = World(host, first)
    world.backups = restored(before.backups)
    assert not (world.settle().state and world.missing)
    world.show(host).settle()
    assert (world.slots, world.missing, len(world.backups)) == ([0, 1], [], 1)
    assert [world.device(slot).spec.cordoned for slot in (0, 1)] == [False, True]


def test_a_restore_waits_for_no_agent_that_is_switched_off():
    before = World(HOST).settle().decide(0, cordoned=True).show(HOST.without(0)).settle()
    settings = msgspec.convert({"bootstrap": {"agent": {"enabled": False}}}, Settings)
    world = World(HOST.without(0), ("nfd",), settings)
    world.backups = restored(before.backups)
    assert "GPUDecisionsRestored" in [event.reason for event in world.settle().events]


@pytest.mark.parametrize("sources", [("agent", "nfd"), ("nfd",)])
def test_a_restored_card_can_be_forgotten_on_a_node_that_has_no_other(sources):
    host = machine("n", H100)
    before = World(host).settle().decide(0, approved=True).show(host.without(0)).settle()
    world = World(host.without(0), sources)
    world.known, world.backups = "true", restored(before.backups)
    assert world.settle().missing == ["n-gpu-0"]
    assert approved(world.forget("n-gpu-0").settle().show(host).settle()) == {}


def test_a_name_is_reserved_for_as_long_as_its_manifest_is_applied():
    world = apply(World(HOST).settle(), 1)
    world.node_exists = False
    apply(world.settle(), 1).later(hours=1000).settle()
    world.node_exists, world.node_uid = True, "uid-2"
    assert approved(world.show(OTHER).settle().later(hours=1000).settle()) == {}

    world.delete(1).settle().later(hours=720).settle()
    assert (world.state.status.reserved_names, world.backups) == ((), [])


@pytest.mark.parametrize("made", [1, 2])
def test_a_device_that_we_began_to_make_again_goes_with_its_node(made):
    world = apply(World(HOST).settle(), 1).delete(1)
    world.apply(world.plan().writes[:made])
    assert not world.device(1).has_card
    world.node_exists = False
    assert world.settle().devices == {}

    world.node_exists, world.node_uid = True, "uid-2"
    assert approved(world.settle()) == {HOST.cards[1].uuid: "n-gpu-1"}
