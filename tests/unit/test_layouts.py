"""The search for placements, the choice of a card's layout, and the drawing of a cut."""

import dataclasses
from collections import Counter
from itertools import combinations_with_replacement, product
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from gpu_control_plane.api.hardware import MIG, MIGInstance
from gpu_control_plane.api.layout import LayoutEntry, counts, parse_layout
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.pool import POOLS, ranked
from gpu_control_plane.api.report import LayoutAnswer
from gpu_control_plane.diagnosis.layouts import drawing
from gpu_control_plane.diagnosis.live import LiveState
from gpu_control_plane.kube.conditions import Cause, find
from gpu_control_plane.kube.objects import as_json
from gpu_control_plane.operations import decide
from gpu_control_plane.pools.placements import plan_cut, possible
from gpu_control_plane.repair.marks import mark_for_layouts
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from tests.support.world import World, decoded, ours, with_card

SEVENTHS = [(1, range(7)), (1, range(7)), (2, (0, 2, 4, 6)), (2, (0, 2, 4)), (4, (0, 4))]
SEVENTHS += [(4, (0,)), (8, (0,))]
QUARTERS = [(1, range(4)), (1, range(4)), (2, (0, 2)), (2, (0, 2)), (4, (0,))]


def card(names, places):
    placements = tuple(
        " ".join([name, *(f"{start}:{size}" for start in starts)])
        for name, (size, starts) in zip(names.split(), places, strict=True)
    )
    return MIG(True, True, tuple(names.split()), (), placements)


CARDS = {
    "A100 40GB": card("1g.5gb 1g.5gb+me 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb", SEVENTHS),
    "H100": card("1g.10gb 1g.10gb+me 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb", SEVENTHS),
    "A30": card("1g.6gb 1g.6gb+me 2g.12gb 2g.12gb+me 4g.24gb", QUARTERS),
}
HOPPER = CARDS["H100"]


def arrangements(mig):
    """Every set of instances that the card can have, found without the search."""
    found = [()]
    for place in (place for places in possible(mig.placements).values() for place in places):
        end = place.start + place.size
        found += [
            (*some, place)
            for some in found
            if all(end <= p.start or p.start + p.size <= place.start for p in some)
        ]
    return [some for some in found if sum("+me" in p.profile for p in some) <= 1]


def layout_of(profiles):
    return tuple(LayoutEntry(profile, count) for profile, count in Counter(profiles).items())


def having(mig, *places):
    return replace(mig, instances=tuple(MIGInstance(p[0], f"MIG-{p[1]}", p[1]) for p in places))


@pytest.mark.parametrize("mig", CARDS.values(), ids=CARDS)
def test_the_search_agrees_with_brute_force_on_every_multiset_of_profiles(mig):
    valid = set(map(frozenset, arrangements(mig)))
    fitting = {tuple(sorted(p.profile for p in some)) for some in valid}
    for size in range(1, 10):
        for profiles in combinations_with_replacement(sorted(mig.profiles_supported), size):
            cut = plan_cut(layout_of(profiles), mig)
            if profiles in fitting:
                assert frozenset(cut.create) in valid
                assert tuple(sorted(p.profile for p in cut.create)) == profiles
            else:
                assert cut.reason == "LayoutImpossible"


@pytest.mark.parametrize(("mig", "step"), [(HOPPER, 151), (CARDS["A30"], 2)])
def test_as_many_held_instances_stay_as_can_and_then_as_many_others(mig, step):
    every = arrangements(mig)
    by_profiles = {}
    for some in every[1:]:
        by_profiles.setdefault(tuple(sorted(p.profile for p in some)), []).append(set(some))
    for before, (profiles, choices) in product(every[::step], by_profiles.items()):
        held = set(before[::2])
        cut = plan_cut(layout_of(profiles), having(mig, *before), {f"MIG-{p.start}" for p in held})
        kept = {p for p in before if p.start in {instance.start for instance in cut.keep}}
        assert kept | set(cut.create) in choices
        best = max((len(held & after), len(after.intersection(before))) for after in choices)
        assert (len(held & kept), len(kept)) == best


@pytest.mark.parametrize(
    ("name", "layouts"),
    [
        ("A100 40GB", "1g.5gb=7 1g.5gb+me 1g.10gb=4 2g.10gb=3 3g.20gb=2 4g.20gb 7g.40gb"),
        ("A100 40GB", "1g.5gb=2,2g.10gb,3g.20gb"),
        ("H100", "1g.10gb=7 1g.10gb+me 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb 7g.80gb"),
        ("H100", "1g.10gb=2,2g.20gb,3g.40gb"),
        ("A30", "1g.6gb=4 1g.6gb+me 2g.12gb=2 2g.12gb+me 4g.24gb 1g.6gb=2,2g.12gb"),
    ],
)
def test_the_default_layouts_of_mig_manager_fit(name, layouts):
    for layout in map(parse_layout, layouts.split()):
        assert Counter(p.profile for p in plan_cut(layout, CARDS[name]).create) == counts(layout)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1g.5gb", "the card has no profile 1g.5gb"),
        ("3g.40gb=3", "it needs 12 memory slices, and the card has 8"),
        ("1g.10gb=8", "these would overlap"),
        ("1g.10gb+me=2", "only one instance with media engines"),
    ],
)
def test_a_refusal_gives_the_reason_and_the_profiles(text, words):
    cause = plan_cut(parse_layout(text), HOPPER)
    assert words in cause.message
    assert "1g.10gb (up to 7), 1g.10gb+me (up to 1), 1g.20gb (up to 4)" in cause.message


@pytest.mark.parametrize("text", ["", "1g.10gb=0", "1g.10gb=-1", "1g.10gb,", "=2", "1g.10gb=1=2"])
def test_what_is_no_layout_is_refused(text):
    with pytest.raises(ValueError, match="is not PROFILE=COUNT"):
        parse_layout(text)


def test_placements_that_make_no_sense_cut_nothing():
    mig = replace(HOPPER, placements=("1g.10gb 99:1 x", "", "2g.20gb 0:0"))
    assert isinstance(plan_cut(parse_layout("1g.10gb"), mig), Cause)
    assert isinstance(plan_cut((), MIG()), Cause), "its mode is not known"


def test_the_drawing_shows_each_memory_slice():
    mig = having(HOPPER, ("2g.20gb", 0), ("3g.40gb", 4))
    assert drawing(mig, plan_cut(parse_layout("3g.40gb, 1G.10GB=3"), mig)) == [
        "slice   0        1        2        3        4        5        6        7",
        "before [2g.20gb         ] -        -       [3g.40gb                           ]",
        "after   -       [1g.10gb][1g.10gb][1g.10gb][3g.40gb                           ]",
    ]
    assert drawing(mig, plan_cut((), mig))[-1] == f"after  [{'MIG off':70}]"


class Pooled(World):
    pools = ()

    def ranked_pools(self):
        return ranked(self.pools)


def pooled(*models):
    world = Pooled(machine("n", *models)).settle()
    world.labels["gpu.deckhouse.io/allocator"] = "pools"
    world.decide(0, approved=True)
    return world


def pool(name, layout=None, **spec):
    spec |= {"migLayout": [as_json(entry) for entry in parse_layout(layout)]} if layout else {}
    return decoded(POOLS, manifests.pool(name, **spec))


def standing(world, slot=0):
    status = world.settle().device(slot).status
    condition = find(status.conditions, "MIGConfigured")
    return status.mig_layout, condition and condition.reason


def test_a_cards_own_layout_comes_first_and_then_that_of_the_first_pool():
    world = pooled(H100, H100)
    assert standing(world) == (None, None)
    world.pools = [pool("a", "7g.80gb"), pool("b", "1g.10gb=7", priority=1), pool("whole")]
    assert standing(world) == (parse_layout("1g.10gb=7"), "Applying")
    assert standing(world, 1) == (None, None), "it is not approved"
    world.pools.append(pool("whole-and-first", priority=2))
    assert standing(world) == (None, None)
    world.decide(0, mig_layout=())
    assert standing(world)[0] == ()


@pytest.mark.parametrize(
    ("model", "text", "labels", "reason"),
    [
        (A100, "4g.40gb=2", {}, "LayoutImpossible"),
        (A100, "9g.90gb", {}, "LayoutImpossible"),
        (T4, "1g.10gb", {}, "NotMIGCapable"),
        (A100, "7g.80gb", {"nvidia.com/mig.config": "all-disabled"}, "MIGManagerInCharge"),
        (A100, "7g.80gb", {"gpu.deckhouse.io/allocator": "nvidia"}, "NodeNotServingPools"),
    ],
)
def test_the_agent_gets_no_layout_that_may_not_be_applied(model, text, labels, reason):
    world = pooled(model)
    world.labels |= labels
    world.decide(0, mig_layout=parse_layout(text))
    assert standing(world) == (None, reason)


@pytest.mark.parametrize("layout", [(), parse_layout("3g.40gb=2")])
def test_promise_2_a_layout_outlasts_its_device_and_the_cards_absence(layout):
    host = machine("n", H100, H100)
    world = World(host).settle()
    world.decide(0, mig_layout=layout)
    world.settle().delete(0)
    assert world.settle().device(0).spec.mig_layout == layout
    world.show(host.without(0))
    assert world.settle().slots == [1]
    world.show(host)
    assert world.settle().device(0).spec.mig_layout == layout


def answering(reason, **changes):
    world = pooled(H100).decide(0, mig_layout=parse_layout("7g.80gb"))
    host = with_card(world.host, 0, layout=LayoutAnswer("7g.80gb=1", reason, "It waits."))
    world.report = manifests.report(dataclasses.replace(host, **changes), NAMESPACE)
    return world.settle()


@pytest.mark.parametrize("reason", ["ChangingMode", "WaitingForReboot"])
def test_a_silent_agent_keeps_no_place_in_the_repair_budget(reason):
    world = answering(reason)
    assert mark_for_layouts([world.device(0)])
    no_report, no_pod = world.fork(), world.fork()
    no_report.report, no_pod.daemon_sets = None, [ours("agent")]
    for silent in (no_report, no_pod, answering(reason, paused=True)):
        assert mark_for_layouts([silent.settle().device(0)]) is None


def test_a_layout_without_a_driver_says_so():
    assert standing(answering("Applied", has_driver=False))[1] == "CardUnavailable"


def test_a_pool_says_that_its_card_waits_for_a_cut():
    world = answering("WaitingForPods")
    world.pools = [pool("whole")]
    assert "MIGConfigured" in world.settle().device(0).status.pools[0].message


def test_a_controller_whose_requests_fail_is_not_said_to_be_down():
    decide.warn_of_the_controller(LiveState(failing=[Mock()]), console := Mock())
    assert "requests of the controller fail" in console.complain.call_args.args[1]
