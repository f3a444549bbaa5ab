"""The webhook process, called by the real API server."""

import asyncio
import base64
import io
import json
import ssl
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web

from gpu_control_plane.api.names import MODULE, NAMESPACE, WEBHOOK_SECRET
from gpu_control_plane.kube.claims import Claims, Lookup
from gpu_control_plane.kube.core import PODS, ClaimReference
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import Query, Resource
from gpu_control_plane.kube.resources import SECRETS, WEBHOOK_CONFIGURATIONS
from gpu_control_plane.runtime.server import MAX_BODY_BYTES
from gpu_control_plane.sandbox.processes import LOOPBACK
from gpu_control_plane.webhook.certificates import Issued
from tests.support.admission import BOTH, CLAIMS, TEMPLATES, claim_spec, claiming, pod_with, review
from tests.support.cluster import Service, gained, until
from tests.support.commands import error_of
from tests.support.kubernetes import HAS_DRA, needs_dra
from tests.support.proxy import Proxy

ONE_GPU = {"nvidia.com/gpu": "1"}


async def calls(webhook):
    return sum((await webhook.metrics("gpu_admission_requests_total")).values())


async def served(webhook):
    host, port = webhook.address.split(":")
    return (await asyncio.to_thread(ssl.get_server_certificate, (host, int(port)))).encode()


async def stored(cluster, key="tls.crt"):
    secret = await cluster.client.get(SECRETS, WEBHOOK_SECRET, NAMESPACE)
    return base64.b64decode(secret["data"][key])


@pytest.mark.smoke
async def test_ordinary_pods_cause_no_call_and_every_gpu_pod_does(cluster):
    webhook = await cluster.webhook(
        settings={"isolation": {"extraResources": ["example.com/vgpu"]}}
    )
    before = await calls(webhook)

    zeros = ({"nvidia.com/gpu": zero} for zero in ("0", "0.0", "0m", "0e3", 0))
    others = ({}, {"cpu": "1"}, {"amd.com/gpu": "1"}, {"nvidia.com/hostdev": "1"})
    for number, limits in enumerate((*zeros, *others)):
        assert gained(await cluster.run(pod_with(f"ordinary-{number}", limits))) == []
    assert gained(await cluster.run(pod_with("exempt", ONE_GPU), NAMESPACE)) == []
    assert await calls(webhook) == before

    names = (
        "nvidia.com/gpu.shared",
        "nvidia.com/mig-1g.10gb",
        "gpu.deckhouse.io/a",
        "example.com/vgpu",
    )
    sidecar = {
        "name": "s",
        "image": "s",
        "restartPolicy": "Always",
        "resources": {"limits": ONE_GPU},
    }
    pods = [pod_with(f"gpu-{number}", {name: "1000m"}) for number, name in enumerate(names)]
    for manifest in (*pods, pod_with("sidecar", initContainers=[sidecar])):
        assert gained(await cluster.run(manifest)) == BOTH


async def test_a_second_admission_adds_nothing_even_in_a_dry_run(cluster):
    webhook = await cluster.webhook()
    [ours] = (await cluster.client.get(WEBHOOK_CONFIGURATIONS, MODULE))["webhooks"]
    again = {"metadata": {"name": "later"}, "webhooks": [ours | {"name": "later.example.com"}]}
    await cluster.client.create(WEBHOOK_CONFIGURATIONS, again)

    async def admitted_twice():
        before, manifest = await calls(webhook), pod_with("p", ONE_GPU)
        pod = await cluster.client.create(PODS.untyped(), manifest, "default", dry_run=True)
        return await calls(webhook) > before + 1 and pod

    try:
        assert gained(await until(admitted_twice)) == BOTH
    finally:
        await cluster.client.delete(WEBHOOK_CONFIGURATIONS, "later")


@needs_dra
async def test_claims_and_templates_count_only_for_gpu_classes(cluster):
    await cluster.webhook(settings={"isolation": {"deviceClasses": ["gpu.example.com"]}})
    for name, expected in (("gpu.example.com", BOTH), ("gpu.nvidia.com", [])):
        metadata, spec = {"metadata": {"name": name}}, claim_spec(name)
        await cluster.client.create(CLAIMS, metadata | {"spec": spec}, "default")
        await cluster.client.create(TEMPLATES, metadata | {"spec": {"spec": spec}}, "default")
        assert gained(await cluster.run(claiming(f"a.{name}", resourceClaimName=name))) == expected
        templated = claiming(f"b.{name}", resourceClaimTemplateName=name)
        assert gained(await cluster.run(templated)) == expected

    manifest = cluster.file(claiming("early", resourceClaimName="later"))
    assert "Cannot find its claim later" in cluster.kubectl("create", "-f", manifest)


@needs_dra
@pytest.mark.long
async def test_claims_are_read_in_whichever_version_the_cluster_serves(bare_cluster):
    client, plane = bare_cluster.client, bare_cluster.plane
    card = [ClaimReference("card", is_template=False)]

    async def restart(flag):
        plane.processes.stop("kube-apiserver")
        await plane.start_api_server(flag)

    await restart("--emulated-version=1.33")  # It has no resource.k8s.io at all.
    assert await Claims(client, ["c"]).look_up("default", card) == Lookup(absent=("card",))

    # This API server cannot start without v1, so the proxy hides all versions but one.
    await restart("--runtime-config=api/beta=true")
    await client.create(CLAIMS, {"metadata": {"name": "card"}, "spec": claim_spec("c")}, "default")
    group = json.loads(await client.get_text("/apis/resource.k8s.io"))
    assert {"v1beta1", "v1beta2", "v1"} <= {version["version"] for version in group["versions"]}

    async with Proxy(find_connection(plane.kubeconfig)) as proxy, proxy.client() as proxied:
        claims = Claims(proxied, ["c"])
        for version in reversed(group["versions"]):

            def hide_the_others(request, only=version):
                if request.path == "/apis/resource.k8s.io":
                    return web.json_response(group | {"versions": [only], "preferredVersion": only})
                is_served = f"/{only['version']}/" in f"{request.path}/"
                return None if is_served else web.Response(status=404)

            proxy.refuse = hide_the_others
            assert await claims.look_up("default", card) == Lookup(matches=True)


async def test_the_runtime_class_is_set_with_its_overhead(cluster):
    classes = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
    overhead = {"podFixed": {"memory": "1Mi"}}
    manifest = {"metadata": {"name": "nvidia"}, "handler": "nvidia", "overhead": overhead}
    await cluster.client.create(classes, manifest)
    await cluster.webhook(settings={"runtimeClassName": "nvidia"})
    spec = (await cluster.run(pod_with("p", ONE_GPU)))["spec"]
    assert (spec["runtimeClassName"], spec["overhead"]) == ("nvidia", {"memory": "1Mi"})


async def test_replicas_share_a_certificate_and_renew_it_with_no_failed_call(cluster):
    flags = ("--cert-lifetime", "30s")
    first = await cluster.webhook(*flags)
    second = await cluster.start("webhook", *flags).ready()
    fail_closed = [{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]
    await cluster.client.patch(WEBHOOK_CONFIGURATIONS, MODULE, fail_closed)

    async def both_serve_another_than(old):
        assert await cluster.admits_with_toleration()
        # The API server keeps its connection, so each replica also gets a fresh handshake.
        hook = (await cluster.client.get(WEBHOOK_CONFIGURATIONS, MODULE))["webhooks"][0]
        bundle = base64.b64decode(hook["clientConfig"]["caBundle"]).decode()
        for replica in (first, second):
            tls = ssl.create_default_context(cadata=bundle)
            async with aiohttp.ClientSession() as session:
                try:
                    assert (await session.get(f"{replica.url}/readyz", ssl=tls)).status == 200
                except aiohttp.ClientError as error:
                    pytest.fail(f"a call failed: {error}")
        return old != await stored(cluster) == await served(first) == await served(second)

    original = await stored(cluster)
    await until(lambda: both_serve_another_than(original))

    renewed = await stored(cluster)
    await cluster.client.delete(SECRETS, WEBHOOK_SECRET, NAMESPACE)
    await until(lambda: both_serve_another_than(renewed))


async def test_it_waits_for_its_configuration_and_refills_the_bundle(cluster):
    webhook = cluster.start("webhook")

    async def says_why():
        return "there is no MutatingWebhookConfiguration" in (await webhook.get("/readyz"))[1]

    await until(says_why)
    manifest = cluster.webhook_configuration(webhook)
    for verb in ("create", "replace"):
        cluster.kubectl(verb, "-f", cluster.file(manifest))

        async def bundle():
            hook = (await cluster.client.get(WEBHOOK_CONFIGURATIONS, MODULE))["webhooks"][0]
            return await stored(cluster, "ca.crt") in base64.b64decode(
                hook["clientConfig"].get("caBundle", "")
            )

        await until(bundle)
        await until(cluster.admits_with_toleration)


async def test_an_outage_of_the_api_server_leaves_it_serving_and_ready(cluster, proxy):
    webhook = await cluster.webhook(kubeconfig=proxy.kubeconfig())
    proxy.refuse = lambda request: web.Response(status=503)
    await until(lambda: "503" in webhook.log())
    assert await webhook.get("/readyz") == (200, "ok\n")
    assert gained(await cluster.run(pod_with("p", ONE_GPU))) == BOTH
    if HAS_DRA:
        manifest = cluster.file(claiming("q", resourceClaimName="card"))
        assert "Cannot read its claims" in cluster.kubectl("create", "-f", manifest)
        assert len(await cluster.client.list(PODS, Query("default"))) == 2


@pytest.fixture
async def standalone(tmp_path):
    """A webhook with a certificate from elsewhere, and no cluster."""
    issued = Issued.new([LOOPBACK], timedelta(days=1))
    (tmp_path / "tls.crt").write_bytes(issued.certificate)
    (tmp_path / "tls.key").write_bytes(issued.key)
    service = Service(["webhook", "--cert-dir", tmp_path], tmp_path)
    try:
        yield await service.ready()
        await service.stop()
        assert "Traceback" not in service.log()
    finally:
        service.process.kill()
        service.process.wait()


async def test_a_folders_certificate_is_reloaded_once_it_is_whole(standalone, tmp_path):
    old, new = await served(standalone), Issued.new([LOOPBACK], timedelta(days=1))
    (tmp_path / "tls.crt").write_bytes(new.certificate)
    await until(lambda: "keeping the old certificate" in standalone.log())
    assert await served(standalone) == old
    (tmp_path / "tls.key").write_bytes(new.key)
    await until(lambda: served(standalone), new.certificate)


async def test_bad_bodies_get_400_and_413(standalone):
    good = json.dumps(review(pod_with("p", ONE_GPU))).encode()
    bodies = {b"{}": 400, good.ljust(MAX_BODY_BYTES + 1): 413, good.ljust(MAX_BODY_BYTES): 200}
    async with aiohttp.ClientSession() as session:
        for body, status in bodies.items():
            url = f"{standalone.url}/mutate-pods"
            async with session.post(url, data=io.BytesIO(body), ssl=False) as response:
                assert response.status == status


def test_an_unusable_folder_is_one_line(cluster, tmp_path):
    flags = ("--kubeconfig", cluster.plane.kubeconfig, "--cert-dir", tmp_path)
    assert f"cannot read {tmp_path}/tls.crt" in error_of("webhook", *flags)
    for name in ("tls.crt", "tls.key"):
        (tmp_path / name).write_text("junk")
    assert "not a PEM certificate and its key" in error_of("webhook", *flags)
