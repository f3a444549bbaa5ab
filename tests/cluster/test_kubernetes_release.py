"""What differs between the releases of Kubernetes that we support."""

import json
from dataclasses import replace

import pytest

from gpu_control_plane.api.names import MODULE, NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.credentials import Credential, Fixed, bearer
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import stand_in_for_nfd
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.admission import pod_with
from tests.support.answers import ask
from tests.support.cluster import until
from tests.support.kubernetes import HAS_DRA, RELEASE

pytestmark = pytest.mark.smoke

HOST = machine("n", T4)


async def test_a_pods_token_names_its_node_with_the_default_feature_gates(bare_cluster):
    """The other tests bind tokens to Nodes, for which the sandbox opens a gate on 1.30."""
    cluster, plane, account = bare_cluster, bare_cluster.plane, f"{MODULE}-agent"
    if RELEASE == "1.30":
        plane.processes.stop("kube-apiserver")
        await plane.start_api_server("--feature-gates=ServiceAccountTokenNodeBinding=false")
    await stand_in_for_nfd(plane, cluster.client)
    cluster.helm.install()
    await cluster.client.create(NODES, manifests.node(HOST))
    await cluster.run(pod_with("agent", nodeName="n", serviceAccountName=account), NAMESPACE)
    binding = ("--bound-object-kind=Pod", "--bound-object-name=agent")
    token = cluster.kubectl("create", "token", account, "--namespace", NAMESPACE, *binding)
    credentials = Fixed(Credential(bearer(token.strip())))

    async def may_report(host):
        try:
            report = manifests.report(host, NAMESPACE)
            return bool(await agent.create(NODE_FEATURES, report, NAMESPACE, dry_run=True))
        except Refused as error:
            return "own node's report" not in str(error)

    async with Client(replace(find_connection(plane.kubeconfig), credentials=credentials)) as agent:
        await until(lambda: may_report(machine("m", T4)), False)
        await agent.create(NODE_FEATURES, manifests.report(HOST, NAMESPACE), NAMESPACE)


async def test_all_is_well_whether_or_not_the_cluster_serves_dra(cluster):
    groups = json.loads(await cluster.client.get_text("/apis"))["groups"]
    assert ("resource.k8s.io" in [group["name"] for group in groups]) == HAS_DRA
    controller = await cluster.with_inventory(HOST, machine("cpu"))
    await cluster.until_condition("n", "ReadyForPooling", "Ready")
    await controller.plan_again(2)
    assert await controller.get("/readyz") == (200, "ok\n")
    assert ("resource.k8s.io" in controller.log()) == HAS_DRA
    for command in ("status", "devices", "explain device n-gpu-0"):
        answer = await ask(cluster, command)
        assert "resource.k8s.io" not in answer.out + answer.err
    assert (await ask(cluster, "status")).status == 0
