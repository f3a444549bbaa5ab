"""The informer against the real API server, with faults on the way."""

import asyncio
import contextlib
import uuid
from unittest.mock import AsyncMock, call

import pytest
from aiohttp import web

from gpu_control_plane.kube.errors import APIError
from gpu_control_plane.kube.objects import Object, Query, Resource, Value, decoder
from gpu_control_plane.runtime import informer as informer_module
from gpu_control_plane.runtime.backoff import Backoff
from gpu_control_plane.runtime.informer import Informer
from tests.support.cluster import CONFIG_MAPS, running, until


class Data(Value, frozen=True):
    number: int = 0


class Slim(Object, frozen=True):
    data: Data = Data()


SLIM = Resource("v1", "ConfigMap", "configmaps", decoder(Slim))


class Watched:
    def __init__(self, client, proxy):
        self.client, self.proxy = client, proxy
        self.run = uuid.uuid4().hex[:8]
        self.changes = []

    async def create(self, name, selected=True, **data):
        metadata = {"name": f"{self.run}-{name}", "labels": {self.run: str(selected)}}
        return await self.client.create(
            CONFIG_MAPS, {"metadata": metadata, "data": data}, "default"
        )

    async def delete(self, name):
        await self.client.delete(CONFIG_MAPS, f"{self.run}-{name}", "default")

    def names(self):
        return sorted(obj.metadata.name.removeprefix(f"{self.run}-") for obj in self.store)

    @contextlib.asynccontextmanager
    async def informer(self, may_lag=False, **options):
        query = Query("default", labels=f"{self.run}=True", page_size=2, may_lag=may_lag)
        async with self.proxy.client() as client:
            informer = self.store = Informer(client, SLIM, query, **options)
            informer.add_handler(lambda *change: self.changes.append(change))
            async with running(informer.run()):
                await until(lambda: informer.problem, None)
                yield informer


@pytest.fixture
def watched(cluster, proxy):
    return Watched(cluster.client, proxy)


async def test_it_lists_in_pages_then_follows_changes(watched):
    for name in "abcde":
        await watched.create(name)
    async with watched.informer():
        assert watched.names() == list("abcde")
        assert len(watched.proxy.lists()) >= 3
        await watched.create("f", number="7", ballast="x" * 900_000)
        await watched.delete("a")
        await until(watched.names, list("bcdef"))
        assert Data(7) in [obj.data for obj in watched.store]


async def test_only_the_first_list_may_come_from_the_servers_cache(watched):
    await watched.create("a")
    proxy = watched.proxy
    async with watched.informer(may_lag=True):
        await until(watched.names, ["a"])
        proxy.refuse = lambda r: web.Response(status=410) if "watch" in r.query else None
        proxy.cut()
        await until(lambda: len(proxy.lists()) > 1)
    assert [r.query.get("resourceVersion") for r in proxy.lists()[:2]] == ["0", None]


async def test_a_broken_watch_resumes_without_a_list(watched):
    async with watched.informer():
        lists = len(watched.proxy.lists())
        watched.proxy.cut(last_words=b'{"type":"ADDED","obj')
        await watched.create("a")
        await until(watched.names, ["a"])
        assert len(watched.proxy.lists()) == lists


async def test_a_server_that_is_behind_us_is_listed_again(watched):
    await watched.create("a")
    async with watched.informer() as informer:
        informer.version += 10**6
        watched.proxy.cut()
        await watched.create("b")
        await until(watched.names, ["a", "b"])


@pytest.mark.parametrize(
    ("answers", "lists"), [([503], 0), ([429, 403, 429], 0), ([503, 502], 1)], ids=str
)
async def test_only_an_outage_costs_a_list(watched, answers, lists):
    left, proxy = list(answers), watched.proxy
    async with watched.informer(backoff=Backoff(0.01, 0.01)):
        proxy.requests.clear()
        proxy.refuse = lambda request: web.Response(status=left.pop()) if left else None
        proxy.cut()
        await until(lambda: any("watch" in request.query for request in proxy.requests))
        assert len(proxy.lists()) == lists


async def test_a_watch_lingers_only_while_an_event_of_ours_is_due(watched, monkeypatch):
    monkeypatch.setattr(informer_module, "_LINGER_SECONDS", 0.0123)
    monkeypatch.setattr(asyncio, "sleep", sleep := AsyncMock(wraps=asyncio.sleep))
    async with watched.informer() as informer:
        await watched.create("a")
        await until(watched.names, ["a"])
        assert call(0.0123) not in sleep.await_args_list
        informer.keep_back("default/ours")
        await watched.create("b")
        await until(lambda: call(0.0123) in sleep.await_args_list)
        await watched.create("c")
        await until(watched.names, ["a", "b", "c"])


async def test_a_silent_watch_is_replaced(watched):
    async with watched.informer(silence=0.5):
        watched.proxy.silence()
        await watched.create("a")
        await until(watched.names, ["a"])


async def test_bookmarks_move_the_version_past_what_is_not_selected(watched, monkeypatch):
    monkeypatch.setattr(informer_module, "_WATCH_SECONDS", (4, 4))  # One comes just before the end.
    async with watched.informer():
        other = await watched.create("other", selected=False)
        await until(lambda: watched.store.version >= int(other["metadata"]["resourceVersion"]))
        assert watched.changes == []


@pytest.mark.parametrize("where", ["in the stream", "as the status"])
async def test_after_410_a_new_list_finds_what_was_deleted(watched, where):
    await watched.create("a")
    await watched.create("b")
    async with watched.informer() as informer:
        watched.proxy.refuse = lambda request: web.Response(status=429)
        watched.proxy.cut()
        await until(lambda: "429" in (informer.problem or ""))
        await watched.delete("a")
        await watched.create("c")
        watched.changes.clear()

        if where == "in the stream":
            watched.store.version = 1  # The real server has long forgotten it.
            watched.proxy.refuse = lambda request: None
        else:
            watched.proxy.refuse = lambda r: (
                web.Response(status=410) if "watch" in r.query else None
            )
        await until(watched.names, ["b", "c"])
        assert sorted((old is None, new is None) for old, new in watched.changes) == [
            (False, True),
            (True, False),
        ]


async def test_a_list_that_expires_between_pages_is_never_published(watched):
    for name in "abcde":
        await watched.create(name)
    seen_at_refusal = []

    def refuse(request):
        if "continue" in request.query and len(seen_at_refusal) < 2:
            seen_at_refusal.append(watched.names())
            return web.Response(status=410)
        return None

    watched.proxy.refuse = refuse
    async with watched.informer():
        assert (seen_at_refusal, watched.names()) == ([[], []], list("abcde"))


async def test_an_unreadable_object_does_not_stop_the_others(watched):
    await watched.create("listed", number="many")
    async with watched.informer():
        await watched.create("watched", number="many")
        await watched.create("fine")
        await until(watched.names, ["fine"])


async def test_retry_after_reaches_the_caller(proxy):
    proxy.refuse = lambda request: web.Response(status=429, headers={"Retry-After": "7"})
    async with proxy.client() as client:
        with pytest.raises(APIError) as error:
            await client.list(CONFIG_MAPS)
    assert (error.value.code, error.value.retry_after) == (429, 7)
