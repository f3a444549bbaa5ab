"""The chart on the real API server: its objects, what its accounts may do, and its uninstall."""

import contextlib

import pytest

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import MODULE, NAMESPACE
from gpu_control_plane.api.nfd import NODE_FEATURE_RULES, NODE_FEATURES
from gpu_control_plane.kube.core import NODES, PODS
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.objects import Query, Resource
from gpu_control_plane.kube.resources import SECRETS
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import stand_in_for_nfd
from gpu_control_plane.sandbox.crds import install_crds, open_crd
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.admission import pod_with
from tests.support.chart import OPERATOR, PLAIN, Refusal, deckhouse
from tests.support.cluster import CONFIG_MAPS
from tests.support.commands import error_of, gpuctl
from tests.support.kubernetes import RELEASE

HOST = machine("n", T4)
# Stand-ins, which accept any spec.
MONITORING_CRDS = [
    open_crd(Resource(version, kind, f"{kind.lower()}s"), scope)
    for version, kind, scope in (
        ("monitoring.coreos.com/v1", "PodMonitor", "Namespaced"),
        ("monitoring.coreos.com/v1", "PrometheusRule", "Namespaced"),
        ("monitoring.coreos.com/v1alpha1", "ScrapeConfig", "Namespaced"),
        ("deckhouse.io/v1", "GrafanaDashboardDefinition", "Cluster"),
    )
]
VARIANTS = [
    {},
    {"highAvailability": True, "monitoring": {"serviceMonitor": False}, "runtimeClassName": "nv"},
    {
        "managedNodes": {"labelKey": "example.com/gpu", "enabledByDefault": False},
        "isolation": {"taint": {"key": "true"}, "extraResources": ["a.io/b"], "deviceClasses": []},
        "tolerations": [{"key": "a", "effect": "NoExecute", "tolerationSeconds": 10**7}],
        "bootstrap": {"migManager": {"layouts": {"1": [{"profiles": {"1g.5gb": 1}}]}}},
    },
]


@pytest.mark.long
async def test_every_render_passes_a_strict_dry_run(bare_cluster, helm):
    cluster = bare_cluster
    with pytest.raises(Refusal, match="helm install nfd"):
        cluster.helm.install()
    await stand_in_for_nfd(cluster.plane, cluster.client)
    await install_crds(cluster.client, MONITORING_CRDS, cluster.plane.processes)
    for namespace in (NAMESPACE, "d8-monitoring"):
        cluster.kubectl("create", "namespace", namespace)
    for settings in VARIANTS:
        for values in (PLAIN | {"gpuControlPlane": settings}, deckhouse(settings)):
            objects = helm.objects(values, f"--kube-version={RELEASE}.0-gke.1", *OPERATOR)
            file = cluster.file({"apiVersion": "v1", "kind": "List", "items": objects})
            flags = ("--server-side", "--dry-run=server", "--validate=strict")
            output = cluster.kubectl("apply", *flags, "-f", file)
            assert output.count("(server dry run)") == len(objects) == len(output.splitlines())


@contextlib.contextmanager
def denied(message):
    with pytest.raises(Refused, match=message):
        yield


@pytest.mark.smoke
async def test_an_agent_writes_only_its_own_nodes_report(cluster):
    long = machine("n" * 100, T4)
    longest = machine(".".join(["n" * 61] * 4), T4)
    await cluster.fleet.add_all([HOST, long, longest])
    own, other = (manifests.report(host, NAMESPACE) for host in (HOST, machine("m", T4)))
    changes = {
        "own node's report": {"metadata": {"labels": other["metadata"]["labels"]}},
        "only features named gpu": {"spec": {"labels": {"a": "b"}}},
        "only features named gpu.": {"spec": manifests.worker_feature(HOST)["spec"]},
    }
    async with await cluster.accounts.client("agent", "n") as agent:
        with denied("own node's report"):
            await agent.create(NODE_FEATURES, other, NAMESPACE)
        for message, patch in changes.items():
            with denied(message):
                await agent.patch(NODE_FEATURES, own["metadata"]["name"], patch, NAMESPACE)
        with denied("forbidden"):
            await agent.patch(NODES, "n", {"metadata": {"labels": {"a": "b"}}})
    async with await cluster.accounts.client("agent") as unbound:
        with denied("bound to the node"):
            await unbound.create(NODE_FEATURES, other, NAMESPACE)


async def test_nvidias_components_write_only_for_their_own_node(cluster):
    await cluster.fleet.add_all([machine("n"), machine("m")])
    async with await cluster.accounts.client("gfd", "n") as gfd:
        with denied("own node's NodeFeature"):
            await gfd.create(NODE_FEATURES, manifests.report(HOST, NAMESPACE), NAMESPACE)
        labels = {"nfd.node.kubernetes.io/node-name": "n"}
        feature = {"metadata": {"name": "nvidia-features-for-n", "labels": labels}, "spec": {}}
        await gfd.create(NODE_FEATURES, feature, NAMESPACE)
    async with await cluster.accounts.client("mig-manager", "n") as manager:
        patch = {"metadata": {"labels": {"nvidia.com/mig.config.state": "pending"}}}
        await manager.patch(NODES, "n", patch)
        with denied("own node"):
            await manager.patch(NODES, "m", patch)
        settings = await manager.get(CONFIG_MAPS, f"{MODULE}-settings", NAMESPACE)
        with denied("own node's layouts"):
            await manager.replace(CONFIG_MAPS, f"{MODULE}-settings", settings, NAMESPACE)


@pytest.mark.smoke
async def test_the_controller_changes_only_tolerations_taints_and_its_own_marks(cluster):
    await cluster.fleet.add(HOST)
    await cluster.run(pod_with("p", nodeSelector={"no": "where"}))
    image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]
    async with await cluster.accounts.client("controller") as controller:
        for text in ("{}", None):
            ours = {"metadata": {"annotations": {"gpu.deckhouse.io/cards": text}}}
            await controller.patch(PODS, "p", ours, "default")
        for patch in (image, *({"metadata": {k: {"a": "b"}}} for k in ("labels", "annotations"))):
            with denied("only a pod's tolerations"):
                await controller.patch(PODS, "p", patch, "default")
        for patch in (
            {"spec": {"unschedulable": True}},
            {"spec": {"taints": [{"key": "a", "effect": "NoExecute"}]}},
            {"metadata": {"labels": {"gpu.deckhouse.io/enabled": "false"}}},
            {"metadata": {"labels": {"kubernetes.io/os": None}}},
            {"metadata": {"annotations": {"a": "b"}}},
            {"metadata": {"finalizers": ["a.io/b"]}},
        ):
            with denied("the controller may"):
                await controller.patch(NODES, "n", patch)


async def test_the_webhook_writes_no_other_secret(cluster):
    async with await cluster.accounts.client("webhook") as webhook:
        with denied("own certificate"):
            await webhook.create(SECRETS, {"metadata": {"name": "other"}}, NAMESPACE)


async def test_the_roles_for_people(cluster):
    await cluster.with_inventory(HOST)
    files = {role: str(await cluster.as_user(f"{MODULE}-{role}")) for role in ("viewer", "admin")}
    assert "n-gpu-0" in gpuctl("devices", KUBECONFIG=files["viewer"]).stdout
    assert "forbidden" in gpuctl("cordon", "n-gpu-0", status=1, KUBECONFIG=files["viewer"]).stderr
    assert "cordoned" in gpuctl("cordon", "n-gpu-0", KUBECONFIG=files["admin"]).stdout


async def test_secure_metrics_admit_whom_rbac_does(cluster):
    reader = (
        f"--clusterrole={MODULE}-metrics-reader",
        f"--serviceaccount={NAMESPACE}:{MODULE}-dcgm",
    )
    cluster.kubectl("create", "clusterrolebinding", "scraper", *reader)
    admitted, other = cluster.token("dcgm"), cluster.token("gfd")
    for service in (
        await cluster.controller("--secure-metrics"),
        await cluster.webhook("--secure-metrics"),
    ):
        statuses = [(await service.get("/metrics", t))[0] for t in (None, "wrong", other, admitted)]
        assert statuses == [401, 401, 403, 200]
        assert "process_cpu_seconds" in (await service.get("/metrics", admitted))[1]


@pytest.mark.long
async def test_cleanup_removes_what_we_wrote_and_nothing_puts_it_back(bare_cluster, helm, node):
    cluster = bare_cluster
    await stand_in_for_nfd(cluster.plane, cluster.client)
    cluster.helm.install()
    await cluster.with_inventory(HOST, machine("cpu"))
    await cluster.agent(node.build(HOST)).ready()
    await cluster.until_condition("n", "Isolated", "Tainted")
    await cluster.decide("n-gpu-0", approved=True)
    cluster.kubectl("taint", "node", "n", "theirs:NoSchedule")
    cluster.kubectl("label", "node", "n", "gpu.deckhouse.io/enabled=true")
    gpuctl("pause", "n", "--kubeconfig", cluster.plane.kubeconfig)

    hooks = [o for o in helm.render() if "helm.sh/hook" in o["metadata"].get("annotations", {})]
    cluster.kubectl(
        "create", "-f", cluster.file({"apiVersion": "v1", "kind": "List", "items": hooks})
    )
    kubeconfig = str(cluster.file(cluster.kubeconfig_of("cleanup")))
    assert "--namespace" in error_of("cleanup", "--namespace=d8-gpu", KUBECONFIG=kubeconfig)
    assert "nodes cleaned: 1" in gpuctl("cleanup", KUBECONFIG=kubeconfig).stdout
    assert "nodes cleaned: 0" in gpuctl("cleanup", KUBECONFIG=kubeconfig).stdout

    metadata = (await cluster.client.get(NODES, "n")).metadata
    ours = [
        key for key in metadata.labels | metadata.annotations if key.startswith("gpu.deckhouse")
    ]
    assert sorted(ours) == ["gpu.deckhouse.io/enabled", manifests.SIMULATED_LABEL]
    assert await cluster.taints("n") == ["theirs:NoSchedule"]
    assert await cluster.client.list(NODE_FEATURE_RULES) == []
    assert await cluster.client.list(NODE_FEATURES, Query(NAMESPACE)) == []
    assert len(await cluster.client.list(NODE_FEATURES)) == 2
    assert "No resources" in cluster.kubectl("get", "deployments,daemonsets", "-A")
    assert (await cluster.client.get(DEVICES, "n-gpu-0")).spec.approved
