"""Xids, the causes of a fault, and degraded cards, as pure decisions."""

from dataclasses import replace
from datetime import timedelta

import pytest

from gpu_control_plane.agent.allocation.offers import Offer
from gpu_control_plane.agent.allocation.preferred import preferred
from gpu_control_plane.agent.hardware.readings import CardReading, PCIeLink
from gpu_control_plane.agent.health.degradation import Sample, next_tracks
from gpu_control_plane.agent.health.faults import action_causes, next_fault, xid_causes
from gpu_control_plane.agent.health.xids import (
    LoggedXid,
    LogPosition,
    LogReading,
    News,
    logged_xid,
    news_of,
)
from gpu_control_plane.controllers.series import device_lines
from gpu_control_plane.diagnosis.findings import Result
from gpu_control_plane.diagnosis.health import check_cards
from gpu_control_plane.diagnosis.live import LiveState, Standing
from gpu_control_plane.diagnosis.overview import overview
from gpu_control_plane.diagnosis.problems import device_summary
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.sandbox.faults import with_faults
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.world import NOW, World, with_card

XID = "NVRM: Xid (PCI:0000:3b:00): "
SLOT, CARD = "0000:3b:00", "0000:3b:00.0"


@pytest.mark.parametrize(
    ("text", "xid"),
    [
        (XID + "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", 79),
        ("NVRM: Xid (00000000:3B:00): 54, power", 54),
        (f"NVRM: GPU {CARD}: GPU has fallen off the bus.", 79),
        (rf"NVRM: The NVIDIA GPU {CARD}\x0aNVRM: has\x0aNVRM: fallen off the bus", 79),
        (XID + "149, NETIR_INT  Fatal   XC0 i0 Link -1 (0x1)", 149),
        (XID + "149, pid=1, name=Nonfatal XC0, NETIR Fatal XC0 i0 Link 0 (0x1)", 149),
        (XID + "145, RLW_RXPIPE Nonfatal XC0 i0 Link 13 (0x1)", None),
        (XID + "145, pid=1, name=a Fatal XC0, RLW Nonfatal XC0 i0 Link 13 (0x1)", None),
        (XID + "45, pid=1, name=python, Ch 00000001 caused by previous Xid 149", None),
        (XID + f"13, pid=1, name=x, {XID}79, GPU has fallen off the bus.", None),
        (f"audit: comm={XID}79, text", None),
        ("nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 79, Fatal, text", None),
    ],
)
def test_only_a_lines_own_xid_counts(text, xid):
    assert logged_xid(1, text) == (xid and LoggedXid(1, SLOT, xid))


def hear(before, lines=(), events=(), *, seconds=0, overrun=False, readable=True):
    log = LogReading(99, tuple(LoggedXid(n, SLOT, xid) for n, xid in lines), overrun)
    return news_of(
        log if readable else None,
        {CARD: events} if events else {},
        before,
        addresses=[CARD],
        boot_id="b",
        is_first_start=False,
        now=NOW + timedelta(seconds=seconds),
    )


QUIET = News(LogPosition("b", 0), {}, {}, {})


def test_an_xid_that_comes_both_ways_is_one():
    both = hear(QUIET, [(1, 48)], [48])
    assert both.xids == hear(both, [(2, 48)], [48]).xids == {CARD: [48]}
    assert hear(hear(QUIET, events=[48]), [(1, 48)]).xids == {}
    logged = hear(QUIET, [(1, 48)])
    assert hear(logged, events=[48]).xids == {}
    assert hear(logged, [(2, 48)], [48]).xids == {CARD: [48]}
    assert hear(logged, events=[48], seconds=90).xids == {CARD: [48]}


def test_an_nvlink_event_counts_only_if_the_log_cannot_tell():
    assert hear(QUIET, events=[145]).xids == {}
    assert hear(QUIET, events=[145], overrun=True).xids == {CARD: [145]}
    blind = hear(QUIET, events=[145], readable=False)
    assert blind.xids == {CARD: [145]}
    assert hear(blind, [(1, 145)], seconds=90).xids == {}, "the log is back, with the same Xid"


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([2, 2], ["NodeRebootRequired Reboot"] * 2),
        ([None, 2], ["NodeRebootRequired Reboot"]),
        ([1, 1], ["NodeRebootRequired Reboot"] * 2),
        ([1], ["ResetRequired Reset"]),
        ([4, None], ["ResetRequired Reset"]),
        ([2, 0], ["ResetRequired Reboot"]),
        ([3, 3], []),
    ],
)
def test_an_action_on_every_card_is_the_nodes(actions, expected):
    causes = action_causes(dict(zip("ab", actions, strict=False))).values()
    assert [f"{cause.reason} {cause.remedy}" for cause in causes] == expected


def after(old, *xids, action=0, acknowledged=(), boot_id="b", now=NOW):
    return next_fault(
        old,
        current=list(action_causes({CARD: action}).values()),
        raised=xid_causes(xids),
        examined=lambda _: True,
        acknowledged=acknowledged,
        boot_id=boot_id,
        card="card",
        now=now,
    )


def shown(fault):
    return fault.reason, fault.reported().remedy


def test_only_a_graver_cause_makes_a_new_fault():
    first = after(None, 48)
    assert after(first, 64, action=1).id == first.id
    graver = after(first, 79)
    assert (shown(graver), graver.id == first.id) == (("Xid79", "Reboot"), False)
    assert (after(graver, 95).id, shown(after(graver, 95))) == (graver.id, shown(graver))
    assert shown(after(None, 48, 54, 79)) == ("Xid54", "Inspect")


def test_the_nodes_reboot_does_not_hide_the_card_that_caused_it():
    first = after(None, 48)
    assert shown(after(None, 48, action=2)) == shown(after(first, action=2)) == ("Xid48", "Reboot")
    assert after(first, action=2).id == first.id
    bystander = after(None, action=2)
    assert after(bystander, action=2, acknowledged={bystander.id}) == bystander
    assert after(bystander, boot_id="next") is None


def test_an_acknowledgement_ends_neither_a_cause_that_is_left_nor_a_new_xid():
    fault = after(None, 54, action=1)
    left = after(fault, action=1, acknowledged={fault.id})
    assert (left.id, left.reported().remedy) == (fault.id, "Reset")
    assert after(left, acknowledged={fault.id}) is None
    assert after(left, 54, acknowledged={fault.id}, now=NOW + timedelta(1)).id != fault.id


def degraded(*samples, link=PCIeLink(), product="A100-SXM4", peer=None):  # noqa: B008
    """The first card's reasons after each sample."""
    tracks, found, hardware = {}, [], {"product": product}
    for minute, facts in enumerate(samples):
        cards = {"a": CardReading("GPU-a", hardware, **facts)}
        cards |= {"b": CardReading("GPU-b", hardware, **peer)} if peer else {}
        tracks = next_tracks(tracks, Sample(60 * minute, cards, {"a": link}))
        found.append(",".join(tracks["GPU-a"].reasons))
    return found


NARROW = PCIeLink(8, 32, 16, 32, 16, 32)


@pytest.mark.parametrize(
    ("facts", "options", "reason"),
    [
        ({}, {"link": NARROW}, "PCIeLinkNarrow"),
        ({}, {"link": PCIeLink(8, 16, 16, 32, 16, 16)}, "PCIeLinkNarrow"),
        ({}, {"link": PCIeLink(8, 2.5, 16, 32, 16, 32)}, ""),
        ({}, {"link": PCIeLink(8, 32, 16, 32, 8, 32)}, ""),
        ({}, {"link": PCIeLink(8, 32, 16, 32)}, ""),
        ({"virtualization": 1}, {"link": NARROW}, ""),
        ({"c2c": 1}, {"link": NARROW}, ""),
        ({"nvlinks": 11}, {"peer": {"nvlinks": 12}}, "NVLinkDown"),
        ({"nvlinks": 0}, {"peer": {"nvlinks": 12}, "product": "A100 PCIe"}, ""),
        ({"nvlinks": 0, "mig_mode": 1}, {"peer": {"nvlinks": 12}}, ""),
        ({"nvlinks": 4, "virtualization": 1}, {"peer": {"nvlinks": 5}}, ""),
        ({"nvlinks": 0}, {}, ""),
        ({"pcie_replays": 10**6, "nvlink_errors": 10**6}, {}, ""),
        ({"clock_events": 0x1 | 0x4}, {}, ""),
        ({"clock_events": 0x40}, {}, "Slowdown"),
    ],
)
def test_what_degrades_a_card(facts, options, reason):
    found = degraded(*[facts] * 8, **options)
    assert (found[0], found[-1]) == ("", reason)


def test_counters_count_by_their_rise_and_links_by_their_past():
    assert degraded(*({"pcie_replays": 31 * n} for n in range(4)), link=PCIeLink())[-1] == ""
    assert degraded(*({"pcie_replays": 32 * n} for n in range(4)))[-1] == "PCIeReplays"
    assert degraded(*({"nvlink_errors": n} for n in (0, 1, 1, 0)))[-1] == ""
    assert degraded(*({"nvlink_errors": n} for n in (0, 1, 2)))[-1] == "NVLinkErrors"
    assert degraded(*({"nvlinks": n} for n in (12, 8, 8)), product="PCIe")[-1] == "NVLinkDown"


def test_a_slowdown_must_last_and_does_not_flap():
    hot, cool = {"clock_events": 0x8}, {"clock_events": 0}
    assert set(degraded(*[hot, cool] * 20)) == {""}
    found = degraded(*[hot] * 6, *[cool, hot] * 5, *[cool] * 10)
    assert found == [""] * 5 + ["Slowdown"] * 20 + [""]


def test_a_degraded_card_is_handed_out_last():
    free = ["a::1of2", "a::2of2", "b::2of2"]
    offers = [Offer("a", "pool", 2, degraded=True), Offer("b", "pool", 2)]
    assert preferred(free, [], 2, offers) == ["b::2of2", "a::1of2"]


def test_a_degraded_card_is_shown_and_stays_usable():
    host = machine("n", T4, T4)
    world = World(host).settle().decide(0, approved=True).settle()
    well = world.device(0).status
    world.show(with_faults(host, ["degraded-card"]))
    device, devices = world.settle().device(0), list(world.devices.values())
    assert find(device.status.conditions, "Degraded").reason == "PCIeLinkNarrow"
    assert (device.status.state, device_summary(device)) == ("Ready", None)
    assert Standing().reason(device) == "Degraded:PCIeLinkNarrow"
    assert [p.subjects for p in overview([], devices, [], LiveState()).problems] == [("n-gpu-0",)]
    findings = check_cards([world.view()], has_record=True)
    assert [f.result for f in findings if f.reason] == [Result.NOTE]
    assert sum(line.startswith("gpu_device_degraded{") for line in device_lines(devices)) == 1
    world.show(host)
    assert world.settle().device(0).status == well


def test_a_badly_spelt_reason_costs_only_itself():
    host = machine("n", T4)
    card = replace(host.cards[0], degraded=("not one", "Newer"))
    device = World(replace(host, cards=(card,))).settle().device(0)
    assert find(device.status.conditions, "Degraded").reason == "Newer"


@pytest.mark.parametrize(
    ("reason", "remedy"),
    [("Xid48", "Reset"), ("Xid79", "Reboot"), ("RowRemapFailed", "Replace"), ("Odd", "Inspect")],
)
def test_an_older_agents_fault_gets_its_remedy(reason, remedy):
    world = World(with_card(machine("n", T4), 0, fault=reason)).settle()
    assert world.device(0).status.fault.remedy == remedy
