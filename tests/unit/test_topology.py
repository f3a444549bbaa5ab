"""The links between cards: from the driver to the report, and to the cards that a pod gets."""

import random
from collections import defaultdict
from itertools import combinations, permutations

import pytest

from gpu_control_plane.agent.allocation.offers import Offer, still_well
from gpu_control_plane.agent.allocation.preferred import preferred
from gpu_control_plane.agent.hardware.links import links_of
from gpu_control_plane.agent.hardware.readings import CardReading, DriverReading
from gpu_control_plane.agent.health.watchdog import Observation, State, assess_cards
from gpu_control_plane.agent.health.xids import News
from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.hardware import PCI
from gpu_control_plane.api.links import Link, known_links
from gpu_control_plane.api.report import Report, encode_report
from gpu_control_plane.diagnosis.chain import explain_node
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.sandbox.machines import H100, T4, machine
from gpu_control_plane.sandbox.manifests import node_report
from tests.support.pools import PoolWorld
from tests.support.seeds import seeds
from tests.support.world import NOW, World, decoded, eight_h100, rows

POOL = "gpu.deckhouse.io/a"
FOUR = machine("n", *[H100] * 4)


def offers_of(cards, points, degraded="", unhealthy=""):
    return [
        Offer(
            card,
            POOL,
            healthy=card not in unhealthy,
            degraded=card in degraded,
            links=tuple((other, points(card, other)) for other in cards if other != card),
        )
        for card in cards
    ]


def bridged(one, other):
    """a is bridged to b, c to d, and so on. Each four have a CPU of their own."""
    apart = (ord(one) - ord("a")) ^ (ord(other) - ord("a"))
    return Link(12 * (apart == 1), "NODE" if apart < 4 else "SYS").points


def choice(free, size, required="", **states):
    offers = offers_of("abcdefghijklmnopqrst", bridged, **states)
    return "".join(sorted(preferred(free, required, size, offers)))


def at_random(chance, number):
    """Few kinds of links give many ties."""
    cards, kinds = [f"GPU-{n}" for n in range(number)], chance.choice([2, 3, 200])
    points = {frozenset(pair): 10 * chance.randrange(kinds) for pair in combinations(cards, 2)}

    def score(chosen):
        return sum(points[frozenset(pair)] for pair in combinations(chosen, 2))

    return cards, offers_of(cards, lambda *pair: score(pair)), score


@pytest.mark.parametrize("seed", seeds(48))
def test_of_few_cards_it_takes_the_best_set_of_the_best_divisions(seed):
    chance = random.Random(seed)
    cards, offers, score = at_random(chance, 3 + seed % 4)
    for size in range(2, len(cards) + 1):
        required = set(chance.sample(cards, chance.randint(0, 2)))
        worths = defaultdict(list)
        for order in permutations(cards):
            sets = [frozenset(order[at : at + size]) for at in range(0, len(order), size)]
            if required <= sets[0]:
                worths[sets[0]].append((sum(map(score, sets)), score(sets[0])))
        chosen = frozenset(preferred(cards, required, size, offers))
        assert max(worths[chosen]) == max(map(max, worths.values()))


@pytest.mark.parametrize("seed", seeds(16))
def test_of_many_cards_it_takes_the_set_that_scores_most(seed):
    chance = random.Random(seed)
    cards, offers, score = at_random(chance, 13)
    for size in range(1, 13):
        free = chance.sample(cards, chance.randint(12, 13))
        required = free[: chance.randint(0, min(size, 2))]
        sets = [set(some) for some in combinations(free, size) if set(required) <= set(some)]
        chosen = preferred(free, required, size, offers)
        assert len(chosen) == size
        assert set(chosen) in sets
        assert score(chosen) == max(map(score, sets))


def test_a_bridge_is_not_broken_for_a_nearer_cpu():
    assert choice("abcde", 3) in {"abe", "cde"}
    assert choice("abce", 2, required="c") == "ce"


@pytest.mark.parametrize("more", ["", "ijklmnop", "ijklmnopqrst"], ids=["8", "16", "20"])
def test_bridged_pairs_stay_whole(more):
    assert choice("abcefgh" + more, 1) == "c"
    assert choice("abcdefgh" + more, 2, required="d") == "cd"
    assert choice("abcdefgh" + more, 4, required="f") == "efgh"
    assert choice("acefh" + more, 2) in {"ef", "ij", "kl", "mn", "op", "qr", "st"}
    assert choice("abcdef" + more, 2) == "ef"


def test_degraded_cards_go_last_however_well_they_are_connected():
    assert choice("abe", 2, degraded="b") == "ae"
    assert choice("abce", 2, degraded="bce") == "ab"
    assert choice("abe", 2, required="b", degraded="b") == "ab"
    assert choice("abe", 2, degraded="e", unhealthy="b") == "ae"


@pytest.mark.parametrize(
    ("free", "size", "required", "chosen"),
    [
        ("", 2, "", ""),
        ("ab", 0, "", ""),
        ("ab", -1, "", ""),
        ("aab", 5, "", "ab"),
        ("abc", 1, "bcc", "bc"),
        ("abc", 2, "d", "cd"),
        ("xyz", 2, "", "xy"),
        ("abc", 2, "z", "cz"),
    ],
)
def test_a_request_that_makes_no_sense_still_gets_an_answer(free, size, required, chosen):
    assert choice(free, size, required) == chosen


def test_without_links_cards_and_instances_go_in_the_order_of_their_ids():
    on = {"MIG-1": "GPU-a", "MIG-2": "GPU-b", "MIG-3": "GPU-a"}
    offers = [Offer(unit, POOL, related=(card,)) for unit, card in on.items()]
    assert preferred(reversed(on), [], 1, offers) == ["MIG-1"]
    assert preferred("cba", [], 2, [Offer(card, POOL) for card in "abc"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("one", "other", "entry"),
    [
        ((["b"] * 2 + ["c"], {"b": 10}), (["a"] * 2, {"a": 10}), "NV2+PIX"),
        ((["switch"] * 18, {"b": 50}), (["switch"] * 17, {"a": 50}), "NV17+SYS"),
        ((["b"], {"b": 20}), ([], {"a": 40}), "NODE"),
        ((["b"], {}), (["a"], {}), "NV1"),
        ((["switch"], {"b": 7}), ([], {}), None),
    ],
)
def test_a_link_is_the_worse_of_what_its_two_ends_say(one, other, entry):
    readings = {
        at: CardReading(nvlink_peers=tuple(peers), ancestors=ancestors)
        for at, (peers, ancestors) in {"a": one, "b": other}.items()
    }
    found = [links_of(at, "abc", readings) for at in "abc"]
    assert found == ([("X", entry, "?"), (entry, "X", "?"), ()] if entry else [()] * 3)


def test_links_that_would_not_fit_the_report_are_left_out():
    readings = dict.fromkeys(map(str, range(104)), CardReading(nvlink_peers=("switch",) * 18))
    assert len(links_of("0", list(readings)[:103], readings)) == 103
    assert links_of("0", list(readings), readings) == ()


def test_links_reach_the_controller_between_the_same_cards():
    first, second, long = "2000:00:00.0", "3000:00:00.0", "10000:00:00.0"
    bus = [PCI(at, "10de", "2330", "0302") for at in sorted((first, second, long))]
    readings = {first: CardReading(nvlink_peers=(long,)), long: CardReading(nvlink_peers=(first,))}
    news = News(None, {}, {}, ())
    observed = Observation("boot", bus, DriverReading(cards=readings), False, news, NOW)
    report = Report("boot", assess_cards(State(), observed, (), ())[1])
    read = decoded(FEATURES, encode_report(report, "n", "ns")).report
    assert [card.hardware.pci.address for card in read.cards] == [first, second, long]
    assert known_links(read.cards) == known_links(report.cards) == {(0, 2): Link(1)}


def test_a_report_with_all_its_links_is_kept_in_two_kilobytes():
    feature = decoded(FEATURES, World(eight_h100("a")).report)
    assert len(feature.report.cards[3].links) == 8
    assert len(feature.packed_report) < 2000


def explained(world):
    findings, _ = explain_node(world.settle().view(), [], world.settings, world.now)
    return " ".join(finding.message for finding in findings if finding.check == "topology")


@pytest.mark.parametrize(
    ("host", "words"),
    [
        (FOUR, "NV18 joins all 4 cards. PIX joins cards 0+1, 2+3. NODE joins all 4 cards."),
        (machine("n", H100, T4, H100), "NV18 joins cards 0+2. PIX joins cards 0+1. NODE joins all"),
        (machine("n", T4, T4), "PIX joins both cards."),
    ],
)
def test_explain_shows_the_links(host, words):
    assert explained(World(host)).startswith(words)


def test_explain_names_cards_by_their_devices_after_one_has_gone():
    world = World(FOUR).settle().show(FOUR.without(0))
    assert "PIX joins cards 2+3." in explained(world)


def test_a_report_without_links_is_as_good_as_any():
    world = World(FOUR)
    for row in rows(world.report, "gpu.device"):
        del row["links"]
    assert (explained(world), world.slots) == ("", [0, 1, 2, 3])
    assert decoded(FEATURES, world.report).problem == ""


@pytest.mark.parametrize(
    "lie",
    [
        *("", "X", ",,,", "X,X,X,X", "X,SYS,SYS", "SYS,X,SYS,SYS", "X," * 9000),
        *("X,NV99,NV1+PIX,SYS", "X,NV-1,NV" + "9" * 400 + ",\x1b[2J"),
    ],
    ids=lambda lie: ascii(lie[:16]),
)
def test_a_card_that_lies_loses_only_its_own_links(lie):
    world = World(FOUR)
    rows(world.report, "gpu.device")[0]["links"] = lie
    assert explained(world).startswith("NV18 joins cards 1+2+3. PIX joins cards 2+3.")
    assert world.slots == [0, 1, 2, 3]


def test_a_pool_gives_neighbours_and_keeps_the_other_pair_whole():
    pods = [Holder("ml", name, "main", POOL) for name in "abc"]
    world = PoolWorld(FOUR).pool("a").serve(dict(zip(pods, (1, 1, 2), strict=True)))
    last = {held.device_id for held in world.host.allocations if held.holder == pods[2]}
    assert last in [{card.uuid for card in FOUR.cards[at : at + 2]} for at in (0, 2)]

    offers = world.host.handover.served
    assert all(offer.links for offer in offers)
    assert still_well(offers, node_report(FOUR), {}) == offers


def test_time_slices_carry_no_links():
    served = PoolWorld(FOUR).pool("a", slicesPerUnit=2).serve().host.handover.served
    assert [offer.links for offer in served] == [()] * 4
