"""status, explain and doctor, as a user runs them."""

import asyncio
import json
import subprocess

import pytest

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import NAMESPACE, SETTINGS_MAP
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.operations.deckhouse import MODULES
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.cluster import stand_in_for_nfd
from gpu_control_plane.sandbox.crds import install_crds, open_crd
from gpu_control_plane.sandbox.machines import A100, H100, T4, machine
from tests.support.admission import pod_with
from tests.support.answers import ask
from tests.support.cluster import until
from tests.support.commands import GPUCTL, environment, gpuctl
from tests.support.deckhouse import platforms
from tests.support.world import daemon_set, with_card

FAULTS = {
    "lost-card": ("PCI", "CardsMissing"),
    "xid": ("health", "Xid79"),
    "no-driver": ("driver", "DriverNotLoaded"),
    "no-toolkit": ("toolkit", "RuntimeNotConfigured"),
    "nfd-gone": ("NFD", "NodeFeatureMissing"),
    "label-drift": ("labels", "LabelDrift"),
    "unapproved-card": ("approval", "DeniedByAdministrator"),
    "full-pool": ("pool", "PoolFull"),
}


async def ctl(cluster, *args, status=0, kubeconfig=None):
    """In a thread, because the simulated kubelets run in this loop."""
    path = str(kubeconfig or cluster.plane.kubeconfig)
    return await asyncio.to_thread(gpuctl, *args, status=status, KUBECONFIG=path)


async def first_broken(cluster, *args):
    first = json.loads((await ctl(cluster, *args, "-o", "json", status=1)).stdout)["firstBroken"]
    assert first["command"]
    return first["check"], first["reason"]


@pytest.mark.long
async def test_explain_names_each_fault_that_the_sandbox_injects(cluster):
    async def quotes_the_scheduler():
        """Its words change once the pod has its toleration."""
        message = await cluster.until_unschedulable("full-pool-waiting")
        answer = await ctl(cluster, "explain", "pod", "full-pool-waiting", status=1)
        return message in answer.stdout

    async def complaint(node):
        answer = await ask(cluster, f"explain node {node}")
        return answer.out + answer.err if answer.status else ""

    hosts = [machine(fault, H100, H100) for fault in FAULTS]
    await cluster.with_inventory(*hosts, machine("mig", A100, mig=("1g.10gb",) * 3), machine("cpu"))
    async with cluster.kubelets():
        await cluster.decide("unapproved-card-gpu-0", approved=True)
        for fault, link in FAULTS.items():
            hint = (await ctl(cluster, "sandbox", "inject", fault, fault)).stdout
            assert (
                await first_broken(cluster, *hint.splitlines()[0].partition("gpuctl ")[2].split())
                == link
            )

        text = (await ctl(cluster, "explain", "device", "lost-card-gpu-1", status=1)).stdout
        assert "the first broken link is PCI (CardsMissing)" in text
        assert "remembered 2, PCI 1, driver 1, allocatable 1." in text
        assert "allocatable 3 (MIG makes 3" in (await ctl(cluster, "explain", "node", "mig")).stdout
        await ctl(cluster, "explain", "device", "xid-gpu-1")
        await ctl(cluster, "sandbox", "inject", "degraded-card", "mig")
        assert "Degraded: mig-gpu-0." in (await ctl(cluster, "explain", "node", "mig")).stdout
        await until(quotes_the_scheduler)

        for filters, names in (
            (["devices", "--state", "faulted"], ["xid-gpu-0"]),
            (["devices", "--pool=full-pool", "-l", "gpu.deckhouse.io/node=xid"], []),
            (["nodes", "--state=InUse,Faulted", "--node=xid", "--node=mig"], ["xid"]),
            (["nodes", "-l", "gpu.deckhouse.io/allocator"], ["full-pool", "unapproved-card"]),
        ):
            items = json.loads((await ctl(cluster, *filters, "-o", "json")).stdout)["items"]
            assert [item["metadata"]["name"] for item in items] == names
        assert (
            "default/full-pool-holder" in (await ctl(cluster, "nodes", "--pool=full-pool")).stdout
        )

        for fault in ("lost-card", "nfd-gone", "full-pool"):
            await ctl(cluster, "sandbox", "mend", fault)
            await cluster.until_device(f"{fault}-gpu-1", lambda d: d.status.state == "Discovered")
            await until(lambda fault=fault: complaint(fault), "")  # Allocatable comes back last.
        await ctl(cluster, "sandbox", "mend", "unapproved-card")
        devices = await cluster.devices("unapproved-card")
        assert [device.spec.approved for device in devices.values()] == [True, None]

        await ctl(cluster, "pause", "xid")
        assert "Paused" in (await ctl(cluster, "nodes", "--node=xid")).stdout
        cluster.kubectl("cordon", "mig")
        assert "Paused nodes: xid. Cordoned nodes: mig." in (await ctl(cluster, "status")).stdout


async def test_explain_works_without_the_controller_and_names_what_is_not_there(cluster):
    await cluster.fleet.add(with_card(machine("n", T4), 0, fault="Lost"))
    assert await first_broken(cluster, "explain", "node", "n") == ("health", "Lost")
    for args, message in (
        (["explain", "node", "m"], "there is no Node m"),
        (["explain", "device", "n-gpu-7"], "did you mean n-gpu-0?"),
        (["explain", "pod", "ml/p"], "there is no pod p in the namespace ml"),
    ):
        assert message in (await ctl(cluster, *args, status=1)).stderr
    cluster.kubectl("label", "node", "n", f"{manifests.SIMULATED_LABEL}-")
    assert (
        "not a simulated node"
        in (await ctl(cluster, "sandbox", "inject", "xid", "n", status=1)).stderr
    )


async def test_status_follows_changes_and_the_shell_completes_names(cluster):
    controller = await cluster.with_inventory(machine("n", T4, T4))
    env = environment(KUBECONFIG=str(cluster.plane.kubeconfig))
    output = cluster.folder / "frames"
    with (
        output.open("w") as file,
        subprocess.Popen([*GPUCTL, "status", "-w"], env=env, stdout=file) as watch,
    ):
        try:
            await until(lambda: "n ..\n" in output.read_text())
            await cluster.decide("n-gpu-1", cordoned=True)
            await until(lambda: "n .c\n" in output.read_text())
        finally:
            watch.terminate()
    assert watch.returncode == 0

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*GPUCTL, "status", "-w"], env=env, **pipes) as watch:
        watch.stdout.close()
        assert await asyncio.to_thread(watch.stderr.read) == b""

    await controller.stop()
    assert (await ctl(cluster, "status")).stdout.startswith("ControllerDown")

    words = {
        "_GPUCTL_COMPLETE": "complete_bash",
        "COMP_WORDS": "gpuctl cordon n-",
        "COMP_CWORD": "2",
    }
    script = GPUCTL[0].rpartition("/")[0] + "/gpuctl"
    assert subprocess.check_output([script], env=env | words, text=True).split() == [
        "n-gpu-0",
        "n-gpu-1",
    ]


async def findings(cluster, status=1, **options):
    report = json.loads(
        (await ctl(cluster, "doctor", "-o", "json", status=status, **options)).stdout
    )
    return {
        c["reason"]: c["message"] for c in report["checks"] if c["result"] in ("broken", "unknown")
    }


def running_image(name, image):
    manifest = daemon_set(name)
    manifest["spec"]["template"]["spec"]["containers"][0]["image"] = image
    return manifest


@pytest.mark.long
async def test_doctor_before_the_install(bare_cluster):
    cluster = bare_cluster
    assert (await findings(cluster)).keys() == {"NotInstalled"}

    await stand_in_for_nfd(cluster.plane, cluster.client)
    for host in (machine("n", T4), machine("cpu")):
        cluster.kubectl("create", "-f", cluster.file(manifests.node(host)))
        await cluster.publish(manifests.worker_feature(host))
    assert await findings(cluster, status=0) == {}

    for name, image in (
        ("nfd-worker", "r/node-feature-discovery:v0.16.4"),
        ("theirs", "nvidia/k8s-device-plugin:1"),
        ("network", "nvidia/mellanox/sriov-network-device-plugin:1"),
    ):
        await cluster.client.create(DAEMON_SETS, running_image(name, image), "default")
    cluster.kubectl("create", "serviceaccount", "default")
    await cluster.run(pod_with("web", nodeName="n"))
    cluster.kubectl("label", "node", "n", "cluster-api/accelerator=t4")
    pooled = {"status": {"allocatable": {"nvidia.com/gpu": "0", "gpu.deckhouse.io/all": "1"}}}
    cluster.kubectl("patch", "node", "n", "--subresource=status", "--patch", json.dumps(pooled))
    cluster.kubectl("create", "configmap", "cluster-autoscaler-status", "--namespace=kube-system")
    found = await findings(cluster)
    assert found.keys() == {
        "CountedAsUnready",
        "TooOld",
        "Collision",
        "WouldStrandDaemonSet",
        "OrdinaryPodsOnGPUNodes",
    }
    assert "{key: nvidia.com/gpu, operator: Exists}" in found["WouldStrandDaemonSet"]
    assert "default/theirs" in found["Collision"]


@pytest.mark.long
async def test_doctor_beside_deckhouses_module_gpu(bare_cluster):
    async def reasons(status, **options):
        output = (await ctl(cluster, "doctor", "-o", "json", status=status, **options)).stdout
        checks = json.loads(output)["checks"]
        return [c["reason"] for c in checks if c["result"] != "ok" and c["check"] != "release"]

    cluster, client = bare_cluster, bare_cluster.client
    await stand_in_for_nfd(cluster.plane, client)
    for host in (machine("n", T4), machine("cpu")):
        cluster.kubectl("create", "-f", cluster.file(manifests.node(host)))
        await cluster.publish(manifests.worker_feature(host))
    groups = ["", "apps", "admissionregistration.k8s.io", "nfd.k8s-sigs.io", "gpu.deckhouse.io"]
    groups.append("resource.k8s.io")
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": rules}
    cluster.kubectl("create", "-f", cluster.file(role | {"metadata": {"name": "reader"}}))
    reader = await cluster.as_user("reader")
    assert await reasons(0, kubeconfig=reader) == ["VersionUnknown"], "a plain cluster"

    await install_crds(client, [open_crd(MODULES, "Cluster")], cluster.plane.processes)
    assert await reasons(0) == ["VersionUnknown"]
    assert await reasons(1, kubeconfig=reader) == ["VersionUnknown", "Denied", "Denied"]
    enabled = {"conditions": [{"type": "EnabledByModuleManager", "status": "True"}]}
    await client.create(MODULES, {"metadata": {"name": "gpu"}, "status": enabled})
    assert await reasons(0) == ["GPUModuleEnabled", "VersionUnknown"]

    theirs = [open_crd(POOLS, "Namespaced"), open_crd(DEVICES, "Cluster")]
    await install_crds(client, theirs, cluster.plane.processes)
    other_shape = {"metadata": {"name": "n-gpu-0"}, "spec": ["x"], "status": 1}
    await client.create(POOLS.untyped(), other_shape, "default")
    await client.create(DEVICES.untyped(), other_shape)
    await client.create(DAEMON_SETS, platforms("cilium"), "default")
    assert await reasons(1) == [
        "ForeignCRD",
        "ForeignCRD",
        "GPUModuleEnabled",
        "VersionUnknown",
        "WouldStrandDaemonSet",
    ]

    cluster.kubectl("create", "namespace", NAMESPACE)
    stored = ("--namespace", NAMESPACE, "configmap", SETTINGS_MAP)
    cluster.kubectl("create", *stored, "--from-literal=settings.json={}")
    cluster.kubectl("label", *stored, "app.kubernetes.io/version=0.1.0")
    assert "Deckhouse restores it" in (await findings(cluster))["NotConfigured"]


async def test_doctor_tries_the_webhook_and_names_bad_cards(cluster):
    host = machine("n", T4, T4)
    await cluster.with_inventory(host, machine("cpu"))
    webhook = await cluster.webhook()
    await cluster.run(pod_with("logs", nodeName="n", tolerations=[{"operator": "Exists"}]))
    assert await findings(cluster, status=0) == {}

    await webhook.stop()
    await cluster.fleet.change(with_card(host.without(1), 0, fault="Xid79"))
    assert (await findings(cluster)).keys() == {"Unreachable", "CardsMissing", "Xid79"}


async def test_a_denied_request_is_a_line_of_the_report_and_never_a_diagnosis(cluster):
    await cluster.with_inventory(machine("n", T4))
    viewer = await cluster.as_user("gpu-control-plane-viewer")
    assert (await ctl(cluster, "status", kubeconfig=viewer)).stdout.startswith("No problems.")
    await ctl(cluster, "explain", "node", "n", status=0, kubeconfig=viewer)
    lines = (await ctl(cluster, "doctor", status=1, kubeconfig=viewer)).stdout
    assert "Denied: pods is forbidden" in lines
    assert "BROKEN" not in lines
    cluster.kubectl("get", "gpudecisionbackups", f"--kubeconfig={viewer}")

    cluster.kubectl("create", "clusterrole", "only-nodes", "--verb=list", "--resource=nodes")
    stranger = await cluster.as_user("only-nodes")
    error = await ctl(cluster, "explain", "device", "n-gpu-0", status=1, kubeconfig=stranger)
    assert "cannot read the inventory of n: gpudevices.gpu.deckhouse.io" in error.stderr
