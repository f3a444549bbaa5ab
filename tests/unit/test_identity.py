"""Who is who, removal and return."""

from dataclasses import replace
from datetime import timedelta

import pytest
from msgspec.structs import replace as edit

from gpu_control_plane.api.device import DeviceSpec, GPUDevice
from gpu_control_plane.api.node_state import MissingDevice, Source
from gpu_control_plane.kube.objects import ObjectMeta, with_metadata
from gpu_control_plane.kube.writes import Delete, UpdateStatus
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from tests.support.world import NOW, World, eight_h100, swapped, with_card

HOST = eight_h100()
NFD = ("nfd", "rule", "gfd")


def test_new_cards_take_the_lowest_slots_in_address_order():
    world = World(replace(HOST, cards=HOST.cards[::-1])).settle()
    assert [world.device(i).status.hardware.uuid for i in range(8)] == [c.uuid for c in HOST.cards]


def test_a_removal_is_recorded_before_the_device_is_deleted():
    writes = World(HOST).settle().show(HOST.without(2)).plan().writes
    assert [(type(w), w.obj.metadata.name) for w in writes] == [
        (UpdateStatus, "n"),
        (Delete, "n-gpu-2"),
    ]
    [entry] = writes[0].obj.status.missing_devices
    assert (entry.name, entry.hardware.uuid, entry.since) == ("n-gpu-2", HOST.cards[2].uuid, NOW)


def test_a_missing_cards_slot_is_not_given_to_a_new_card():
    world = World(HOST).settle().show(HOST.without(2)).settle()
    world.show(with_card(HOST, 2, uuid="GPU-new", address="0000:ff:00.0")).settle()
    assert world.slots == [0, 1, 3, 4, 5, 6, 7, 8]
    assert world.missing == ["n-gpu-2"]


@pytest.mark.parametrize("goes_missing_first", [False, True])
def test_a_replacement_gets_a_new_slot_and_none_of_the_decisions(goes_missing_first):
    world = World(HOST).settle().decide(2, {"team": "a"}, approved=True).settle()
    if goes_missing_first:
        world.show(HOST.without(2)).settle()
    world.show(with_card(HOST, 2, uuid="GPU-new")).settle()

    assert world.slots == [0, 1, 3, 4, 5, 6, 7, 8]
    assert world.missing == []
    assert world.device(8).spec == DeviceSpec()
    assert "team" not in world.device(8).metadata.labels
    assert any("was replaced by n-gpu-8" in event.message for event in world.events)


def test_a_replaced_cards_decisions_last_for_the_retention():
    world = World(HOST).settle().decide(2, cordoned=True).settle()
    world.show(with_card(HOST, 2, uuid="GPU-new")).settle()
    assert world.plan().recheck_at == NOW + timedelta(hours=720)

    assert world.fork().later(hours=719).settle().show(HOST).settle().device(9).spec.cordoned
    assert world.later(hours=720).settle().state.status.decisions == ()


def test_a_missing_cards_decisions_outlast_the_retention():
    world = World(HOST).settle().decide(2, cordoned=True).show(HOST.without(2)).settle()
    assert world.later(days=400).settle().show(HOST).settle().device(2).spec.cordoned


def test_another_model_at_a_known_address_is_a_replacement_even_without_a_driver():
    host = machine("n", H100)
    world = World(host).settle().decide(0, approved=True)
    world.show(replace(with_card(host, 0, model=T4), has_driver=False)).settle()
    assert world.slots == [1]
    assert world.device(1).status.hardware.uuid is None
    assert world.device(1).spec == DeviceSpec()


def test_a_card_that_moves_into_a_lost_cards_place_does_not_replace_it():
    world = World(HOST).settle().show(swapped(HOST, 1, 2).without(2)).settle()
    assert world.missing == ["n-gpu-2"]
    assert world.device(1).status.hardware.pci.address == HOST.cards[2].address


def test_a_card_that_the_driver_cannot_see_keeps_its_uuid_and_facts():
    world = World(HOST).settle()
    before = world.device(3).status.hardware
    after = world.show(replace(HOST, has_driver=False)).settle().device(3).status.hardware
    assert after.pci.driver is None
    assert edit(after, pci=before.pci) == before


def test_cards_renumbered_before_the_driver_loads_are_not_counted_twice():
    host = machine("n", H100)
    moved = with_card(host, 0, address="0001:00:00.0")
    world = World(host).settle().decide(0, approved=True)
    world.show(replace(moved, has_driver=False)).settle().decide(1, cordoned=True)
    world.show(moved).settle()
    assert (world.slots, world.missing) == ([0], [])
    assert world.device(0).spec == DeviceSpec(approved=True, cordoned=True)


@pytest.mark.parametrize("first", [("nfd",), ("rule",), ("gfd",)])
def test_objects_from_a_lesser_source_are_identified_in_place(first):
    world = World(HOST, first).settle().decide(5, cordoned=True).show(HOST).settle()
    assert world.slots == list(range(8))
    assert world.device(5).status.hardware.uuid == HOST.cards[5].uuid
    assert [d.uuid for d in world.state.status.decisions] == [HOST.cards[5].uuid]


def test_positions_are_matched_within_a_model():
    host = machine("n", T4, A100, T4)
    world = World(host, NFD).settle().show(host.without(0), NFD).settle()
    assert world.missing == ["n-gpu-2"]
    assert [world.device(i).status.hardware.pci.device for i in (0, 1)] == ["1eb8", "20b2"]


def test_without_an_address_the_last_slot_goes_and_returns_with_its_decisions():
    world = World(HOST, NFD).settle()
    for slot in range(8):
        world.decide(slot, approved=True)
    world.show(HOST.without(2), NFD).settle()
    assert world.missing == ["n-gpu-7"]
    assert world.show(HOST, NFD).settle().device(7).spec.approved


@pytest.mark.parametrize("sources", [NFD, ("agent", *NFD)])
def test_when_decisions_differ_the_administrator_says_which_card_is_gone(sources):
    world = (
        World(HOST, NFD).settle().decide(5, cordoned=True).show(HOST.without(2), sources).settle()
    )
    assert world.slots == list(range(8))
    assert world.verdict("InventoryComplete") == ("False", "SourcesDisagree")
    assert "Delete the GPUDevice" in world.condition("InventoryComplete").message

    world.delete(2).settle()
    assert world.missing == ["n-gpu-2"]
    assert world.device(5).spec.cordoned
    assert world.device(5).status.hardware.uuid in (None, HOST.cards[5].uuid)


def test_nfd_cannot_remove_a_card_that_has_an_address():
    world = World(HOST).settle().show(HOST.without(2), NFD).settle()
    assert world.slots == list(range(8))
    assert world.verdict("InventoryComplete") == ("False", "SourcesDisagree")
    assert world.delete(2).settle().missing == ["n-gpu-2"]


def test_the_report_overrules_nfd_and_still_does_after_it_is_gone():
    world = World(HOST).settle()
    world.report = World(HOST.without(2)).report
    assert world.settle().missing == ["n-gpu-2"]
    assert world.verdict("InventoryComplete") == ("False", "SourcesDisagree")
    world.report = None
    assert world.settle().slots == [0, 1, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("source", ["rule", "gfd"])
def test_labels_add_cards_but_never_remove_them(source):
    world = World(HOST.without(7), (source,)).settle()
    assert len(world.show(HOST, (source,)).settle().slots) == 8
    assert len(world.show(machine("n", H100), (source,)).settle().slots) == 8


def test_stale_labels_do_not_bring_back_what_nfd_removed():
    world = World(HOST, NFD).settle().show(HOST.without(7), NFD).settle()
    assert world.show(HOST, ("rule", "gfd")).settle().missing == ["n-gpu-7"]


@pytest.mark.parametrize("name", ["n-gpu-2", HOST.cards[2].uuid, "n-gpu-5, n-gpu-2"])
def test_forget_ends_a_missing_card_and_its_decisions(name):
    world = World(HOST).settle().decide(2, cordoned=True).decide(5, approved=True)
    world.show(HOST.without(2)).settle().forget(name).settle()
    assert world.missing == []
    assert world.state.metadata.annotations == {}
    assert [d.uuid for d in world.state.status.decisions] == [HOST.cards[5].uuid]
    assert world.show(HOST).settle().device(2).spec == DeviceSpec()


@pytest.mark.parametrize("sources", [("agent", *NFD), NFD])
@pytest.mark.parametrize("silence", [False, True])
def test_a_deleted_device_returns_as_it_was(sources, silence):
    world = World(HOST, sources).settle().decide(2, {"team": "a"}, cordoned=True).settle()
    before = world.device(2)
    after = world.show(HOST, () if silence else sources).delete(2).settle().device(2)
    assert (after.metadata, after.spec) == (before.metadata, before.spec)
    assert after.status.hardware == before.status.hardware


@pytest.mark.parametrize("cordoned", [True, False])
def test_a_decision_made_just_before_the_deletion_counts(cordoned):
    world = World(HOST).settle().decide(2, cordoned=not cordoned).settle()
    world.decide(2, cordoned=cordoned).delete(2, seen=True).settle()
    assert world.device(2).spec.cordoned is cordoned


def test_a_deleted_state_returns_with_its_missing_cards():
    world = World(HOST).settle().decide(2, cordoned=True).show(HOST.without(2)).settle()
    before, world.deleted, world.state = world.state, [world.state], None
    assert world.settle().state.status == before.status


def test_a_lost_state_is_rebuilt_from_the_devices_alone():
    world = World(HOST).settle().decide(2, cordoned=True).settle()
    before, world.state = world.state, None
    world.show(HOST, ()).settle()
    assert world.state.status.known_devices == before.status.known_devices
    assert world.state.status.decisions == before.status.decisions


@pytest.mark.parametrize("sources", [("agent", *NFD), NFD])
def test_edits_to_what_is_ours_are_put_right_even_while_sources_are_silent(sources):
    world = World(HOST, sources).settle().show(HOST, ()).settle()
    before = world.device(1)
    hardware = edit(before.status.hardware, uuid="GPU-forged", memory_mib=1)
    status = edit(before.status, hardware=hardware, state="Faulted")
    labels = {"gpu.deckhouse.io/uuid": "GPU-forged", "gpu.deckhouse.io/node": "other"}
    edited = with_metadata(before, labels=labels, annotations={}, owner_references=())
    world.put(edit(edited, status=status))
    assert world.settle().device(1) == before


def test_a_device_created_ahead_of_its_card_is_adopted():
    world = World(HOST)
    for name in ("n-gpu-3", "n-gpu-40"):
        world.put(GPUDevice(ObjectMeta(name, generation=1), DeviceSpec(approved=True)))
    world.settle()
    assert world.device(3).status.hardware.uuid == HOST.cards[3].uuid
    assert world.device(3).status.approved
    assert world.device(40).status.state is None
    assert world.state.status.devices.total == 8


def test_a_device_held_by_a_finalizer_is_deleted_only_once():
    world = World(HOST).settle()
    terminating = with_metadata(world.device(2), deletion_timestamp=NOW)
    world.show(HOST.without(2)).settle().put(terminating)
    assert world.plan().writes == ()


@pytest.mark.parametrize("sources", [("agent", "nfd"), ("nfd",)])
def test_decisions_made_under_gfd_alone_stay_with_the_model_that_it_counted(sources):
    world = World(machine("n", A100, A100), ("gfd",)).settle()
    world.decide(0, approved=True).decide(1, cordoned=True)
    devices = world.show(machine("n", T4, A100, A100), sources).settle().devices.values()
    assert [(device.status.hardware.pci.device, device.spec) for device in devices] == [
        ("20b2", DeviceSpec(approved=True)),
        ("20b2", DeviceSpec(cordoned=True)),
        ("1eb8", DeviceSpec()),
    ]


def test_a_decision_made_under_gfd_alone_goes_to_no_card_if_its_model_is_in_doubt():
    world = World(machine("n", A100), ("gfd",)).settle().decide(0, approved=True)
    world.show(machine("n", T4, A100), ("nfd",)).settle()
    assert ({device.spec for device in world.devices.values()}, world.missing) == (
        {DeviceSpec()},
        ["n-gpu-0"],
    )


def test_an_undecidable_removal_still_shows_what_the_agent_sees():
    world = World(HOST, NFD).settle().decide(5, cordoned=True)
    world.show(with_card(HOST, 0, fault="Xid79").without(2)).settle()
    assert f"{HOST.cards[0].uuid}, faulted: Xid79" in world.condition("InventoryComplete").message


def forged_entry(status, **facts):
    first, *rest = status.known_devices
    forged = edit(first, hardware=edit(first.hardware, **facts))
    return edit(status, known_devices=(forged, *rest))


@pytest.mark.parametrize("sources", [("agent", *NFD), NFD, ("nfd",)])
@pytest.mark.parametrize(
    "forge",
    [
        lambda status: forged_entry(status, uuid="GPU-forged"),
        lambda status: forged_entry(status, memory_mib=1),
        lambda status: edit(status, source=Source.AGENT),
        lambda status: edit(status, missing_devices=(MissingDevice("other-gpu-0", since=NOW),)),
    ],
)
def test_edits_to_the_states_memory_are_put_right(sources, forge):
    world = World(HOST, sources).settle().decide(0, approved=True).settle()
    before = world.fork()
    world.state = edit(world.state, status=forge(world.state.status))
    assert (world.settle().state, world.devices) == (before.state, before.devices)
