"""Which pool gets a card, and what a pool then says of itself."""

from dataclasses import replace

import pytest

from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.pool import Capacity
from gpu_control_plane.controllers.series import device_lines
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from tests.support.pools import PoolWorld
from tests.support.world import ours, rows, with_card

serve = PoolWorld.serve

HOST = machine("n", H100, H100, T4)
PARTITIONED = machine("n", A100, mig=("1g.10gb", "1g.10gb", "3g.40gb"))
HOPPER = {"gpu.deckhouse.io/architecture": "Hopper"}
TRAIN = Holder("ml", "train", "main", "gpu.deckhouse.io/a")


def members(world):
    return [",".join(pool.name for pool in world.device(s).status.pools) for s in world.slots]


def test_priority_wins_then_age_then_the_name():
    world = PoolWorld(HOST).pool("z").later(seconds=1).pool("b").pool("c")
    assert members(world.settle()) == ["z", "z", "z"]
    del world.pools["z"]
    assert members(world.settle()) == ["b", "b", "b"]
    assert members(world.pool("urgent", HOPPER, priority=1).settle()) == ["urgent", "urgent", "b"]
    assert world.device(0).status.state == "Assigned"


def test_a_partitioned_card_is_offered_only_as_instances_one_pool_for_each_profile():
    world = PoolWorld(PARTITIONED).pool("whole", priority=9)
    world.pool("a", migProfile="1g.10gb", slicesPerUnit=2).pool("b", migProfile="1g.10gb")
    serve(world.pool("c", migProfile="3g.40gb").pool("d", migProfile="7g.80gb"))
    assert members(world) == ["a,c"]
    assert [world.status(name).capacity.total for name in ("whole", "a", "b", "c")] == [0, 4, 0, 1]
    reasons = [world.ready(name).reason for name in ("whole", "b", "d")]
    assert reasons == ["MIGMismatch", "Outranked", "MIGMismatch"]


def test_a_second_pool_of_a_resource_name_takes_no_card_whatever_its_priority():
    world = PoolWorld(HOST).pool("z", HOPPER, resourceName="nvidia.com/gpu").later(seconds=1)
    serve(world.pool("a", resourceName="nvidia.com/gpu", priority=9))
    assert members(world) == ["z", "z", ""]
    assert (world.ready("a").status, world.ready("a").reason) == ("False", "ResourceNameInUse")
    del world.pools["z"]
    assert members(world.settle()) == ["a", "a", "a"]


def unapproved(world):
    for slot in world.slots:
        world.decide(slot, approved=False)


def cordoned(world):
    for slot in world.slots:
        world.decide(slot, cordoned=True)


@pytest.mark.parametrize(
    ("change", "reason", "message"),
    [
        (
            unapproved,
            "NotApproved",
            "3 cards match, none is approved: `gpuctl approve n-gpu-0 n-gpu-1 n-gpu-2`.",
        ),
        (
            lambda world: world.labels.pop("gpu.deckhouse.io/allocator"),
            "NodesNotServingPools",
            "3 cards match on nodes that do not serve pools: "
            "`kubectl label --overwrite node n gpu.deckhouse.io/allocator=pools`.",
        ),
        (
            lambda world: world.labels.update({"gpu.deckhouse.io/enabled": "false"}),
            "NodesUnmanaged",
            "3 cards match on unmanaged nodes: n.",
        ),
        (lambda world: world.pool("a", {"team": "x"}), "NoMatchingCards", "No card matches"),
        (
            lambda world: world.pool("a", nodeSelector={"matchLabels": {"zone": "x"}}),
            "NoMatchingCards",
            "No card matches",
        ),
        (cordoned, "OutOfService", "3 cards are faulted or cordoned"),
        (lambda world: None, "Waiting", "3 cards are waiting. n-gpu-0: The agent has not offered"),
    ],
)
def test_an_empty_pool_says_why(change, reason, message):
    world = PoolWorld(HOST).pool("a").settle()
    change(world)
    ready = world.settle().ready("a")
    assert (ready.status, ready.reason) == ("False", reason)
    assert ready.message.startswith(message)


def test_a_card_without_a_uuid_is_in_no_pool():
    world = PoolWorld(machine("n", T4, has_driver=False)).pool("a").settle()
    assert (members(world), world.ready("a").reason) == ([""], "NotIdentified")


def test_capacity_counts_slices_and_leaves_out_faulted_and_cordoned_members():
    world = serve(PoolWorld(HOST).pool("a", slicesPerUnit=4), {TRAIN: 5})
    assert world.status("a").capacity == Capacity(total=12, used=5, available=7)
    assert world.ready("a").message == "3 cards are on offer."

    serve(world, {})
    world.show(with_card(world.host, 0, fault="Xid79")).decide(1, cordoned=True)
    assert members(serve(world)) == ["a", "a", "a"]
    assert world.status("a").capacity == Capacity(total=4, used=0, available=4)
    assert [offer.healthy for offer in world.host.handover.served].count(False) == 2


def test_a_wait_shows_on_the_device_and_on_the_pool():
    world = serve(PoolWorld(HOST).pool("a", HOPPER), {TRAIN: 1})
    serve(world.pool("b", priority=1), {TRAIN: 1})
    [held] = (device for device in world.devices.values() if device.status.holders)
    [membership] = held.status.pools
    assert (membership.name, membership.phase) == ("b", "Waiting")
    assert "ml/train" in membership.message
    assert world.ready("b").status == "True"
    assert f"1 card is waiting. {held.metadata.name}: A pod holds" in world.ready("b").message
    assert world.status("b").capacity == Capacity(total=3, used=0, available=2)


def test_an_offer_of_the_old_slices_is_no_offer_of_the_new():
    world = serve(PoolWorld(HOST).pool("a", slicesPerUnit=4))
    world.pool("a", slicesPerUnit=2).settle()
    assert {device.status.pools[0].phase for device in world.devices.values()} == {"Waiting"}


def test_promise_1_missing_data_changes_no_pool():
    world = serve(PoolWorld(HOST).pool("a"), {TRAIN: 1})
    before = world.status("a"), [device.status.pools for device in world.devices.values()]
    world.show(world.host, sources=()).settle()
    assert (world.status("a"), [d.status.pools for d in world.devices.values()]) == before


def test_a_holders_series_names_its_card_and_pool_and_escapes_the_rest():
    world = serve(PoolWorld(machine("n", T4)).pool("a"), {TRAIN: 1})
    rows(world.report, "gpu.holder")[0]["container"] = 'a"\\\nb'
    *_, line = device_lines(list(world.settle().devices.values()))
    assert line == (
        f'gpu_device_holder{{node="n",device="n-gpu-0",uuid="{world.host.cards[0].uuid}",pool="a",'
        r'namespace="ml",pod="train",container="a\"\\\nb",resource="gpu.deckhouse.io/a"} 1'
    )


def test_a_paused_nodes_cards_are_not_available():
    world = PoolWorld(HOST).pool("a")
    serve(world.show(replace(world.host, paused=True)))
    assert world.status("a").capacity == Capacity(total=3, used=0, available=0)
    assert "The node is paused" in world.ready("a").message


def test_the_node_names_the_pods_that_nvidias_plugin_waits_for():
    world = serve(PoolWorld(HOST).pool("a"), {TRAIN: 1})
    world.daemon_sets = [ours("device-plugin")]
    serve(world.show(replace(world.host, serves_pools=False)), {TRAIN: 1})
    assert world.verdict("StackReady") == ("False", "WaitingForPoolPods")
    assert "ml/train" in world.condition("StackReady").message
