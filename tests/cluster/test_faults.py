"""One story, told under each fault of docs/reliability.md. Each must end as the clean run does."""

import asyncio
import json
import signal
from dataclasses import replace

import pytest
from aiohttp import web

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import CONTROLLER, NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import APIError
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import prepare
from gpu_control_plane.sandbox.machines import H100, T4, machine
from tests.support.chaos import Chaos
from tests.support.cluster import until
from tests.support.commands import gpuctl
from tests.support.proxy import Proxy, is_watch, is_write
from tests.support.scene import ALONE, FOREIGN_TAINT, Scene, state_of
from tests.support.world import rows, with_card

pytestmark = pytest.mark.long

LOSING = replace(machine("a", H100, H100, H100), serves_pools=True, runs_nvidias_plugin=False)
REGAINING = machine("b", H100, H100)
LEAVING, JOINING = machine("c", T4), machine("d", T4)


class Story(Scene):
    async def begin(self, *flags):
        cluster = self.cluster
        await cluster.fleet.add_all([LOSING, REGAINING, LEAVING, machine("cpu")])
        cluster.kubectl("taint", "nodes", "a", "b", FOREIGN_TAINT)
        await self.add_pools()
        await self.start(*flags).ready()
        await self.decide(LOSING.cards[0], approved=True)
        await self.decide(LOSING.cards[1], {"team": "x"}, approved=True)
        await self.decide(REGAINING.cards[0], {"team": "y"}, cordoned=True)
        await cluster.fleet.change(REGAINING.without(0))
        await cluster.until_slots("b", [1])
        await cluster.until_condition("c", "Isolated", "Tainted")
        return self

    async def go_on(self):
        """A card goes, one fails and one returns. A node leaves and another joins."""
        await self.cluster.fleet.change(with_card(LOSING, 2, fault="Xid79").without(1))
        await self.cluster.fleet.change(REGAINING)
        await self.retire("c")
        await self.cluster.fleet.add(JOINING)


@pytest.fixture(scope="session")
def clean_run(tmp_path_factory, worker_id):
    """A file that the workers of one session share."""
    own = tmp_path_factory.getbasetemp()
    return (own if worker_id == "master" else own.parent) / "clean-run.json"


@pytest.fixture
async def clean(clean_run, cluster, proxy):
    if not clean_run.exists():
        story = await Story(cluster, proxy).begin(ALONE)
        await story.go_on()
        await cluster.until_slots("a", [0, 2])
        await cluster.until_slots("b", [0, 1])
        await cluster.until_condition("d", "Isolated", "Tainted")
        await cluster.until_pool("first", "Waiting")
        cluster.file(await story.settled()).replace(clean_run)
        story.kill()
        await cluster.reset()
    return json.loads(clean_run.read_text())


@pytest.fixture
async def story(clean, cluster, proxy):
    return await Story(cluster, proxy).begin(ALONE)


@pytest.fixture
async def story_apart(bare_cluster):
    """For faults that would outlast the test."""
    await prepare(bare_cluster.plane, bare_cluster.client, Settings(), webhook_url="")
    await bare_cluster.reset()
    async with Proxy(find_connection(bare_cluster.plane.kubeconfig)) as proxy:
        yield await Story(bare_cluster, proxy).begin(ALONE)


async def test_the_clean_run_keeps_every_decision_and_foreign_taint(clean):
    returned = clean[f"GPUDevice {REGAINING.cards[0].uuid}"]
    assert (returned["spec"], returned["labels"]["team"]) == ({"cordoned": True}, "y")
    kept = {"uuid": LOSING.cards[1].uuid, "spec": {"approved": True}, "labels": {"team": "x"}}
    assert kept in clean["GPUNodeState a"]["status"]["decisions"]
    assert len(clean["Node a"]["spec"]["taints"]) == 2
    assert sum(name.startswith("GPUDevice") for name in clean) == 5
    assert "GPUNodeState c" not in clean


async def test_every_change_is_followed_without_a_resync(story, cluster, clean):
    story.kill()
    await story.start(ALONE, settings={"inventory": {"resyncPeriod": "1h"}}).ready()
    await story.go_on()
    await until(lambda: story.differences(clean), {})

    # The pool goes before its edit has been counted.
    await cluster.client.patch(POOLS, "first", {"spec": {"priority": 2}})
    await asyncio.sleep(0.1)
    await cluster.client.delete(POOLS, "first")
    await cluster.until_device("a-gpu-0", lambda d: [p.name for p in d.status.pools] == ["second"])
    await cluster.client.create(POOLS, manifests.pool("first", priority=1))
    await until(lambda: story.differences(clean), {})


async def test_1_a_kill_after_each_write(story, proxy, clean):
    story.kill()
    await story.go_on()
    writes, turn = [], asyncio.Lock()

    async def one_at_a_time(request):
        if is_write(request):
            await turn.acquire()

    async def kill(request):
        if is_write(request):
            story.kill()
            writes.append(f"{request.method} {request.path.partition('v1alpha1/')[2]}")

    async def is_dead_or_done():
        return story.controller.process.poll() is not None or not await story.differences(clean)

    proxy.before, proxy.after = one_at_a_time, kill
    while await story.differences(clean):
        turn = asyncio.Lock()
        story.start(ALONE)
        await until(is_dead_or_done)
    story.kill()

    removal = ["PUT gpunodestates/a/status", "DELETE gpudevices/a-gpu-1"]
    return_ = ["POST gpudevices", "PUT gpudevices/b-gpu-0/status", "PUT gpunodestates/b/status"]
    assert {*removal, *return_} <= {*writes}
    proxy.mend()
    story.start(ALONE)
    await story.ends_as(clean)


async def test_2_every_write_is_made_and_its_answer_lost(story, proxy, clean):
    lost = []

    async def hang_up(request):
        if request.method != "GET":
            lost.append(request.method)
            request.transport.abort()

    proxy.after = hang_up
    await story.go_on()
    await until(lambda: story.differences(clean), {})
    assert {*lost} == {"POST", "PUT", "PATCH", "DELETE"}
    proxy.mend()
    await story.ends_as(clean)
    listed = await story.cluster.client.list(EVENTS)
    ours = [e for e in listed if e.get("reportingComponent") == CONTROLLER]
    told = [(e["involvedObject"]["uid"], e["message"]) for e in ours]
    assert len(told) == len({*told}) > 0


@pytest.mark.parametrize("late", [NODES, NODE_FEATURES, DEVICES, NODE_STATES], ids=lambda r: r.kind)
async def test_3_one_cache_lags(story, proxy, clean, late):
    with proxy.delaying(late.plural):
        await story.go_on()
        await story.controller.plan_again(10)
    await story.ends_as(clean)
    deleted = {r.path.rpartition("/")[2] for r in proxy.requests if r.method == "DELETE"}
    assert deleted <= {"b-gpu-0", "a-gpu-1", "c-gpu-0", "c"}


async def test_3_a_stale_report_removes_no_card_that_is_back(story, cluster, proxy):
    before, held = await cluster.devices("a"), asyncio.Event()
    story.kill()
    await cluster.fleet.change(LOSING.without(1))

    # It lists the report without the card, and may plan only after the card is back.
    async def hold(request):
        if request.path.endswith("/gpupools"):
            await held.wait()

    proxy.requests.clear()
    proxy.before = hold
    with proxy.delaying(NODE_FEATURES.plural):
        story.start(ALONE)
        await until(lambda: any(is_watch(r, NODE_FEATURES.plural) for r in proxy.requests))
        await cluster.fleet.change(LOSING)
        held.set()
        await (await story.controller.ready()).plan_again(8)
    await story.settled()
    assert await cluster.devices("a") == before


async def test_4_a_delete_spares_a_new_object_of_the_same_name(story, cluster, proxy):
    successors = []

    async def recreate(request):
        if request.method == "DELETE" and request.path.endswith("/a-gpu-1") and not successors:
            await cluster.client.delete(DEVICES, "a-gpu-1")
            manifest = {"metadata": {"name": "a-gpu-1"}, "spec": {"cordoned": True}}
            successors.append(await cluster.client.create(DEVICES, manifest))

    async def stop(request):
        if request.method == "DELETE" and successors:
            story.kill()

    proxy.before, proxy.after = recreate, stop
    await cluster.fleet.change(LOSING.without(1))
    await story.controller.exit_status()
    assert await cluster.client.get(DEVICES, "a-gpu-1") == successors[0]


async def test_4_a_node_registers_again_unseen(story, cluster, proxy, clean):
    with proxy.delaying(NODES.plural):
        await story.go_on()
        await cluster.client.delete(NODES, "b")
        await cluster.fleet.add(REGAINING)
        cluster.kubectl("taint", "node", "b", FOREIGN_TAINT)
        await story.controller.plan_again(10)
    await story.ends_as(clean)


async def test_5_6_it_is_cut_off_until_its_versions_have_expired(story, cluster, proxy, clean):
    proxy.refuse = lambda request: web.Response(status=503)
    proxy.cut()
    await cluster.fleet.add(machine("brief", T4))
    await story.go_on()
    await story.retire("brief")

    def expire(request):
        listed = {r.path for r in proxy.lists()}
        return web.Response(status=410) if request.path not in listed else None

    proxy.requests.clear()
    proxy.refuse = lambda request: expire(request) if is_watch(request) else None
    await story.ends_as(clean)
    assert {r.path.rpartition("/")[2] for r in proxy.lists()} >= {"nodes", "nodefeatures"}


async def test_7_watches_end_in_the_middle_of_a_line(story, proxy, clean):
    cut = set()

    async def truncate(request):
        if is_watch(request) and request.path not in cut:
            cut.add(request.path)
            proxy.cut(b'{"type":"DELETED","object":{"metadata":{"na', only=request)

    proxy.pace = truncate
    await story.go_on()
    await story.ends_as(clean)
    assert len(cut) >= 4


async def test_8_the_writes_for_two_nodes_are_refused_in_five_ways(story, proxy, clean):
    refusals = {name: [409, 403, 500, 503, 429] for name in ("/a-gpu-1", "/nodes/d")}

    def refuse(request):
        for ending, left in refusals.items():
            if left and is_write(request) and request.path.endswith(ending):
                return web.Response(status=left.pop(), headers={"Retry-After": "1"})
        return None

    proxy.refuse = refuse
    await story.go_on()
    await story.ends_as(clean)
    assert all(f"answered {code}" in story.controller.log() for code in (403, 429, 500, 503))


async def test_9_the_api_server_is_killed_in_the_middle_of_a_plan(clean, story_apart):
    story, cluster, proxy = story_apart, story_apart.cluster, story_apart.proxy
    story.kill()
    await story.go_on()
    killed = []

    async def kill(request):
        if is_write(request) and not killed:
            killed.append(request)
            cluster.plane.processes.stop("kube-apiserver")

    proxy.after = kill
    story.start(ALONE)
    await until(lambda: killed)
    await cluster.plane.start_api_server()
    await story.ends_as(clean)


async def test_10_a_frozen_leader_overwrites_nothing_and_exits(clean, cluster, proxy):
    story = await Story(cluster, proxy).begin()
    frozen, thawed, late = story.controller, asyncio.Event(), []

    async def freeze(request):
        if request.path.endswith("/a-gpu-0/status"):
            frozen.process.send_signal(signal.SIGSTOP)
            late.append(request)
            await thawed.wait()

    async def note(request):
        if request in late:
            late.remove(request)

    # Its last write tells of a fault that has ended by the time it arrives.
    proxy.before, proxy.after = freeze, note
    await cluster.fleet.change(with_card(LOSING, 0, fault="Xid48"))
    await until(lambda: late)
    story.controller = await cluster.controller()
    await cluster.decide("a-gpu-0", {"moved": "on"})
    await cluster.decide("a-gpu-0", {"moved": None})
    await story.go_on()
    await story.ends_as(clean)

    before = await cluster.devices("a")
    thawed.set()
    await until(lambda: late, [])
    proxy.requests.clear()
    frozen.process.send_signal(signal.SIGCONT)
    assert await frozen.exit_status() == 1
    assert "lost the lease" in frozen.log()
    assert not any(map(is_write, proxy.requests))
    assert await cluster.devices("a") == before


async def test_13_one_agent_falls_silent_and_then_all(story, cluster, clean):
    await story.settled()
    before = await cluster.client.list(DEVICES)
    for name in ("a", "b", "c"):
        await cluster.client.delete(NODE_FEATURES, f"gpu-agent-{name}", NAMESPACE)
        await cluster.until_condition(name, "DriverMissing", "AgentReportMissing")
    await story.settled()
    assert await cluster.client.list(DEVICES) == before

    await cluster.fleet.change(LEAVING)
    await story.go_on()
    await story.ends_as(clean)


async def test_14_reports_are_reordered_malformed_or_empty_and_clocks_skewed(story, cluster, clean):
    def identities(devices):
        return {slot: (d.metadata.uid, d.status.hardware, d.spec) for slot, d in devices.items()}

    before = identities(await cluster.devices("a"))
    reordered, malformed, empty = (manifests.report(LOSING, NAMESPACE) for _ in range(3))
    reordered["spec"]["features"]["instances"]["gpu.device"]["elements"].reverse()
    rows(malformed, "gpu.device")[1]["uuid"] = LOSING.cards[0].uuid
    empty["spec"] = {}
    for report in (malformed, reordered, empty, reordered):
        await cluster.publish(report)
        reason = "SourcesAgree" if report is reordered else "MalformedReport"
        await cluster.until_condition("a", "InventoryComplete", reason)
        assert identities(await cluster.devices("a")) == before

    future = {"path": "/status/missingDevices/0/since", "value": "2999-01-01T00:00:00Z"}
    await cluster.client.patch(NODE_STATES, "b", [{"op": "replace", **future}], sub="status")
    await story.go_on()
    await story.ends_as(clean)


async def test_15_a_poisoned_node_holds_up_no_other(story, cluster, proxy, clean):
    def refuse(request):
        return web.Response(status=422) if is_write(request) and "/a-gpu" in request.path else None

    proxy.refuse = refuse
    await story.go_on()
    await cluster.until_state("b-gpu-0", "Cordoned")
    await cluster.until_condition("d", "Isolated", "Tainted")
    assert await until(lambda: story.controller.metrics('workqueue_retries_total{name="nodes"}'))
    proxy.mend()
    await story.ends_as(clean)


async def test_18_a_bad_spec_is_reverted_and_our_objects_are_deleted(story, cluster, clean):
    with pytest.raises(APIError, match="slicesPerUnit"):
        await cluster.client.patch(POOLS, "first", {"spec": {"slicesPerUnit": 0}})
    await cluster.client.patch(POOLS, "first", {"spec": {"priority": -1}})
    await cluster.until_device("a-gpu-0", lambda d: [p.name for p in d.status.pools] == ["second"])
    await cluster.client.patch(POOLS, "first", {"spec": {"priority": 1}})

    cluster.kubectl("delete", "--raw", DEVICES.path())
    await cluster.until_slots("a", range(3))
    cluster.kubectl("delete", "--raw", NODE_STATES.path())
    await story.go_on()
    await story.ends_as(clean)


async def test_19_an_upgrade_is_rolled_back_in_the_middle_of_a_plan(story, cluster, proxy, clean):
    async def kill(request):
        if is_write(request) and "/nodes/" in request.path:
            story.kill()

    story.kill()
    await story.go_on()
    proxy.after = kill
    story.start(ALONE, settings={"isolation": {"taint": {"key": "gpu", "value": "true"}}})
    await story.controller.exit_status()
    assert "gpu=true:NoSchedule" in [t for node in "abd" for t in await cluster.taints(node)]

    proxy.mend()
    story.start(ALONE)
    await story.ends_as(clean)


async def test_19_an_uninstall_overtakes_a_taint_on_its_way(story_apart):
    story, cluster, uninstalled, held = story_apart, story_apart.cluster, asyncio.Event(), []

    async def hold(request):
        if is_write(request) and request.path.endswith("/nodes/d"):
            held.append(request)
            await uninstalled.wait()

    async def note(request):
        if request in held:
            held.remove(request)

    story.proxy.before, story.proxy.after = hold, note
    await story.go_on()
    await until(lambda: held)
    await asyncio.to_thread(gpuctl, "cleanup", "--kubeconfig", cluster.plane.kubeconfig)
    uninstalled.set()
    await until(lambda: held, [])

    assert [await cluster.taints(node) for node in "abd"] == [[FOREIGN_TAINT], [FOREIGN_TAINT], []]
    assert not any(obj["finalizers"] for obj in (await state_of(cluster)).values())


@pytest.mark.parametrize("seed", range(2))
async def test_random_faults_during_random_changes(cluster, proxy, seed):
    chaos = Chaos(cluster, proxy, seed, kills=True)
    await chaos.begin(nodes=3)
    for number in range(8):
        await chaos.step()
        if number == 2 + 3 * seed:
            await chaos.restore_etcd()
        if number == 5 - 3 * seed:
            await chaos.restore_a_backup()
    await chaos.end()
