"""The chart's mutating policy, on an API server that serves such policies."""

import contextlib
import json
import ssl
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gpu_control_plane.api.names import MODULE, NAMESPACE, POOL_LABEL
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.diagnosis.findings import Result
from gpu_control_plane.kube.core import PODS
from gpu_control_plane.kube.discovery import served
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import Resource, as_json
from gpu_control_plane.kube.resources import (
    RUNTIME_CLASSES,
    SERVICE_ACCOUNTS,
    WEBHOOK_CONFIGURATIONS,
)
from gpu_control_plane.kube.writes import add
from gpu_control_plane.operations.doctor import doctor
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.chart import mutating_policy_flags
from gpu_control_plane.sandbox.cluster import control_plane, stand_in_for_nfd
from gpu_control_plane.sandbox.processes import LOOPBACK
from gpu_control_plane.webhook.certificates import Issued
from tests.support.admission import BOTH, claiming, pod_with, toleration
from tests.support.cluster import Cluster, entered, gained, until
from tests.support.resource_names import FOR_CONTAINERS, FOR_NO_GPU, FOR_VIRTUAL_MACHINES

pytestmark = pytest.mark.long

POLICIES = Resource(
    "admissionregistration.k8s.io/v1",
    "MutatingAdmissionPolicy",
    "mutatingadmissionpolicies",
    versions=("v1", "v1beta1", "v1alpha1"),
)
POLICY = f"{MODULE}-gpu-pods"
WEBHOOK_ONLY = {"gpu.deckhouse.io/webhook-only": "true"}
GPU, POOL = {"nvidia.com/gpu": "1"}, {"gpu.deckhouse.io/training": "1"}
RUNTIME_CLASS = {"metadata": {"name": "gpus"}, "handler": "h", "overhead": {"podFixed": {"cpu": 1}}}

SETTINGS = {
    "defaults": {},
    "changed": {
        "runtimeClassName": "gpus",
        "scheduling": {"defaultStrategy": "BinPack"},
        "isolation": {
            "taint": {"key": "example.com/cards", "value": ""},
            "extraResources": ["example.com/card", "nvidia.com/a100", "gpu.deckhouse.io/extra"],
            "deviceClasses": ["gpu.example.com"],
        },
    },
    "no isolation": {
        "scheduling": {"topologyKey": "kubernetes.io/hostname"},
        "isolation": {"enabled": False},
    },
}


def pod(limits=None, metadata=None, **spec):
    manifest = pod_with("p", limits, **spec)
    return manifest | {"metadata": manifest["metadata"] | (metadata or {})}


def container(name, **fields):
    return {"name": name, "image": "i", **fields}


def tolerating(*tolerations, limits=GPU):
    return pod(limits, tolerations=list(tolerations))


def by_class(name):
    requests = {f"deviceclass.resource.kubernetes.io/{name}": "1"}
    return pod(containers=[container("c", resources={"requests": requests, "limits": requests})])


NAMES = (*FOR_CONTAINERS, *FOR_VIRTUAL_MACHINES, *FOR_NO_GPU)
ZONES = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
TERM = {"matchExpressions": [{"key": "a", "operator": "Exists"}]}
ON_NODES = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}
TABLE = {
    **{name: pod({name: "1"}) for name in (*NAMES, "example.com/card", "gpu.deckhouse.io/extra")},
    **{f"zero as {zero}": pod({"nvidia.com/gpu": zero}) for zero in ("0", "0m", "0e3")},
    **{name: by_class(name) for name in ("gpu.nvidia.com", "gpu.example.com", "gpu.deckhouse.io")},
    "no resources": pod(containers=[container("c")]),
    "a second container": pod(
        containers=[container("a"), container("b", resources={"limits": GPU})]
    ),
    "an init container": pod(initContainers=[container("i", resources={"limits": POOL})]),
    "a sidecar": pod(
        initContainers=[container("s", restartPolicy="Always", resources={"limits": GPU})]
    ),
    "many containers": pod(
        containers=[container(f"c{n}", resources={"limits": GPU | POOL}) for n in range(50)]
    ),
    "a variable twice": pod(
        containers=[container("c", env=[{"name": "A"}] * 2, resources={"limits": GPU})]
    ),
    "a machine and a container": pod({"nvidia.com/t4": "1"} | GPU),
    "its own RuntimeClass": pod(GPU, runtimeClassName="gpus"),
    "a mirror pod": pod(GPU, {"annotations": {"kubernetes.io/config.mirror": "1"}}, nodeName="n"),
    "in kube-system": pod(GPU, {"namespace": "kube-system"}),
    "in our namespace": pod(GPU, {"namespace": NAMESPACE}),
    "tolerates all": tolerating({"operator": "Exists"}),
    "tolerates all, in a pool": tolerating({"operator": "Exists"}, limits=POOL),
    "tolerates all, a machine": tolerating({"operator": "Exists"}, limits={"nvidia.com/t4": "1"}),
    "tolerates both": tolerating(*BOTH),
    "tolerates NoSchedule": tolerating(toleration("NoSchedule")),
    "tolerates PreferNoSchedule": tolerating(toleration("PreferNoSchedule")),
    "tolerates NoExecute": tolerating(toleration("NoExecute") | {"tolerationSeconds": 2**60 + 1}),
    "tolerates any NoSchedule": tolerating({"operator": "Exists", "effect": "NoSchedule"}),
    "tolerates the key": tolerating({"key": "nvidia.com/gpu", "operator": "Exists"}),
    "tolerates the value": tolerating({"key": "nvidia.com/gpu", "value": "present"}),
    "tolerates it with Equal": tolerating(
        {"key": "nvidia.com/gpu", "operator": "Equal", "value": "present", "effect": "NoSchedule"}
    ),
    "tolerates another value": tolerating({"key": "nvidia.com/gpu", "value": "true"}),
    "tolerates no value": tolerating({"key": "nvidia.com/gpu"}, {"key": "example.com/cards"}),
    "tolerates another key": tolerating({"key": "other", "operator": "Exists"}),
    "an unknown pool": pod({"gpu.deckhouse.io/No_such.pool": "1"}),
    "none of a pool": pod({"gpu.deckhouse.io/a": "0"} | GPU),
    "two pools": pod(
        POOL | {"gpu.deckhouse.io/z": "1"},
        initContainers=[container("i", resources={"limits": {"gpu.deckhouse.io/other": "1"}})],
    ),
    "a pool and labels": pod(POOL, {"labels": {"a": "b"}}),
    "a pool and its label": pod(POOL, {"labels": {POOL_LABEL: "training"}}),
    "a pool and another's label": pod(POOL, {"labels": {POOL_LABEL: "other"}}),
    "a pool's label alone": pod({"cpu": "1"}, {"labels": {POOL_LABEL: "other"}}),
    "a pool and a node": pod(POOL, nodeName="n"),
    "a pool and a spread": pod(POOL, topologySpreadConstraints=[ZONES]),
    "a pool and an affinity": pod(POOL, affinity={"nodeAffinity": ON_NODES}),
    "a pool and an empty affinity": pod(POOL, affinity={"nodeAffinity": {}}),
}
# Only the webhook knows that these pools do not exist.
NEED_THE_WEBHOOK = {"gpu.deckhouse.io/extra", "an unknown pool", "two pools"}


@contextlib.asynccontextmanager
async def _serving_policies(binaries, shared):
    async with shared.client() as client:
        flags = mutating_policy_flags(await client.get_text("/version"))
    if flags is None:
        pytest.skip("MutatingAdmissionPolicy needs Kubernetes 1.32")
    # No controller manager runs here, so no namespace gets its default account.
    flags = (*flags, "--disable-admission-plugins=ServiceAccount")
    async with control_plane(binaries, *flags) as plane:
        async with plane.client() as client:
            await stand_in_for_nfd(plane, client)
            await client.create(RUNTIME_CLASSES, RUNTIME_CLASS)
        yield plane


@pytest.fixture(scope="module")
def policy_plane(frugal_binaries, plane):
    with entered(_serving_policies(frugal_binaries, plane)) as started:
        yield started


@pytest.fixture
async def mutating(policy_plane, tmp_path):
    """The release stays from test to test, so each install is an upgrade."""
    async with policy_plane.client() as client:
        cluster = Cluster(policy_plane, client, tmp_path)
        if not await client.find(SERVICE_ACCOUNTS, f"{MODULE}-webhook", NAMESPACE):
            cluster.helm.install(webhookURL="https://127.0.0.1:1")
        try:
            yield cluster
        finally:
            cluster.kill_services()
            await client.delete(POOLS, "")


async def admit(cluster, pods, labels=None):
    """By name, what we could have changed of each pod, and our warnings."""
    connection = find_connection(cluster.plane.kubeconfig)
    tls = connection.tls_context(b"\n".join(connection.credentials.pair))
    results = {}
    async with aiohttp.ClientSession(connection.server, raise_for_status=True) as session:
        for name, given in pods.items():
            metadata = given["metadata"]
            if labels:
                metadata = metadata | {"labels": metadata.get("labels", {}) | labels}
            path = PODS.path(metadata.get("namespace", "default")) + "?dryRun=All"
            async with session.post(path, json=given | {"metadata": metadata}, ssl=tls) as answer:
                made = await answer.json()
            own = made["metadata"].get("labels", {}).items() - (labels or {}).items()
            results[name] = {
                "labels": dict(own),
                "tolerations": gained(made),
                **{f: made["spec"].get(f) for f in ("affinity", "runtimeClassName", "overhead")},
                "warnings": [w for w in answer.headers.getall("Warning", ()) if MODULE in w],
            }
    return results


async def admit_one(cluster, manifest, labels=None):
    return (await admit(cluster, {"": manifest}, labels))[""]


async def calls(webhook):
    return sum((await webhook.metrics("gpu_admission_requests_total")).values())


async def is_called_for(cluster, webhook, pods):
    before = await calls(webhook)
    await admit(cluster, pods)
    return await calls(webhook) > before


async def doctors_finding(cluster):
    findings = await doctor(ClusterReader(cluster.client, NAMESPACE))
    return next(finding for finding in findings if finding.check == "webhook")


async def until_it_knows_the_pool(cluster):
    async def names_it():
        result = await admit_one(cluster, TABLE["an unknown pool"])
        return "The pools are: training" in str(result["warnings"])

    await cluster.client.create(POOLS, manifests.pool("training"))
    await until(names_it)


async def installed(cluster, settings=None):
    """The chart, the pool `training`, and a webhook that a pod of that pool does not reach."""
    webhook = cluster.start("webhook", settings=settings)
    cluster.helm.install(settings, webhookURL=webhook.url)
    await webhook.ready()
    await until_it_knows_the_pool(cluster)
    await until(lambda: is_called_for(cluster, webhook, {"": pod(POOL)}), expected=False)
    return webhook


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
async def test_the_policy_and_the_webhook_give_the_same_result(cluster, mutating, settings):
    # The shared cluster serves no mutating policy, and calls the webhook for every GPU pod.
    await cluster.client.create(RUNTIME_CLASSES, RUNTIME_CLASS)
    try:
        alone = cluster.start("webhook", settings=settings)
        configuration = cluster.webhook_configuration(alone, settings)
        await cluster.client.create(WEBHOOK_CONFIGURATIONS, configuration)
        webhook = await installed(mutating, settings)
        await until_it_knows_the_pool(cluster)
        expected = await admit(cluster, TABLE)
    finally:
        await cluster.client.delete(RUNTIME_CLASSES, "gpus")
    assert expected["gpu.deckhouse.io/training"]["affinity"]
    isolates = settings != SETTINGS["no isolation"]
    assert bool(expected["nvidia.com/gpu"]["tolerations"]) == isolates

    # Both together. An upgraded policy takes the old one's place within a second.
    await until(lambda: admit(mutating, TABLE), expected)
    simple = {name: TABLE[name] for name in TABLE.keys() - NEED_THE_WEBHOOK}
    assert not await is_called_for(mutating, webhook, simple)

    # The policy is served, but does nothing.
    assert await admit(mutating, TABLE, WEBHOOK_ONLY) == expected
    assert (await doctors_finding(mutating)).result == Result.OK

    # The policy alone.
    mutating.kill_services()
    expected = {name: result | {"warnings": []} for name, result in expected.items()}
    assert await admit(mutating, TABLE) == expected
    if isolates:
        finding = await doctors_finding(mutating)
        assert finding.reason == "Unreachable"
        assert "The mutating policy still serves GPU pods" in finding.message


async def test_the_webhook_is_called_only_for_what_the_policy_cannot_do(mutating):
    client, webhook = mutating.client, await installed(mutating)
    plain, claim = {"": pod(GPU)}, claiming("p", resourceClaimName="card")
    await until(lambda: is_called_for(mutating, webhook, plain), expected=False)
    assert "Cannot find its claim card" in str((await admit_one(mutating, claim))["warnings"])

    # While a pool has NVIDIA's name, a plain GPU pod is that pool's.
    async def label():
        return (await admit_one(mutating, pod(GPU)))["labels"].get(POOL_LABEL)

    await client.create(POOLS, manifests.pool("all", resourceName="nvidia.com/gpu"))
    await until(label, "all")
    assert await admit_one(mutating, pod(GPU)) == await admit_one(mutating, pod(GPU), WEBHOOK_ONLY)
    assert not await is_called_for(mutating, webhook, {"pool": pod(POOL), "other": pod()})
    await client.delete(POOLS, "all")
    await until(lambda: is_called_for(mutating, webhook, plain), expected=False)

    # An error of the policy refuses no pod, and the webhook steps in.
    policies = await served(client, POLICIES)
    mutations = (await client.get(policies, POLICY))["spec"]["mutations"]
    expression = "[JSONPatch{op: 'add', path: object.spec.absent}]"
    failing = [mutations[0] | {"jsonPatch": {"expression": expression}}]
    for these, is_called in ((failing, True), (mutations, False)):
        await client.patch(policies, POLICY, {"spec": {"mutations": these}})
        await until(lambda: is_called_for(mutating, webhook, plain), is_called)
        assert (await admit_one(mutating, pod(GPU)))["tolerations"] == BOTH
    await client.delete(policies, POLICY)  # Helm would not take back the field that we patched.


async def test_other_webhooks_may_add_a_gpu_or_replace_the_tolerations(mutating, tmp_path):
    patches = {
        # Webhooks run in the order of their configurations' names, and ours is between these.
        "adds": add("/spec/containers/-", container("added", resources={"limits": GPU})),
        "replaces": add("/spec/tolerations", [{"key": "other", "operator": "Exists"}]),
    }

    async def patch(request):
        review, operation = await request.json(), patches[request.match_info["name"]]
        response = {"uid": review["request"]["uid"], "allowed": True, "patchType": "JSONPatch"}
        return web.json_response(
            review | {"response": as_json(response | {"patch": json.dumps([operation]).encode()})}
        )

    issued, tls = Issued.new([LOOPBACK], timedelta(days=1)), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "pair").write_bytes(issued.certificate + issued.key)
    tls.load_cert_chain(tmp_path / "pair")
    app = web.Application()
    app.router.add_post("/{name}", patch)
    server = TestServer(app, host=LOOPBACK)
    await server.start_server(ssl=tls)
    try:
        for name in patches:
            hook = {
                "name": f"{name}.example.com",
                "clientConfig": {"url": str(server.make_url(name)), "caBundle": issued.authority},
                "rules": [
                    {
                        "apiGroups": [""],
                        "apiVersions": ["v1"],
                        "resources": ["pods"],
                        "operations": ["CREATE"],
                    }
                ],
                "objectSelector": {"matchLabels": {name: "true"}},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
            }
            configuration = {"metadata": {"name": name}, "webhooks": [hook]}
            await mutating.client.create(WEBHOOK_CONFIGURATIONS, configuration)
        await installed(mutating)

        async def tolerations(limits, name):
            return (await admit_one(mutating, pod(limits), {name: "true"}))["tolerations"]

        await until(lambda: tolerations({}, "adds"), BOTH)
        mutating.kill_services()
        await until(lambda: tolerations(GPU, "replaces"), [*patches["replaces"]["value"], *BOTH])
    finally:
        await server.close()
