"""What is remembered of a card, and who is told of its fault."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from gpu_control_plane.api.device import (
    DeviceSpec,
    DeviceStatus,
    Fault,
    GPUDevice,
    Holder,
    Repair,
    Step,
)
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.history import GPUDeviceHistory
from gpu_control_plane.api.node_state import (
    DeviceCounts,
    GPUNodeState,
    KnownDevice,
    MissingDevice,
    NodeStateStatus,
)
from gpu_control_plane.controllers.series import repair_lines
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.conditions import Condition
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.node_conditions import ReportedCondition
from gpu_control_plane.kube.objects import Object, ObjectMeta
from gpu_control_plane.kube.writes import Delete
from gpu_control_plane.operations.lookup import check_one
from gpu_control_plane.repair.history import Sightings, plan_history
from gpu_control_plane.repair.notices import (
    condition_patch,
    is_whole,
    missing_from,
    notices,
    true_conditions,
)
from gpu_control_plane.repair.offenders import ranked
from tests.support.world import NOW

HARDWARE = Hardware(uuid="GPU-A", serial="123")
TRAIN = Holder("ml", "train")
YEAR = timedelta(days=365)


def card(node="n", fault="", step=None, attempts=0, cordon=None, healthy="True", **changes):
    status = DeviceStatus(
        node,
        holders=(TRAIN,),
        fault=Fault(fault, fault.partition("-")[0], "It broke.", NOW) if fault else None,
        repair=Repair(step, fault, NOW, attempts=attempts) if step else None,
        hardware=HARDWARE,
        conditions=(Condition("Healthy", healthy),),
    )
    spec = DeviceSpec(cordoned=cordon is not None, cordon_reason=cordon or "")
    return GPUDevice(ObjectMeta(f"{node}-gpu-0"), spec, replace(status, **changes))


def lost(node="n", since=NOW):
    return MissingDevice(f"{node}-gpu-0", HARDWARE, since, (TRAIN,))


class Memory:
    def __init__(self):
        self.history, self.now = None, NOW

    def see(self, *cards, left=""):
        """Every test thereby checks that a second plan writes nothing."""
        names = (c.name if isinstance(c, MissingDevice) else c.metadata.name for c in cards)
        seen = Sightings({n[0]: c for n, c in zip(names, cards, strict=True)}, left)
        for write in plan_history("gpu-a", self.history, seen, YEAR, self.now)[0]:
            self.history = None if isinstance(write, Delete) else write.obj
        assert plan_history("gpu-a", self.history, seen, YEAR, self.now)[0] == []
        return self

    @property
    def story(self):
        entries = self.history.status.entries if self.history else ()
        return " ".join(e.reason if e.event == "Repair" else e.event for e in entries)


def after(*scenes):
    memory = Memory()
    for scene in scenes:
        memory.see(*scene if isinstance(scene, list) else [scene])
    return memory


XID = card(fault="Xid48-1")


@pytest.mark.parametrize(
    ("scenes", "story"),
    [
        ([card(), [], card(), [card(), card("m")]], ""),
        ([XID, [], XID, card(healthy="Unknown"), XID, card()], "Faulted Recovered"),
        ([XID, card(), XID, card()], "Faulted Recovered"),
        ([XID, card(fault="Xid79-2"), XID], "Faulted Faulted"),
        ([lost(), [], lost(), card(), lost()], "Lost Returned Lost"),
        ([XID, lost(), [lost(), card("m")], card("m")], "Faulted Lost Moved Recovered"),
        ([[lost(), card("m")]], "Lost Moved"),
        ([XID, [], card("m", fault="Xid48-1")], "Faulted Moved"),
        ([XID, [XID, card("m")], [XID, card("a")], XID], "Faulted"),
        (
            [card(cordon=""), [], card(cordon=""), card(cordon="RMA"), card()],
            "Cordoned Cordoned Uncordoned",
        ),
        (
            [card(fault="X-1", step=step) for step in [Step.WAITING, Step.BLOCKED] * 60],
            "Faulted Blocked",
        ),
        (
            [card(fault="X-1", step=Step.RESETTING, attempts=n) for n in (1, 2, 1)],
            "Faulted Resetting Resetting",
        ),
    ],
)
def test_what_is_remembered(scenes, story):
    assert after(*scenes).story == story


def test_a_fault_is_entered_as_the_device_has_it():
    memory = Memory()
    memory.now += timedelta(hours=1)
    [entry] = memory.see(XID).history.status.entries
    assert (entry.time, entry.reason, entry.fault_id) == (NOW, "Xid48", "Xid48-1")
    assert entry.holders == (TRAIN,)
    assert memory.history.status.hardware == HARDWARE


def test_a_well_card_moves():
    assert Memory().see(card(), left="n").story == ""
    assert Memory().see(card("m"), left="n").story == "Moved"


def test_what_has_been_pushed_out_does_not_come_back():
    memory = after(*(card(fault="X-1", cordon=str(n)) for n in range(120)))
    assert memory.story == " ".join(["Cordoned"] * 100)


def test_a_history_expires_once_nothing_is_amiss():
    memory = after(XID)
    memory.now += 2 * YEAR
    assert memory.see(XID).see(card()).story == "Faulted Recovered"
    memory.now += YEAR
    assert memory.see(card()).history is None


def test_a_restore_has_time_to_write_the_status():
    memory = Memory()
    memory.history = empty = GPUDeviceHistory(ObjectMeta("gpu-a", creation_timestamp=NOW))
    assert memory.see(card()).history == empty
    memory.now += timedelta(hours=1)
    assert memory.see(card()).history is None


@pytest.mark.parametrize("seed", range(20))
def test_no_nodes_cause_a_write_loop_or_enter_a_fault_twice(seed):
    rng, memory = random.Random(seed), Memory()
    for _ in range(60):
        memory.now += timedelta(seconds=rng.choice((0, 1)))
        cards = [
            lost(node, memory.now)
            if rng.random() < 0.2
            else card(
                node,
                fault=rng.choice(("", "X-1", "X-2")),
                step=rng.choice((None, *Step)),
                cordon=rng.choice((None, None, "")),
            )
            for node in rng.sample("abcdefghijklmnopqrstuv"[: 3 + seed], rng.randrange(3 + seed))
        ]
        history = memory.see(*cards).history
        ids = (
            [e.fault_id for e in history.status.entries if e.event == "Faulted"] if history else []
        )
        assert len(ids) == len(set(ids))


def test_the_ranking_leaves_out_what_is_not_the_cards_doing():
    once, often = after(XID), after(XID, card(fault="Xid48-2"), lost())
    others = after(card(fault="NodeRebootRequired-1")), after(card(cordon=""))
    ranking = ranked(memory.history for memory in (once, *others, often))
    assert [(o.faults, o.losses, o.reasons) for o in ranking] == [
        (2, 1, {"Xid48": 2}),
        (1, 0, {"Xid48": 1}),
    ]


def test_a_serial_of_two_cards_means_neither():
    with pytest.raises(Error, match="123 means more than one card: a, b"):
        check_one("123", ["b", "a"])


def test_only_a_pod_that_can_exist_and_held_the_card_is_told():
    holders = (TRAIN, Holder("ml", "train", "sidecar"), Holder("", "a"), Holder("ml", "a,b=c"))
    [fault, loss] = notices([card(fault="Xid48-1", holders=holders), card()], [lost()])
    assert "n-gpu-0 (GPU-A) has the fault Xid48 (It broke). Work on it" in fault.message
    later = Object(ObjectMeta("train", creation_timestamp=NOW + timedelta(seconds=1)))
    assert (fault.is_for(later), loss.is_for(later)) == (True, False)


def test_a_new_machine_does_not_lack_the_cards_of_the_old_one():
    missing = (lost(), replace(lost(), node_replaced_at=NOW))
    state = GPUNodeState(ObjectMeta("n"), NodeStateStatus(missing_devices=missing, node_uid="1"))
    assert missing_from(Node(ObjectMeta("n", uid="1")), state) == [lost()]
    assert missing_from(Node(ObjectMeta("n", uid="2")), state) == []


def test_the_conditions():
    def patch(conditions, devices, whole=True):
        operations = condition_patch(conditions, true_conditions(devices, []), whole, NOW)
        return [(o["path"][-1], o["value"]["type"], o["value"]["status"]) for o in operations]

    ready, faulted = ReportedCondition("Ready", "True"), ReportedCondition("GPUFault", "True")
    assert patch([ready], [card()]) == []
    assert patch([ready], [XID]) == [("-", "GPUFault", "True")]
    assert patch([ready, faulted], [card()]) == [("1", "GPUFault", "False")]
    assert patch([ready, faulted], [], whole=False) == []
    for device in (
        card(fault="X-1", step=Step.REBOOT_REQUIRED),
        replace(XID, status=replace(XID.status, fault=Fault("X-1", "X", remedy="Reboot"))),
    ):
        assert patch([ready], [device])[1] == ("-", "GPURebootRequired", "True")

    status = NodeStateStatus(devices=DeviceCounts(), known_devices=(KnownDevice("n-gpu-0"),))
    state = GPUNodeState(ObjectMeta("n"), status)
    assert [is_whole(*both) for both in (([XID], state), ([], state), ([XID], None))] == [1, 0, 0]


def test_the_metrics():
    lines = repair_lines([card(), card(fault="X-1", step=Step.BLOCKED)])
    labels = 'node="n",device="n-gpu-0",uuid="GPU-A"'
    assert [line for line in lines if not line.startswith("#")] == [
        f'gpu_device_fault{{{labels},reason="X",remedy=""}} 1',
        f'gpu_device_repair_step_timestamp_seconds{{{labels},step="Blocked"}} 1893456000',
    ]
