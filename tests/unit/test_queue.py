"""The work queue, on a clock that only the test moves."""

import asyncio

import pytest

from gpu_control_plane.runtime.backoff import Backoff
from gpu_control_plane.runtime.queue import WorkQueue


@pytest.fixture
async def advance(monkeypatch):
    now = 0.0
    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now)

    async def advance(seconds):
        nonlocal now
        now += seconds
        for _ in range(2):
            await asyncio.sleep(0)

    return advance


@pytest.fixture
def queue():
    return WorkQueue("test", Backoff(first=1, longest=8))


async def test_a_key_waits_once_and_changes_go_before_the_background(queue):
    for key in "abc":
        queue.add(key, background=True)
    for key in "dcd":
        queue.add(key)
    assert [await queue.get() for _ in range(len(queue))] == list("dcab")


async def test_a_key_added_while_held_runs_again_but_not_at_the_same_time(queue):
    queue.add("a")
    await queue.get()
    queue.add("a")
    assert len(queue) == 0
    queue.done("a")
    assert await queue.get() == "a"
    queue.done("a")
    assert len(queue) == 0


async def test_backoff_doubles_up_to_a_bound_and_success_resets_it(queue, advance):
    queue.add("a")
    for delay in (1, 2, 4, 8, 8, None, 1):
        await queue.get()
        if delay is None:
            queue.done("a")
            queue.add("a")
            continue
        queue.failed("a")
        queue.add("a", background=True)
        await advance(delay * 0.7)
        assert len(queue) == 0
        await advance(delay * 0.31)
        assert len(queue) == 1


@pytest.mark.parametrize(("retry_after", "runs_at_once"), [(0, 1), (30, 0)])
async def test_a_change_cuts_a_backoff_short_but_not_a_retry_after(
    queue, advance, retry_after, runs_at_once
):
    queue.add("a")
    queue.failed(await queue.get(), retry_after=retry_after)
    queue.add("a")
    await advance(29)
    assert len(queue) == runs_at_once
    await advance(2)
    assert len(queue) == 1


async def test_only_the_latest_deadline_counts(queue, advance):
    queue.add("a")
    queue.done(await queue.get(), again_in=10)
    queue.add("a")
    queue.done(await queue.get(), again_in=60)
    await advance(59)
    assert len(queue) == 0
    await advance(2)
    assert len(queue) == 1


@pytest.fixture
async def other_work(queue, advance):
    """Starts work that yields to the queue, and returns the names of all that is under way."""
    running, tasks = [], {}

    async def work(name):
        async with queue.going_first():
            running.append(name)
            try:
                await asyncio.Future()
            finally:
                running.remove(name)

    async def step(*, start=(), end=(), seconds=0):
        tasks.update({name: asyncio.create_task(work(name)) for name in start})
        for name in end:
            tasks[name].cancel()
        await advance(seconds)
        await advance(0)
        return running

    yield step
    await step(end=tasks)


async def test_other_work_waits_until_no_changed_key_waits_or_is_held(queue, other_work):
    queue.add("resynced", background=True)
    queue.add("changed")
    assert await other_work(start="a") == []
    queue.add(await queue.get())
    queue.done("changed")
    assert await other_work() == [], "it changed again while it was held"
    queue.failed(await queue.get())
    assert await other_work() == ["a"]


async def test_other_work_goes_one_at_a_time(other_work):
    assert await other_work(start="abc") == ["a"]
    assert await other_work(end="a") == ["b"]


@pytest.mark.parametrize("is_busy", [False, True])
async def test_other_work_waits_no_longer_than_a_second(queue, other_work, is_busy):
    if is_busy:
        queue.add("changed")
    assert "b" not in await other_work(start="ab")
    assert sorted(await other_work(seconds=1.01)) == ["a", "b"]


async def test_work_that_hangs_gives_up_its_turn(other_work):
    await other_work(start="a")
    await other_work(seconds=1.01)
    assert await other_work(start="bc") == ["a", "b"]
    assert await other_work(end="a") == ["b"], "the turn is given up only once"
