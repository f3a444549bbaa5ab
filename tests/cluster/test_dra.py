"""NVIDIA's DRA driver with the real scheduler, with and without the gate for device taints."""

import contextlib
import json
from unittest.mock import Mock

import pytest
from aiohttp import web

from gpu_control_plane.api.names import DRA_LABEL, NAMESPACE
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.dra import classes
from gpu_control_plane.dra.blocked import BlockedCard, Urgency
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.dra import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    TAINT_RULES,
)
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import names_of
from gpu_control_plane.kube.quotas import QUOTAS
from gpu_control_plane.operations import decide, explain
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import stand_in_for_nfd
from gpu_control_plane.sandbox.machines import H100, machine, simulated_uuid, under_dra
from tests.support.admission import BOTH, pod_with
from tests.support.answers import ask, until_says
from tests.support.chart import one
from tests.support.cluster import until
from tests.support.commands import gpuctl
from tests.support.dra import (
    NVIDIAS,
    OUR_MIG,
    OURS,
    claim,
    claimant,
    dra_host,
    nvidias_class,
    renamed,
    request,
    slice_of,
    template,
)
from tests.support.kubernetes import needs_dra
from tests.support.proxy import Proxy
from tests.support.scene import ALONE, keep_the_lease
from tests.support.world import decoded, with_card

pytestmark = needs_dra

HOST = dra_host()
RULES = TAINT_RULES.at("v1alpha3")
GATES = "--feature-gates=DRADeviceTaints=true,DRAExtendedResource=true"
ALL_VERSIONS = "--runtime-config=api/beta=true,resource.k8s.io/v1alpha3=true"


async def until_holders(cluster, slot, *pods):
    def holds(device):
        return [holder.pod for holder in device.status.holders] == list(pods)

    await cluster.until_device(f"n-gpu-{slot}", holds)


async def until_blocked(cluster, slot, reason):
    def holds(device):
        condition = find(device.status.conditions, "ClaimsBlocked")
        return (condition and condition.reason) == reason

    await cluster.until_device(f"n-gpu-{slot}", holds)


async def a_cordoned_card_is_skipped(cluster, device_class, reason):
    """Leaves `first` on the second card and `second` on the first. Returns the cordon's warning."""
    await cluster.client.create(CLAIM_TEMPLATES, template("t", request(device_class)), "default")
    await cluster.until_condition("n", "DRAReady", "Published")
    warning = (await ask(cluster, "cordon n-gpu-0")).err
    await until_blocked(cluster, 0, reason)
    # The scheduler has watches of its own. Two cards are too many for it once it has heard.
    await cluster.client.create(
        RESOURCE_CLAIMS, claim("two", request(device_class, count=2)), "default"
    )
    await until(lambda: is_refused(cluster, claimant("probe", claim="two")))

    await cluster.run(claimant("first", template="t"))
    await until_holders(cluster, 1, "first")
    await cluster.run(claimant("second", template="t"))
    assert "cannot allocate all claims" in await cluster.until_unschedulable("second")
    await until_says(cluster, "explain pod second", "Out of service: n-gpu-0 (Cordoned)")

    await ask(cluster, "uncordon n-gpu-0")
    await until_blocked(cluster, 0, None)
    await until_holders(cluster, 0, "second")
    return " ".join(warning.split())


async def is_refused(cluster, manifest):
    async def outcome():
        pod = await cluster.pod("probe")
        return pod["spec"].get("nodeName") or pod["status"].get("conditions")

    async def is_free():
        return not (await cluster.client.get(RESOURCE_CLAIMS, "two", "default")).results

    await cluster.run(manifest)
    is_placed = await until(outcome) == "n"
    await cluster.client.delete(PODS, "probe", "default", at_once=True)
    await until(is_free)
    return not is_placed


async def republish(cluster, entry=None):
    await cluster.client.delete(RESOURCE_SLICES, "")
    if entry:
        await cluster.client.create(RESOURCE_SLICES, entry)


@pytest.mark.long
async def test_without_the_gate_our_classes_keep_claims_away_and_say_what_they_cannot(cluster):
    controller = await cluster.with_inventory(HOST)
    async with cluster.kubelets():
        warning = await a_cordoned_card_is_skipped(cluster, OURS, "OnlyOurClasses")
        assert "such as NVIDIA's gpu.nvidia.com, can still get it" in warning

        await cluster.client.create(RESOURCE_CLAIMS, claim("c", request(OUR_MIG)), "default")
        for name in "ab":
            await cluster.run(claimant(name, claim="c"))
        await until_holders(cluster, 2, "a", "b")

        await cluster.fleet.change(with_card(HOST, 1, fault="Xid79"))
        await until(lambda: cluster.events("first", "GPUFault"))
        await until_blocked(cluster, 1, "OnlyOurClasses")
        await until_says(cluster, "history n-gpu-1", "default/first")
        await until_says(cluster, "pods", "Xid79")
        assert sorted((await ask(cluster, "pods")).rows()) == ["a", "b", "first", "second"]
        annotations = ("get", "pod", "first", "--output=jsonpath={.metadata.annotations}")
        await until(lambda: "n-gpu-1" in cluster.kubectl(*annotations))
        assert list((await controller.metrics("gpu_usage_cards")).values())
        viewer = await cluster.as_user("gpu-control-plane-viewer")
        assert (await ask(cluster, "explain device n-gpu-0", viewer)).status == 0
        assert "OnlyOurClasses" in (await ask(cluster, "doctor -o json")).out

        # Kubelet restarts, and so does the controller before the slices are back.
        await republish(cluster)
        await cluster.until_condition("n", "DRAReady", "SlicesMissing")
        await controller.stop()
        controller = await cluster.controller()
        await cluster.writes_once_quiet(controller, 2)
        await until_holders(cluster, 0, "second")
        await republish(cluster, renamed(slice_of(HOST), {"gpu-0": "gpu-1", "gpu-1": "gpu-0"}))
        await until_holders(cluster, 0, "first")


async def test_explain_lists_the_slices_once_and_a_cordon_reads_the_lease_once(cluster):
    paths = []
    await cluster.with_inventory(HOST)
    await cluster.until_condition("n", "DRAReady", "Published")
    await cluster.run(claimant("waiting", claim="absent"))
    async with Proxy(find_connection(cluster.plane.kubeconfig)) as proxy, proxy.client() as client:
        proxy.refuse = lambda request: paths.append(request.path)
        await explain.pod(ClusterReader(client, NAMESPACE), "waiting", "default")
        assert sum(path.endswith("/resourceslices") for path in paths) == 1
        paths.clear()
        await decide.cordon(client, decide.Selection(["n-gpu-0"], None), Mock(), True, None)
        assert sum("/leases/" in path for path in paths) == 1


async def test_explain_follows_a_claim_to_its_class_and_its_quota(cluster):
    await cluster.with_inventory(HOST)
    key = f"{OURS}.deviceclass.resource.k8s.io/devices"
    quota = {"metadata": {"name": "q"}, "spec": {"hard": {key: "1"}}}
    await cluster.client.create(QUOTAS, quota, "default")
    try:
        await until(lambda: cluster.kubectl("get", "quota", "-o=jsonpath={..used}").count(key))
        for name, asked, reason in (
            ("typo", request("gpu.deckhouse.com"), "UnknownDeviceClass"),
            ("greedy", request(count=2), "QuotaExceeded"),
            ("picky", request(OUR_MIG, "device.driver == 'x'"), "NoMatchingDevice"),
        ):
            await cluster.client.create(CLAIM_TEMPLATES, template(name, asked), "default")
            await cluster.run(claimant(name, template=name))
            await until_says(cluster, f"explain pod {name} -o json", reason)
            assert "nodeName" not in (await cluster.pod(name))["spec"]
    finally:
        await cluster.client.delete(QUOTAS, "q", "default")


async def test_the_scheduler_takes_classes_that_leave_out_as_many_cards_as_fit(cluster):
    await cluster.fleet.add(HOST)
    names = [f"m-gpu-{n}" for n in range(2000)]
    cards = [BlockedCard(Urgency.WITHDRAWN, n, simulated_uuid("GPU", n), ()) for n in names]
    cards.insert(1500, BlockedCard(Urgency.WITHDRAWN, "m-gpu-5", HOST.cards[0].uuid, ()))
    for write in classes.plan_classes(cards, (), DEVICE_CLASSES):
        await cluster.client.create(DEVICE_CLASSES, write.obj)
    assert len(classes.left_out(await cluster.client.list(DEVICE_CLASSES))) > 1600
    await cluster.client.create(RESOURCE_CLAIMS, claim("c"), "default")
    await cluster.run(claimant("p", claim="c"))
    await cluster.until_placed("p")
    [result] = (await cluster.client.get(RESOURCE_CLAIMS, "c", "default")).results
    assert result.device == "gpu-1"


async def test_promise_7_a_node_has_one_allocator_or_doctor_names_it(cluster):
    host = machine("n", H100)
    await cluster.client.create(POOLS, manifests.pool("a"))
    await cluster.with_inventory(host, settings={"deviceApproval": {"mode": "Automatic"}})
    plugin = decoded(DAEMON_SETS, one(cluster.helm.render(), "DaemonSet", "device-plugin"))

    async def runs_our_plugin():
        return plugin.selects("n", (await cluster.client.get(NODES, "n")).metadata.labels)

    assert await runs_our_plugin()
    await republish(cluster, slice_of(host))
    await until_says(cluster, "doctor", "n: NVIDIA's DRA driver publishes the cards, and a device")
    await until(runs_our_plugin, False)

    await cluster.fleet.change(under_dra(host))
    cluster.kubectl("label", "node", "n", "gpu.deckhouse.io/allocator=pools")
    await cluster.until_condition("n", "DRAReady", "Published")
    await cluster.until_pool("a", "ServedByDRA")
    assert (await cluster.devices("n"))[0].status.pools == ()


@contextlib.asynccontextmanager
async def serving_only(cluster, *versions):
    """This API server cannot start without v1, so a proxy hides it."""
    group = json.loads(await cluster.client.get_text("/apis/resource.k8s.io"))
    shown = [entry for entry in group["versions"] if entry["version"] in versions]

    def hide_the_others(request):
        if request.path == "/apis/resource.k8s.io":
            return web.json_response(group | {"versions": shown})
        is_hidden = not any(f"/{version}" in request.path for version in versions)
        return web.Response(status=404) if is_hidden and "resource.k8s.io" in request.path else None

    async with Proxy(find_connection(cluster.plane.kubeconfig)) as proxy:
        proxy.refuse = hide_the_others
        yield proxy


@pytest.mark.long
async def test_with_the_gate_a_rule_keeps_every_class_away_in_whichever_version(bare_cluster, helm):
    cluster, client, plane = bare_cluster, bare_cluster.client, bare_cluster.plane

    async def restart(*flags):
        plane.processes.stop("kube-apiserver")
        await plane.start_api_server(*flags)

    async def tainted():
        return [rule.spec.device_selector.device for rule in await client.list(RULES)]

    await restart("--emulated-version=1.33")  # It has no resource.k8s.io at all.
    await stand_in_for_nfd(plane, client)
    cluster.helm.install()
    await cluster.fleet.add(machine("n", H100, H100))
    await keep_the_lease(cluster)
    controller = await cluster.controller(ALONE)
    await cluster.until_condition("n", "InventoryComplete", "SourcesAgree")
    assert "resource.k8s.io" not in controller.log()

    await restart(GATES, ALL_VERSIONS)
    plane.start_controllers(GATES)
    await cluster.fleet.change(HOST)
    await client.create(DEVICE_CLASSES, nvidias_class(extendedResourceName="nvidia.com/gpu"))
    await republish(cluster, slice_of(HOST))
    await until(lambda: cluster.kubectl("get", "serviceaccounts").count("default"))
    # The controller discovers each kind by itself, so slices say nothing of classes and rules.
    await until(lambda: client.find(DEVICE_CLASSES, OURS))
    for cordoned, reason in ((True, "DeviceTaintRule"), (None, None)):
        await cluster.decide("n-gpu-0", cordoned=cordoned)
        await until_blocked(cluster, 0, reason)
    async with cluster.kubelets():
        assert await a_cordoned_card_is_skipped(cluster, NVIDIAS, "DeviceTaintRule") == ""
        await until(tainted, [])

        await cluster.decide("n-gpu-1", cordoned=True)
        await until(tainted, ["gpu-1"])
        await client.delete(PODS, "second", "default", at_once=True)
        await cluster.run(pod_with("extended", {"nvidia.com/gpu": "1"}, tolerations=BOTH))
        await until_holders(cluster, 0, "extended")
        await until_holders(cluster, 1, "first")  # A cordon ends no pod.

    await controller.stop()
    async with serving_only(cluster, "v1beta1", "v1alpha3") as proxy:
        await client.delete(DEVICE_CLASSES, OURS)
        await republish(cluster, renamed(slice_of(HOST), {"gpu-0": "gpu-1", "gpu-1": "gpu-0"}))
        controller = await cluster.controller(ALONE, kubeconfig=proxy.kubeconfig())
        await until(tainted, ["gpu-0"])
        await until_holders(cluster, 1, "extended")
        await until(lambda: client.find(DEVICE_CLASSES, OURS))
        await controller.stop()

    theirs = {
        "metadata": {"name": "theirs"},
        "spec": {"taint": {"key": "a", "effect": "NoExecute"}},
    }
    await client.create(RULES, theirs)
    async with await cluster.accounts.client("controller") as ours:
        for refused in (
            lambda: ours.create(RULES, theirs | {"metadata": {"name": "gpu-control-plane-n.x"}}),
            lambda: ours.delete(RULES, "theirs"),
            lambda: ours.patch(DEVICE_CLASSES, NVIDIAS, {"spec": {"selectors": []}}),
        ):
            with pytest.raises(Refused, match="only its own"):
                await refused()

    hooks = [o for o in helm.render() if "helm.sh/hook" in o["metadata"].get("annotations", {})]
    cluster.kubectl(
        "create", "-f", cluster.file({"apiVersion": "v1", "kind": "List", "items": hooks})
    )
    kubeconfig = cluster.file(cluster.kubeconfig_of("cleanup"))
    gpuctl("cleanup", f"--namespace={NAMESPACE}", KUBECONFIG=str(kubeconfig))
    assert names_of(await client.list(DEVICE_CLASSES)) == [NVIDIAS]
    assert names_of(await client.list(RULES)) == ["theirs"]
    assert DRA_LABEL not in (await client.get(NODES, "n")).metadata.labels
