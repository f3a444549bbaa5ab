"""The event recorder against the real API server."""

import pytest

from gpu_control_plane.api.names import NAMESPACE, EventReason
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.kube.writes import Event, Subject
from gpu_control_plane.runtime.events import Recorder
from gpu_control_plane.sandbox.machines import H100, machine
from tests.support.cluster import running, until


def event(message, kind="Normal", reason="Tested", node="n", part=""):
    return Event(Subject("v1", "Node", node, uid="1"), kind, reason, message, part)


async def written(cluster, reason="Tested"):
    return {e["message"]: e["count"] for e in await cluster.events("n", reason)}


async def test_repeats_raise_the_count_of_one_event_even_after_it_expired(cluster):
    recorder = Recorder(cluster.client, "test")
    for messages in ("aab", "a"):
        for message in messages:
            recorder.record(event(message))
        await recorder.flush()
    assert await written(cluster) == {"a": 3, "b": 1}

    for stored in await cluster.events("n", "Tested"):
        await cluster.client.delete(EVENTS, stored["metadata"]["name"], "default")
    recorder.record(event("a"))
    await recorder.flush()
    assert await written(cluster) == {"a": 4}


async def test_a_flood_is_cut_off_without_silencing_other_reasons(cluster):
    recorder = Recorder(cluster.client, "test")
    for number in range(40):
        recorder.record(event(str(number)))
    recorder.record(event("x", reason="Other"))
    await recorder.flush()
    assert len(await written(cluster)) == 25
    assert await written(cluster, "Other") == {"x": 1}


async def test_a_full_buffer_drops_events_but_keeps_warnings(cluster):
    recorder = Recorder(cluster.client, "test", capacity=2)
    for message in "abc":
        recorder.record(event(message))
    recorder.record(event("fault", "Warning"))
    await recorder.flush()
    assert await written(cluster) == {"a": 1, "fault": 1}


async def test_a_flood_takes_no_room_in_the_buffer_from_other_parts(cluster):
    recorder = Recorder(cluster.client, "test", capacity=30)
    recorder.record(event("quiet", part="b"))
    for number in range(100):
        recorder.record(event(str(number), "Warning", part="a"))
    await recorder.flush()
    assert "quiet" in await written(cluster)


async def test_a_node_with_many_noisy_parts_leaves_room_for_other_nodes(cluster, monkeypatch):
    monkeypatch.setattr("gpu_control_plane.runtime.events._MAX_PENDING_PER_SUBJECT", 5)
    recorder = Recorder(cluster.client, "test", capacity=10)
    for message in ("before", "after"):
        recorder.record(event(message))
        for part in map(str, range(20)):
            recorder.record(event(part, "Warning", node="noisy", part=part))
    await recorder.flush()
    assert await written(cluster) == {"before": 1, "after": 1}


@pytest.mark.long
async def test_a_card_that_flaps_silences_neither_its_neighbour_nor_other_conditions(cluster):
    host = machine("n", H100, H100)
    controller = await cluster.with_inventory(host)
    for _ in range(50):
        await cluster.fleet.change(host.without(0))
        await cluster.until_slots("n", [1])
        await cluster.fleet.change(host)
        await cluster.until_slots("n", [0, 1])
    assert await controller.metrics('event_recorder_dropped_total{cause="rate"}')

    async def told(reason, words):
        return any(message.startswith(words) for message in await written(cluster, reason))

    await cluster.fleet.change(host.without(1))
    await until(lambda: told(EventReason.REMOVED, "n-gpu-1 "))
    await cluster.client.delete(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
    await until(lambda: told(EventReason.CONDITION_CHANGED, "DriverMissing is Unknown"))


async def test_a_new_nodes_cards_share_one_event(cluster):
    host = machine("n", H100, H100, H100)
    await cluster.with_inventory(host)
    [message] = await until(lambda: written(cluster, EventReason.DETECTED))
    assert message.startswith("3 cards were found: n-gpu-0 (NVIDIA H100")
    assert all(card.uuid in message for card in host.cards)


async def test_only_normal_events_wait_for_a_busy_queue_and_none_is_lost(cluster, monkeypatch):
    monkeypatch.setattr("gpu_control_plane.runtime.events._YIELD_SECONDS", 3600)
    recorder = Recorder(cluster.client, "test", capacity=8)
    recorder.yields_to = ["a key"]
    async with running(recorder.run()):
        recorder.record(event("a"))
        recorder.record(event("fault", "Warning"))
        await until(lambda: written(cluster), {"fault": 1})
        for message in "bcd":  # Half of the buffer is in use now.
            recorder.record(event(message))
        await until(lambda: written(cluster), {"fault": 1, "a": 1})
        recorder.yields_to = []
        recorder.record(event("e"))
        await until(lambda: written(cluster), dict.fromkeys(("fault", *"abcde"), 1))
