"""A process that cannot write or watch says so, until it can again."""

import asyncio
import contextlib
import json
import time
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web

from gpu_control_plane.api.names import CONTROLLER, NAMESPACE
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.run import run_controller
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.failures import FAILURES_ANNOTATION
from gpu_control_plane.kube.objects import Resource
from gpu_control_plane.kube.resources import LEASES
from gpu_control_plane.operations.status import read_status
from gpu_control_plane.runtime import election, failures
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import T4, machine
from gpu_control_plane.sandbox.processes import LOOPBACK, free_port
from gpu_control_plane.webhook.issuer import Issuer
from gpu_control_plane.webhook.tls import ServingCertificate
from tests.support.cluster import running, until
from tests.support.commands import gpuctl
from tests.support.kubernetes import HAS_DRA
from tests.support.proxy import is_watch, is_write

CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
ROLES = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
HOST = machine("n", T4)
FULL = "etcdserver: mvcc: database space exceeded"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(failures, "_LASTING_SECONDS", 0)
    defaults = (election.Timing(duration=600, renew_deadline=500, retry=0.1), None)
    monkeypatch.setattr(election.Elector.__init__, "__defaults__", defaults)


@contextlib.asynccontextmanager
async def controller(client):
    """In this process, which gives up on a request sooner. Yields a reader of its metric."""
    port = free_port()

    async def series():
        async with aiohttp.request("GET", f"http://{LOOPBACK}:{port}/metrics") as response:
            lines = (await response.text()).splitlines()
        return sorted(x.partition("{")[2] for x in lines if x.startswith("controller_failing"))

    options = {"namespace": NAMESPACE, "leader_elect": True, "secure_metrics": False}
    async with (
        client,
        running(run_controller(client, settings=Settings(), address=(LOOPBACK, port), **options)),
    ):
        yield series


@contextlib.asynccontextmanager
async def edited(cluster, resource, name, operation, namespace=""):
    before = await cluster.client.get(resource, name, namespace)
    await cluster.client.patch(resource, name, [operation], namespace)
    try:
        yield
    finally:
        kept = {key: before[key] for key in ("spec", "rules") if key in before}
        await cluster.client.patch(resource, name, kept, namespace)


async def problems(cluster):
    fleet = await read_status(cluster.client, NAMESPACE)
    return {(p.reason, p.subjects[0].partition(" since ")[0]) for p in fleet.problems}


async def until_named(cluster, *problem):
    async def is_named():
        return problem in await problems(cluster)

    await until(is_named)


async def ctl(cluster, command, status=1, kubeconfig=None):
    args = (command, "-o", "json", "--kubeconfig", kubeconfig or cluster.plane.kubeconfig)
    return json.loads((await asyncio.to_thread(gpuctl, *args, status=status)).stdout)


async def assert_both_quote(cluster, words):
    assert any(words in p["message"] for p in (await ctl(cluster, "status"))["problems"])
    checks = [c for c in (await ctl(cluster, "doctor"))["checks"] if c["check"] == "controller"]
    assert any(words in c["message"] and c["result"] == "broken" for c in checks)


async def test_every_write_but_the_lease_is_refused(cluster, proxy):
    await cluster.fleet.add_all([HOST, machine("cpu")])
    proxy.refuse = lambda r: (
        web.json_response({"message": FULL}, status=500) if is_write(r) else None
    )
    async with controller(proxy.client()) as series:
        classes = ['verb="create",resource="deviceclasses.resource.k8s.io"} 1'] if HAS_DRA else []
        await until(series, [*classes, 'verb="update",resource="nodes"} 1'])
        await until_named(cluster, "WritesRefused", "update nodes")
        await assert_both_quote(cluster, FULL)
        proxy.mend()
        await until(series, [])
        await until(lambda: problems(cluster), set())
        await ctl(cluster, "status", status=0)


async def test_a_refusal_ends_when_the_write_is_no_longer_needed(cluster, proxy):
    proxy.refuse = lambda r: web.Response(status=403) if is_write(r) and "gpup" in r.path else None
    await cluster.client.create(POOLS, manifests.pool("a"))
    async with controller(proxy.client()):
        await until_named(cluster, "WritesRefused", "update gpupools.gpu.deckhouse.io/status")
        await cluster.client.delete(POOLS, "a")
        await until(lambda: problems(cluster), set())


async def test_a_crd_that_drops_a_field(cluster):
    path = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/conditions"

    async def is_dropped():
        condition = {"type": "A", "status": "True", "reason": "B", "message": ""}
        condition["lastTransitionTime"] = "2020-01-01T00:00:00Z"
        patch = {"status": {"conditions": [condition]}}
        pool = await cluster.client.patch(POOLS, "a", patch, sub="status", dry_run=True)
        return not pool.status.conditions

    await cluster.client.create(POOLS, manifests.pool("a"))
    async with contextlib.AsyncExitStack() as stack:
        async with edited(cluster, CRDS, POOLS.full_name, {"op": "remove", "path": path}):
            await until(is_dropped)
            await stack.enter_async_context(controller(await cluster.accounts.client("controller")))
            await until_named(cluster, "WritesRefused", "update gpupools.gpu.deckhouse.io/status")
            [problem] = (await read_status(cluster.client, NAMESPACE)).problems
            assert "did not keep status.conditions" in problem.message
        await until(lambda: problems(cluster), {("NoMatchingCards", "pool a")})


@pytest.mark.parametrize("how", ["refused", "ended by an error"])
async def test_a_watch_that_cannot_be_kept(cluster, proxy, how):
    error = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
    answer = {"status": 403} if how == "refused" else {"text": json.dumps(error) + "\n"}
    proxy.refuse = lambda request: web.Response(**answer) if is_watch(request, "/nodes") else None
    async with controller(proxy.client()) as series:
        await until(series, ['verb="watch",resource="nodes"} 1'])
        await until_named(cluster, "WatchFailing", "watch nodes")
        proxy.mend()
        await until(lambda: problems(cluster), set())


async def test_the_lease_is_refused_too(cluster):
    await cluster.client.create(LEASES, {"metadata": {"name": CONTROLLER}}, NAMESPACE)
    down, refused = ("ControllerDown", CONTROLLER), ("WritesRefused", f"update {LEASES.full_name}")
    assert await problems(cluster) == {down}
    assert not (await cluster.client.get(LEASES, CONTROLLER, NAMESPACE)).spec.holder_identity

    only_get = {"op": "replace", "path": "/rules/1/verbs", "value": ["get"]}
    async with edited(cluster, ROLES, CONTROLLER, only_get, NAMESPACE):
        await until(lambda: problems(cluster), {down, refused})
        await assert_both_quote(cluster, 'cannot patch resource "leases"')
        viewer = await cluster.as_user("gpu-control-plane-viewer")
        [seen] = (await ctl(cluster, "status", status=0, kubeconfig=viewer))["problems"]
        assert seen["reason"] == "ControllerDown"
        async with controller(await cluster.accounts.client("controller")) as series:
            await until(series, [f'verb="update",resource="{LEASES.full_name}"}} 1'])
    await until(lambda: problems(cluster), {down})


@pytest.mark.parametrize(
    ("note", "expected"),
    [('{"holder": "earlier", "failures": [FAILURE]}', []), ("[", ["ReconcileFailing"])],
)
async def test_a_note_of_another_holder_is_ignored_and_a_bad_one_is_not(cluster, note, expected):
    failure = {"verb": "watch", "resource": "nodes", "count": 1, "message": "no"}
    note = note.replace("FAILURE", json.dumps(failure | {"since": "2020-01-01T00:00:00Z"}))
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 600}
    spec["renewTime"] = time.strftime("%Y-%m-%dT%H:%M:%S.000000Z", time.gmtime())
    metadata = {"name": CONTROLLER, "annotations": {FAILURES_ANNOTATION: note}}
    await cluster.client.create(LEASES, {"metadata": metadata, "spec": spec}, NAMESPACE)
    assert [reason for reason, _ in await problems(cluster)] == expected


async def test_the_webhook_cannot_store_its_certificate(cluster, proxy, monkeypatch):
    monkeypatch.setattr("gpu_control_plane.webhook.issuer.CHECK_SECONDS", 0.01)
    proxy.refuse = lambda request: web.Response(status=403) if is_write(request) else None
    noted = failures.Failures()
    async with proxy.client() as client:
        issuer = Issuer(client, NAMESPACE, timedelta(days=1), ServingCertificate(), noted)
        async with running(issuer.run()):
            await until(lambda: [f.resource for f in noted.lasting()], ["secrets"])
            proxy.mend()
            await until(noted.lasting, [])


async def test_an_agent_whose_report_is_refused_is_unready(cluster, proxy, node):
    async def is_unready():
        status, text = await agent.get("/readyz")
        return status == 503 and FULL in text

    node.build(HOST)
    await cluster.client.create(NODES, manifests.node(HOST))
    agent = await cluster.agent(node, kubeconfig=proxy.kubeconfig()).ready()
    proxy.refuse = lambda r: (
        web.json_response({"message": FULL}, status=500) if is_write(r) else None
    )
    node.driver(HOST.cards[0].address, ecc=1)
    await until(is_unready)
    proxy.mend()
    node.driver(HOST.cards[0].address, xid=79)  # A change cuts the backoff short.
    await agent.ready()
