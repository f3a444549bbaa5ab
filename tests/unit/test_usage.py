"""Holders' shares of their cards, and the parts of a period that have data."""

from dataclasses import replace
from datetime import timedelta

import pytest

from gpu_control_plane.agent.kubelet.pod_resources import Allocation
from gpu_control_plane.api.device import Holder
from gpu_control_plane.controllers.series import share_lines, usage_lines, usage_of
from gpu_control_plane.sandbox.machines import A100, T4, machine
from gpu_control_plane.usage.periods import Period, covered, gaps
from tests.support.pools import PoolWorld
from tests.support.world import NOW, World, rows

POOL, GPU = "gpu.deckhouse.io/a", "nvidia.com/gpu"
A, B = Holder("ml", "a", "main", POOL), Holder("web", "b", "main", POOL)
A30 = replace(A100, mig_profiles=("1g.6gb", "2g.12gb", "4g.24gb"))


def shares(world):
    return [holder.share for holder in world.settle().device(0).status.holders]


@pytest.mark.parametrize(
    ("host", "spec", "requests", "expected"),
    [
        (machine("n", T4), {}, {A: 1}, [""]),
        (machine("n", T4), {"slicesPerUnit": 8}, {A: 1, B: 4}, ["1/8", "1/2"]),
        (machine("n", A100, mig=("3g.40gb",) * 2), {"migProfile": "3g.40gb"}, {A: 2}, ["6/7"]),
        (machine("n", A30, mig=("2g.12gb",)), {"migProfile": "2g.12gb"}, {A: 1}, ["1/2"]),
        (
            machine("n", A100, mig=("2g.20gb",)),
            {"migProfile": "2g.20gb", "slicesPerUnit": 4},
            {A: 1},
            ["1/14"],
        ),
    ],
)
def test_a_share_of_a_pools_card_outlasts_the_pool(host, spec, requests, expected):
    world = PoolWorld(host).pool("a", **spec).serve(requests)
    assert shares(world) == expected
    world.pools.clear()
    assert shares(world.serve(requests)) == expected
    assert shares(world.pool("a", **spec | {"slicesPerUnit": 2}).serve(requests)) == expected


@pytest.mark.parametrize(
    ("resource", "replicas", "renamed", "pods", "expected"),
    [
        (GPU, "4", False, "a", ["1/4"]),
        (f"{GPU}.shared", "4", True, "ab", ["1/4", "1/4"]),
        (GPU, "4", True, "a", [""]),
        (GPU, "0", False, "a", [""]),
        (GPU, "1", False, "abc", ["1/3"] * 3),
    ],
)
def test_a_replica_of_nvidias_plugin_counts_by_gfds_label(
    resource, replicas, renamed, pods, expected
):
    host = machine("n", T4)
    held = (Allocation(f"{host.cards[0].uuid}::{p}", Holder("ml", p, "", resource)) for p in pods)
    world = World(replace(host, allocations=tuple(held)))
    world.labels[f"{GPU}.replicas"] = replicas
    world.node["status"]["capacity"][f"{GPU}.shared"] = str(4 * renamed)
    assert shares(world) == expected


@pytest.mark.parametrize(("is_named", "expected"), [(True, "3/7"), (False, "1/2")])
def test_an_instance_of_nvidias_plugin_counts_by_its_profile_if_known(is_named, expected):
    host = machine("n", A100, mig=("3g.40gb", "1g.10gb"))
    [named] = (r["uuid"] for r in rows(World(host).report, "gpu.mig") if r["profile"] == "3g.40gb")
    unit = named if is_named else f"MIG-{host.cards[0].uuid}/1/0"
    held = Allocation(unit, Holder("ml", "a", "", "nvidia.com/mig-3g.40gb"))
    assert shares(World(replace(host, allocations=(held,)))) == [expected]


def test_only_a_shared_card_has_series_of_its_own():
    def series(world):
        devices = world.devices.values()
        lines = [*share_lines(devices), *usage_lines([usage_of(devices)])]
        return [line for line in lines if line[0] != "#"]

    whole = PoolWorld(machine("n", T4, T4)).pool("a").serve({A: 2})
    assert series(whole) == [
        'gpu_usage_cards{namespace="ml",pool="a",product="Tesla T4"} 2',
        "gpu_usage_reporting 1",
    ]
    sliced = PoolWorld(machine("n", T4)).pool("a", slicesPerUnit=4)
    assert series(sliced.serve({A: 1, Holder("ml", "c", "main", POOL): 2}))[:2] == [
        f'gpu_device_share{{uuid="{sliced.host.cards[0].uuid}",namespace="ml",pool="a"}} 0.75',
        'gpu_usage_cards{namespace="ml",pool="a",product="Tesla T4"} 0.75',
    ]


def at(second):
    return NOW + timedelta(seconds=second)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([range(7, 3600, 30)], []),
        ([range(-100, 3600, 240)], []),
        ([range(0, 1800, 30), range(1840, 3600, 30)], []),
        ([range(0, 3600, 30), range(600, 900, 30)], []),
        ([range(0, 1800, 30), range(1900, 3600, 30)], [(1800, 1900)]),
        ([[*range(0, 600, 15), *range(720, 3600, 15)]], [(600, 720)]),
        ([range(600, 1200, 60)], [(0, 600), (1200, 3600)]),
        ([[100, 3000], range(-300, -100, 30)], [(0, 3600)]),
    ],
)
def test_a_minute_without_an_expected_scrape_is_a_gap(targets, expected):
    hour = Period(at(0), at(3600))
    found = gaps(hour, covered(hour, [list(map(at, times)) for times in targets]))
    assert found == [Period(at(start), at(end)) for start, end in expected]
