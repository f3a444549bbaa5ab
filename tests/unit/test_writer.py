"""What the cache holds when something comes between a create and the write that follows it."""

import asyncio
import contextlib
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest

from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.kube.client import WatchEvent
from gpu_control_plane.kube.errors import KubeError
from gpu_control_plane.kube.objects import ObjectMeta
from gpu_control_plane.kube.writes import Create, UpdateStatus
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.runtime.writer import Writer


def state(version):
    return GPUNodeState(ObjectMeta("n", uid="u", resource_version=str(version)))


def raw(version):
    return msgspec.Raw(msgspec.json.encode(state(version)))


class Server:
    """It creates the object at version 10. The test gives the second answer."""

    def __init__(self):
        self.cached = Informer(self, NODE_STATES)
        self.asked, self.answer = asyncio.Event(), asyncio.Future()
        writes = [Create(NODE_STATES, state("")), UpdateStatus(NODE_STATES, state(""))]
        self.writing = asyncio.create_task(
            Writer(self, [self.cached], Mock(), Mock()).apply(writes)
        )

    async def create(self, resource, *_):
        return resource.decode(bytes(raw(10)))

    async def replace(self, *_):
        self.asked.set()
        return await self.answer

    async def pages(self, *_):
        yield await self.page

    def tell(self, kind, version):
        self.cached._take_in(WatchEvent(kind, raw(version)))

    @contextlib.asynccontextmanager
    async def listing(self, version, *found):
        """The list begins before the block and ends after it."""
        self.page = asyncio.Future()
        task = asyncio.create_task(self.cached._list())
        await asyncio.sleep(0)
        yield
        metadata = SimpleNamespace(resource_version=version)
        self.page.set_result(SimpleNamespace(metadata=metadata, items=map(raw, found)))
        await task

    async def fail(self):
        self.answer.set_exception(KubeError())
        with pytest.raises(KubeError):
            await self.writing


@pytest.fixture
async def server():
    server = Server()
    await server.asked.wait()
    return server


async def test_a_delete_in_between_is_heard(server):
    heard = []
    server.cached.add_handler(lambda _, new: heard.append(new))
    server.tell("ADDED", 10)
    server.tell("DELETED", 11)
    await server.fail()
    assert (heard, server.cached.version) == ([state(10), None], 11)


async def test_a_cancelled_write_keeps_nothing_back(server):
    server.tell("ADDED", 10)
    server.writing.cancel()
    await asyncio.wait([server.writing])
    assert list(server.cached) == [state(10)]


@pytest.mark.parametrize(("listed", "found", "held"), [(10, [10], [11]), (12, [], [])], ids=str)
async def test_the_newer_of_a_list_and_the_second_answer_counts(server, listed, found, held):
    server.tell("ADDED", 10)
    async with server.listing(listed, *found):
        pass
    server.answer.set_result(state(11))
    await server.writing
    assert (list(server.cached), server.cached.version) == (list(map(state, held)), listed)


@pytest.mark.parametrize("fails_during_the_list", [False, True])
async def test_a_create_that_a_restore_of_etcd_undid_is_not_cached(server, fails_during_the_list):
    async with server.listing(5):
        if fails_during_the_list:
            await server.fail()
    if not fails_during_the_list:
        await server.fail()
    assert list(server.cached) == []
