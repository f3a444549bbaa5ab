"""Fault 23: etcd is restored from a snapshot while our processes run."""

import aiohttp
import pytest
from aiohttp import web

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.resources import SECRETS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import A100, T4, machine
from tests.support.admission import pod_with, review
from tests.support.cluster import until
from tests.support.etcd import advance, revision, undone_by_a_restore
from tests.support.scene import ALONE, keep_the_lease
from tests.support.world import rows

HOST = machine("n", A100, T4)


@pytest.mark.long
@pytest.mark.parametrize("overtaken", [False, True], ids=["behind", "overtaken"])
async def test_23_every_process_follows_the_restored_cluster(cluster, proxy, node, overtaken):
    client, via = cluster.client, {"kubeconfig": proxy.kubeconfig()}
    node.build(HOST)
    await client.create(NODES, manifests.node(HOST))
    await cluster.publish(manifests.worker_feature(HOST))
    await keep_the_lease(cluster)
    leader, standby = cluster.start("controller", ALONE, **via), cluster.start("controller", **via)
    agent, webhook = cluster.agent(node, **via), await cluster.webhook(**via)
    await cluster.until_condition("n", "ReadyForPooling", "Ready")

    async def pools():
        """Those that the standby counts, and those that the webhook knows."""
        series = "".join(await standby.metrics("gpu_pool_capacity"))
        counted = {name for name in ("lost", "new") if f'"{name}"' in series}
        return counted, {name for name in ("lost", "new") if await is_known(name)}

    async def is_known(pool):
        body = review(pod_with("p", {f"gpu.deckhouse.io/{pool}": "1"}))
        async with (
            aiohttp.ClientSession() as session,
            session.post(f"{webhook.url}/mutate-pods", json=body, ssl=False) as response,
        ):
            return "warnings" not in (await response.json())["response"]

    async def reported_fault():
        report = await client.get(NODE_FEATURES, "gpu-agent-n", NAMESPACE)
        return rows(report, "gpu.device")[1].get("fault")

    async with undone_by_a_restore(cluster):
        await client.delete(SECRETS, "", NAMESPACE)  # The webhook issues another certificate.
        await client.create(POOLS, manifests.pool("lost"))
        await cluster.decide("n-gpu-0", {"undone": "yes"})
        node.driver(HOST.cards[1].address, xid=79)
        await cluster.until_state("n-gpu-1", "Faulted")
        await until(pools, ({"lost"}, {"lost"}))
        await until(lambda: client.list(SECRETS))
        reached = await revision(cluster)
        if overtaken:
            proxy.refuse = lambda request: web.Response(status=503)

    await client.create(POOLS, manifests.pool("new"))
    await cluster.decide("n-gpu-0", cordoned=True)
    if overtaken:
        assert not await reported_fault()
        await advance(cluster, reached + 50)
        proxy.mend()

    await until(reported_fault, "Xid79")
    await cluster.until_state("n-gpu-1", "Faulted")
    assert "undone" not in (await cluster.until_state("n-gpu-0", "Cordoned")).metadata.labels
    await until(pools, ({"new"}, {"new"}))
    await until(cluster.admits_with_toleration)
    for service in (leader, standby, agent, webhook):
        await service.ready()
    await cluster.writes_once_quiet(leader, 2)
    assert not any("undone" in copy.labels for copy in (await cluster.status("n")).decisions)
