"""A controller of the test's own shows what the manager does for a new one."""

import asyncio
from contextlib import nullcontext
from datetime import UTC, datetime

import pytest
from aiohttp import web

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState, NodeStateStatus
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.objects import ObjectMeta, Query, key_of, with_metadata
from gpu_control_plane.kube.writes import Create, Update, UpdateStatus
from gpu_control_plane.runtime.controller import Controller
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.sandbox import manifests
from tests.support.cluster import running, until
from tests.support.proxy import is_write

OURS = Query("default")
LONG_AGO = datetime(2026, 1, 1, tzinfo=UTC)


def labelled(pod, **labels):
    return with_metadata(pod, labels=pod.metadata.labels | labels)


class Follower(Controller):
    name = "follower"

    def __init__(self, manager):
        super().__init__(manager)
        self.pods = self.watch(PODS, lambda _, pod: pod and self.queue.add(key_of(pod)), OURS)
        self.seen = set()

    def start(self, tasks):
        for pod in self.pods:
            self.queue.add(key_of(pod))

    async def reconcile(self, key):
        self.seen.add(key)


async def test_two_controllers_share_a_watch_and_both_hear_of_each_object(cluster, proxy):
    class Second(Follower):
        name = "second"

    await cluster.run(manifests.pod("early", {}))
    async with proxy.client() as client:
        manager = Manager(client, "test", NAMESPACE)
        controllers = [Follower(manager), Second(manager)]
        async with running(manager.run()):
            await until(lambda: [c.seen for c in controllers], [{"default/early"}] * 2)
            await cluster.run(manifests.pod("late", {}))
            await until(lambda: all("default/late" in c.seen for c in controllers))
    assert len(proxy.lists()) == 1


async def test_nothing_is_planned_between_an_outage_and_the_next_list(cluster, proxy):
    async with proxy.client() as client:
        manager = Manager(client, "test", NAMESPACE)
        follower = Follower(manager)
        async with running(manager.run()):
            await until(lambda: follower.pods.problem, None)
            proxy.refuse = lambda request: web.Response(status=503)
            proxy.cut()
            await until(lambda: not follower.pods.trusted.is_set())
            follower.queue.add("key")
            await until(lambda: len(follower.queue), 0)
            assert not follower.seen
            proxy.mend()
            await until(lambda: follower.seen, {"key"})


async def test_a_late_list_is_required_once_it_is_in(cluster):
    manager = Manager(cluster.client, "test", NAMESPACE)
    late = manager.informer(NODE_STATES, required=False, after=manager.informer(PODS, OURS))
    async with running(manager.run()):
        await until(lambda: manager.is_leading and late.problem is None)
        late.trusted.clear()
        async with running(manager.until_trusted()) as waiting:
            await asyncio.sleep(0)
            assert not waiting.done()
            late.trusted.set()
            await waiting


async def test_the_writer_tells_pods_of_one_name_apart_and_caches_its_writes(cluster):
    manifest, twins = manifests.pod("twin", {}), Query(fields="metadata.name=twin")
    manifest["spec"]["schedulerName"] = "none"  # Nobody else writes to it.
    for namespace in ("default", NAMESPACE):
        await cluster.run(manifest, namespace)
    manager = Manager(cluster.client, "test", NAMESPACE)
    cached = manager.informer(PODS)  # It does not run, so it holds only what the writer gives it.
    pods = await cluster.client.list(PODS, twins)
    await manager.writer.apply(
        Update(PODS, labelled(pod, **{key: pod.metadata.namespace}), pod)
        for key in ("first", "second")
        for pod in pods
    )
    stored = await cluster.client.list(PODS.untyped(), twins)
    for metadata in (pod["metadata"] for pod in stored):
        assert metadata["labels"]["first"] == metadata["labels"]["second"] == metadata["namespace"]
    assert {key_of(pod) for pod in cached} == {"default/twin", f"{NAMESPACE}/twin"}


@pytest.mark.parametrize("is_the_watch_first", [False, True])
@pytest.mark.parametrize("is_refused", [False, True])
async def test_a_new_object_is_cached_once_with_or_without_its_status(
    cluster, proxy, is_refused, is_the_watch_first
):
    state = GPUNodeState(ObjectMeta("n"), NodeStateStatus(node_gone_since=LONG_AGO))
    async with proxy.client() as client:
        manager, heard = Manager(client, "test", NAMESPACE), []
        cached = manager.informer(NODE_STATES)
        cached.add_handler(lambda _, new: heard.append(new))

        async def let_the_watch_pass(request):
            if is_write(request):
                stored = await cluster.client.get(NODE_STATES, "n")
                await until(lambda: cached.version >= int(stored.metadata.resource_version))

        async with running(manager.run()):
            await until(lambda: cached.problem, None)
            proxy.refuse = lambda r: (
                web.Response(status=403) if is_refused and r.method == "PUT" else None
            )
            if is_the_watch_first:
                proxy.after = let_the_watch_pass
            with (
                nullcontext() if is_the_watch_first else proxy.delaying(NODE_STATES.plural),
                pytest.raises(Refused) if is_refused else nullcontext(),
            ):
                await manager.writer.apply(
                    [Create(NODE_STATES, state), UpdateStatus(NODE_STATES, state)]
                )
            stored = await cluster.client.get(NODE_STATES, "n")
            assert heard == [stored]
            assert (stored.status == state.status) != is_refused
            await cluster.client.delete(NODE_STATES, "n")
            await until(lambda: heard, [stored, None])


async def test_what_another_writer_does_to_a_new_object_is_not_lost(cluster, proxy):
    state = GPUNodeState(ObjectMeta("n"), NodeStateStatus(node_gone_since=LONG_AGO))
    async with proxy.client() as client:
        manager = Manager(client, "test", NAMESPACE)
        cached = manager.informer(NODE_STATES)

        async def label_it(request):
            if request.method == "PUT":
                patch = {"metadata": {"labels": {"by": "another"}}}
                stored = await cluster.client.patch(NODE_STATES, "n", patch)
                await until(lambda: cached.version >= int(stored.metadata.resource_version))

        async with running(manager.run()):
            await until(lambda: cached.problem, None)
            proxy.after = label_it
            await manager.writer.apply(
                [Create(NODE_STATES, state), UpdateStatus(NODE_STATES, state)]
            )
            assert list(cached) == [await cluster.client.get(NODE_STATES, "n")]
            assert cached.get("n").metadata.labels == {"by": "another"}
