"""`gpuctl web` without a browser: who gets in, what each user sees, and what an action changes."""

import asyncio
import re
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import aiohttp
import pytest
import yaml
from aiohttp import web

from gpu_control_plane.agent.kubelet.pod_resources import Allocation
from gpu_control_plane.api.device import DEVICES, Holder
from gpu_control_plane.api.history import HISTORIES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from gpu_control_plane.sandbox.resets import MENDED_BY_RESET, new_fault
from tests.support.admission import BOTH, pod_with
from tests.support.answers import ask
from tests.support.cluster import until
from tests.support.proxy import is_write
from tests.support.web import visiting
from tests.support.world import with_card

HOST = machine("n", H100, H100)
CARD = "/devices/n-gpu-0"
HOSTILE = '<script>alert(1)</script>"><img src=x>`<b>`\u202e'


async def test_only_the_users_own_browser_gets_in(cluster):
    await cluster.with_inventory(HOST)
    async with visiting(cluster.plane.kubeconfig) as page, aiohttp.ClientSession() as stranger:
        assert re.fullmatch(r"http://127\.0\.0\.1:[0-9]+/\?token=[-\w]{43}", page.address)
        token = page.address.partition("=")[2]
        form = {"verb": "cordon", "seen": (await page.until_says(CARD, "Cordon")).seen}
        for session, method, path, headers in (
            (stranger, "GET", "/", {}),
            (stranger, "GET", "/static/page.js", {}),
            (stranger, "GET", "/?token=é", {}),
            (stranger, "POST", f"{CARD}?token={token}", {"Origin": page.origin}),
            (page.session, "GET", "/", {"Host": "rebound.example"}),
            (stranger, "GET", f"/?token={token}", {"Host": "127.0.0.1.example:80"}),
            (page.session, "POST", CARD, {}),
            (page.session, "POST", CARD, {"Origin": "null"}),
            (page.session, "POST", CARD, {"Origin": "http://127.0.0.1:1"}),
        ):
            options = {"data": form, "headers": headers, "allow_redirects": False}
            async with session.request(method, page.origin + path, **options) as response:
                assert (response.status, "n-gpu" in await response.text()) == (403, False), path
                assert "default-src 'none'" in response.headers["Content-Security-Policy"]

        for path, onward in (
            ("/?state=Ready&", "/?state=Ready"),
            ("//example.com/?", "/example.com/"),
        ):
            url = f"{page.origin}{path}token={token}"
            async with stranger.get(url, allow_redirects=False) as response:
                assert (response.status, response.headers["Location"]) == (303, onward)
                assert "HttpOnly" in response.headers["Set-Cookie"]

        await page.get(f"{CARD}?verb=cordon&seen={form['seen']}")
        assert not (await cluster.client.get(DEVICES, "n-gpu-0")).spec.cordoned
        assert (await page.post(CARD, **form, text="x" * 5000)).status == 413
        assert (await page.post(CARD, **form | {"verb": "pause"})).status == 400
        odd = {"Origin": page.origin, "Content-Type": "multipart/form-data; charset=bogus"}
        async with page.session.post(
            page.origin + CARD, data=b"verb=\xff", headers=odd
        ) as response:
            assert response.status == 400


async def test_the_pages_say_what_the_commands_say_and_text_stays_text(cluster):
    cut = machine("mig", A100, mig=("1g.10gb", "3g.40gb"))
    await cluster.with_inventory(HOST, cut, machine("t4", T4, T4))
    await cluster.client.create(POOLS, manifests.pool("empty"))
    await cluster.decide("n-gpu-1", cordoned=True, cordonReason=HOSTILE)
    await cluster.fleet.change(with_card(HOST, 0, fault="Xid79"))
    await cluster.fleet.change(machine("t4", T4, T4).without(1))
    await cluster.run(pod_with("big", {"nvidia.com/gpu": "9"}, tolerations=BOTH))
    await cluster.until_unschedulable("big")
    await cluster.until_pool("empty", "NodesNotServingPools")
    await cluster.until_condition("t4", "DevicesMissing", "CardsMissing")

    async def lacks(path, command, key):
        text, found = (await page.get(path)).text, (await ask(cluster, f"{command} -o json")).json
        messages = [re.sub(r"[`\s]", "", entry["message"]) for entry in found[key]]
        assert messages
        return [message for message in messages if message not in re.sub("[` ]", "", text)]

    async with visiting(cluster.plane.kubeconfig) as page:
        for arguments in (
            ("/", "status", "problems"),
            ("/nodes/n", "explain node n", "links"),
            ("/devices/t4-gpu-1", "explain device t4-gpu-1", "links"),
            ("/pods/default/big", "explain pod big", "links"),
        ):
            await until(lambda arguments=arguments: lacks(*arguments), [])
        fleet = await page.until_says("/", "4 cards on 3 nodes")
        assert re.findall('id="node-([^"]*)"', fleet.html) == ["n", "t4", "mig"]
        assert len(re.findall('<a href="/devices/[^"]*" class="cell', fleet.html)) == 5
        await page.until_says("/pods", "LargerThanAnyNode")
        await page.until_says("/pools/empty", "do not serve pools")
        await page.until_says(f"/devices/{HOST.cards[0].uuid}", "Faulted: Xid79")
        assert 'colspan="4">3g.<wbr>40gb' in (await page.get("/devices/mig-gpu-0")).html

        for path in (
            "/devices/n-gpu-1",
            f"/?q={HOSTILE}&model={HOSTILE}",
            f"/pods?namespace={HOSTILE}",
        ):
            answer = await page.until_says(path, "alert(1)")
            assert not re.search("<script>|<img src=x|<b>[`<]|\u202e", answer.html), path

        assert (await page.get("/nodes/t4/")).status == 200
        for path, near in (
            ("/nodes/t5", "/nodes/t4"),
            ("/devices/n-gpu-7", "/devices/n-gpu-1"),
            ("/pools/emtpy", "/pools/empty"),
            ("/pods/default/bug", "/pods/default/big"),
            ("/pool", "/pools"),
            ("/nodes/a,b%2F..", "/"),
        ):
            answer = await page.get(path)
            assert (
                answer.status,
                f'href="{near}"' in answer.html.partition("<main")[2] or near == "/",
            ) == (404, True), path


async def test_an_action_goes_only_to_what_the_user_has_seen(cluster):
    await cluster.with_inventory(HOST)
    async with visiting(cluster.plane.kubeconfig) as page:
        before = await page.until_says(CARD, "gpuctl cordon n-gpu-0")
        await cluster.decide("n-gpu-0", cordoned=True, cordonReason="a colleague's")
        await page.until_says(CARD, "Uncordon")
        for seen in (before.seen, ""):
            answer = await page.post(CARD, verb="cordon", text="mine", seen=seen)
            assert (answer.status, "a colleague's" in answer.text) == (409, True)

        answer = await page.act("/devices/n-gpu-1", verb="cordon", text="it's hot")
        assert """gpuctl cordon n-gpu-1 '--reason=it'"'"'s hot'""" in answer.text
        assert "cannot honour a cordon" in answer.text
        assert (await cluster.client.get(DEVICES, "n-gpu-1")).spec.cordon_reason == "it's hot"

        for form, words in (
            ({"verb": "cordon", "text": "x" * 254}, "more than 253"),
            ({"verb": "partition", "text": "a b"}, "is not PROFILE=COUNT"),
            ({"verb": "partition", "text": "9g.9gb"}, "no profile 9g.9gb"),
            ({"verb": "repair"}, "no fault to repair"),
        ):
            answer = await page.act(CARD, **form)
            assert (answer.status, words in answer.text) == (400, True), form

        assert "Pause it?" in (await page.act("/nodes/n", verb="pause")).text
        assert (
            "gpu.deckhouse.io/paused" not in (await cluster.client.get(NODES, "n")).metadata.labels
        )


async def test_a_question_names_the_pods_to_a_user_who_may_not_read_them_and_counts_only_for_those(
    cluster,
):
    def holding(*pods):
        held = (
            Allocation(HOST.cards[0].uuid, Holder("ml", p, "c", "nvidia.com/gpu")) for p in pods
        )
        return replace(with_card(HOST, 0, repairable=fault), allocations=tuple(held))

    fault = new_fault(MENDED_BY_RESET)
    await cluster.with_inventory(holding("first"))
    async with visiting(await cluster.as_user("gpu-control-plane-admin")) as page:
        await page.until_says(CARD, "ml/first")
        assert "It may evict ml/first" in (await page.act(CARD, verb="repair")).text
    async with visiting(cluster.plane.kubeconfig) as page:
        await page.until_says("/nodes/n", "ml/first")
        asked = await page.act("/nodes/n", verb="pause")
        await cluster.fleet.change(holding("first", "second"))
        await page.until_says("/nodes/n", "ml/second")
        answer = re.search('name="confirmed" value="([^"]*)"', asked.html)[1]
        again = await page.act("/nodes/n", verb="pause", confirmed=answer)
        assert "ml/first, ml/second. warning What it would do has changed" in again.text
    assert "gpu.deckhouse.io/paused" not in (await cluster.client.get(NODES, "n")).metadata.labels


async def test_many_namespaces_and_a_card_that_has_left(cluster):
    await cluster.with_inventory(HOST)
    history = await cluster.client.create(HISTORIES, {"metadata": {"name": "gpu-gone"}})
    entry = {"time": datetime.now(UTC), "node": "old", "event": "Lost"}
    status = {"hardware": {"uuid": "GPU-gone", "serial": "1650123"}, "entries": [entry]}
    await cluster.client.patch(HISTORIES, history.metadata.name, {"status": status}, sub="status")
    async with visiting(cluster.plane.kubeconfig) as page:
        for name in ("1650123", "GPU-gone"):
            await page.until_says(f"/devices/{name}", "No node has this card now")
        for first in range(0, 110, 10):  # More than the client has connections.
            paths = (f"/pods?namespace=team-{number}" for number in range(first, first + 10))
            await asyncio.gather(*(page.until_says(path, "No pod asks for a") for path in paths))


@pytest.mark.parametrize("how", ["--read-only", "as a viewer"])
async def test_what_the_user_may_not_do_is_disabled_and_refused(cluster, how):
    await cluster.with_inventory(HOST)
    start, why = (cluster.plane.kubeconfig, how), "started with --read-only"
    if how == "as a viewer":
        start, why = (await cluster.as_user("gpu-control-plane-viewer"),), "You may not patch"
    async with visiting(*start) as page:
        for path in (CARD, "/nodes/n"):
            answer = await page.until_says(path, why)
            assert answer.html.count("<fieldset") == answer.html.count("<fieldset disabled")
        assert (await page.act(CARD, verb="cordon")).status == 403
    assert not (await cluster.client.get(DEVICES, "n-gpu-0")).spec.cordoned


async def test_a_user_of_one_namespace_sees_their_pods_and_the_pools(cluster):
    await cluster.with_inventory(HOST)
    await cluster.client.create(POOLS, manifests.pool("a"))
    kubeconfig, role = await cluster.as_user("gpu-control-plane-job-owner"), str(uuid.uuid4())
    user = yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]["as"]
    cluster.kubectl("create", "role", role, "--verb=get,list", "--resource=pods")
    cluster.kubectl("create", "rolebinding", role, "--role", role, "--user", user)
    async with cluster.kubelets(), visiting(kubeconfig) as page:
        await cluster.run(pod_with("train", {"nvidia.com/gpu": "1"}, tolerations=BOTH))
        own = await page.until_says("/", "Healthy")
        assert (own.status, "default/train" in own.text, "/devices/" in own.html) == (
            200,
            True,
            False,
        )
        await page.until_says("/pods/default/train", "which is healthy")
        await page.until_says("/pools/a", "the controller's counts alone")
        await page.until_says("/pods?namespace=kube-system", "Name a namespace of yours")
        assert (await page.until_says(CARD, "You may not see this")).status == 403


async def test_the_page_says_what_is_wrong_with_the_cluster_and_recovers(cluster, proxy):
    def no_crds(request):
        return web.Response(status=404) if "gpu.deckhouse.io" in request.path else None

    async def hides_the_outage():
        return 'role="status" hidden' in (await page.get("/")).html

    proxy.refuse = no_crds
    async with visiting(cluster.file(proxy.kubeconfig())) as page:
        await page.until_says("/", "is not installed here")
        proxy.mend()
        await page.until_says("/", "No GPU node is known")
        await cluster.with_inventory(HOST)
        await page.until_says("/", "2 cards on 1 node")

        proxy.refuse = lambda _: web.json_response({"message": "it is down"}, status=503)
        proxy.cut()
        old = await page.until_says("/", "it is down")
        assert ("Its data is from" in old.text, "2 cards on 1 node" in old.text) == (True, True)
        assert (await page.get("/nodes/n")).status == 503
        await cluster.fleet.add(machine("m", T4))

        writes = []
        proxy.refuse = lambda request: writes.append(request.path) if is_write(request) else None
        await page.until_says("/", "3 cards on 2 nodes")
        await page.until_says("/nodes/m", "gpuctl pause m")
        await until(hides_the_outage)  # Each watch comes back after a backoff of its own.
        assert all(path.endswith("selfsubjectaccessreviews") for path in writes)
