"""What the chart renders, with real Helm and no cluster."""

import json
import re
import subprocess

import pytest
import yaml

from gpu_control_plane.api.config import parse_config
from gpu_control_plane.api.names import BOOTSTRAP
from gpu_control_plane.diagnosis.neighbours import Workload, check_other_stacks
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.objects import decoder
from gpu_control_plane.kube.scheduling import Taint, tolerated
from gpu_control_plane.sandbox import manifests
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.chart import DIGEST, MODULE, PLAIN, Refusal, deckhouse, one, pod_of
from tests.support.settings import ACCEPTED, REFUSED
from tests.support.world import World, decoded, ours, ready_pods

PRESENT = manifests.rule_labels(machine("n", T4))
USUAL = {"agent", "gfd", "dcgm", "dcgm-exporter", "device-plugin"}
OPERATORS = "nvidia.com/gpu.deploy.operator-validator"


@pytest.fixture(scope="module")
def plain(helm):
    return helm.render()


def daemon_sets(objects):
    return [decoded(DAEMON_SETS, o) for o in objects if o["kind"] == "DaemonSet"]


def placed_on(objects, labels):
    return {d.component for d in daemon_sets(objects) if d.selects("n", labels)}


def env_of(objects, component):
    [container] = pod_of(objects, "DaemonSet", component)["containers"]
    return {variable["name"]: variable.get("value") for variable in container["env"]}


@pytest.mark.parametrize("values", [PLAIN, deckhouse()], ids=["plain", "deckhouse"])
def test_two_renders_are_identical_and_helm_3_agrees(helm, helm3, values):
    text = helm.template(values)
    assert text == helm.template(values)
    assert "caBundle:" not in text
    assert helm3.objects(values) == helm.objects(values)


def test_no_template_asks_the_cluster_the_clock_or_chance():
    source = "".join(path.read_text() for path in (MODULE / "templates").rglob("*.*"))
    actions = " ".join(re.findall(r"\{\{(?!-? ?/\*)(.*?)\}\}", source, re.DOTALL))
    assert not re.search(r"\b(lookup|now|rand\w+|uuidv4|gen[A-Z]\w+)\b", actions)


def test_helm_lint_passes(helm, helm3):
    values = PLAIN | {"gpuControlPlane": {"nodeFeatureDiscovery": {"external": True}}}
    for program in (helm, helm3):
        assert "0 chart(s) failed" in program("lint", "--strict", MODULE, values=values)


@pytest.mark.parametrize("text", ACCEPTED)
def test_the_pods_get_the_settings_that_the_controller_would_read_itself(helm, helm3, text):
    given = yaml.safe_load(text)
    for program in (helm, helm3):
        mounted = one(program.render(given), "ConfigMap", "settings")["data"]["settings.json"]
        assert parse_config([json.loads(mounted)]) == parse_config([given])


@pytest.mark.parametrize(("text", "message"), REFUSED)
def test_bad_settings_fail_with_the_fields_name(helm, text, message):
    given = yaml.safe_load(text)
    with pytest.raises(Exception, match=re.escape(message)) as ours:
        parse_config([given])
    with pytest.raises(Refusal) as theirs:
        helm.render(given)
    for part in re.findall(r"[A-Za-z]+", str(ours.value).partition(": ")[0]):
        assert part in str(theirs.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({}, "image.repository: is required"),
        ({"image": {"repository": "example.com/a:1"}}, "image.repository: takes no tag"),
        ({"image": {"repository": "a", "digest": "abc"}}, "digest"),
        (PLAIN | {"isolation": {"enabled": False}}, "isolation"),
        (deckhouse(modulesImages={}), "digests.gpuControlPlane.gpuctl"),
    ],
)
def test_bad_values_fail_with_the_fields_name(helm, values, message):
    with pytest.raises(Refusal, match=message):
        helm.template(values)


def test_without_nfd_it_fails_with_the_command_that_installs_it(helm):
    values = PLAIN | {"gpuControlPlane": {"isolation": {"taint": {"key": "gpu"}}}}
    with pytest.raises(Refusal, match="helm install nfd") as refusal:
        helm("template", MODULE, values=values)
    assert """worker.tolerations=[{"key":"gpu","operator":"Exists"}]""" in str(refusal.value)


def test_plain_helm_gets_the_rule_and_nothing_of_deckhouse(helm, plain):
    rule = yaml.safe_load((MODULE / "files/node-feature-rule.yaml").read_text())
    assert one(plain, "NodeFeatureRule") == rule
    assert not re.search("heritage|cluster-medium|d8-monitoring", helm.template(PLAIN))


def test_a_release_in_our_namespace_does_not_render_it(helm):
    objects = helm.objects(PLAIN, "--namespace=d8-gpu-control-plane")
    assert "Namespace" not in {o["kind"] for o in objects}


def test_every_pod_gets_the_image_and_its_secrets(helm):
    secrets = [{"name": "mirror"}]
    objects = helm.render(image={"repository": "host:5000/a", "tag": "x"}, imagePullSecrets=secrets)
    pods = [o["spec"]["template"]["spec"] for o in objects if "template" in o.get("spec", {})]
    assert [pod["imagePullSecrets"] for pod in pods] == [secrets] * 9
    assert [pod["containers"][0]["image"] for pod in pods].count("host:5000/a:x") == 4


def test_under_deckhouse_it_renders_as_the_platforms_macros_would(helm):
    objects = helm.objects(
        deckhouse(
            discovery={"d8SpecificNodeCountByRole": {"system": 2}},
            modules={"placement": {"customTolerationKeys": ["team"]}},
        ),
        "--namespace=d8-system",
    )
    for obj in objects:
        assert obj["metadata"]["labels"]["heritage"] == "deckhouse"
        assert obj["metadata"]["labels"]["module"] == "gpu-control-plane"
        assert obj["metadata"].get("namespace") in (None, "d8-gpu-control-plane", "d8-monitoring")
    assert "NodeFeatureRule" not in {o["kind"] for o in objects}

    pod = pod_of(objects, "Deployment", "controller")
    assert pod["containers"][0]["image"] == f"example.com/modules/gpu-control-plane@{DIGEST}"
    assert pod["imagePullSecrets"] == [{"name": one(objects, "Secret")["metadata"]["name"]}]
    assert pod["nodeSelector"] == {"node-role.deckhouse.io/system": ""}
    assert pod["priorityClassName"] == "cluster-medium"
    assert {"key": "dedicated.deckhouse.io", "operator": "Equal", "value": "system"} in pod[
        "tolerations"
    ]
    for daemon_set in daemon_sets(objects):
        assert tolerated(Taint("team", "NoExecute"), daemon_set.placement.tolerations)


@pytest.mark.parametrize(
    ("module", "platform", "control_plane", "replicas"),
    [
        (None, None, False, 1),
        (None, None, True, 2),
        (None, False, True, 1),
        (False, True, True, 1),
        (True, False, False, 2),
    ],
)
def test_the_nearest_word_on_high_availability_wins(
    helm, module, platform, control_plane, replicas
):
    discovery = {"clusterControlPlaneIsHighlyAvailable": control_plane}
    values = deckhouse({"highAvailability": module}, highAvailability=platform, discovery=discovery)
    objects = helm.objects(values)
    for component in ("controller", "webhook"):
        assert one(objects, "Deployment", component)["spec"]["replicas"] == replicas
        affinity = pod_of(objects, "Deployment", component)["affinity"]
        assert ("podAntiAffinity" in affinity) == (replicas == 2)
    assert sum(o["kind"] == "PodDisruptionBudget" for o in objects) == 2 * (replicas - 1)


@pytest.mark.parametrize(
    ("labels", "components"),
    [
        ({}, set()),
        (PRESENT, USUAL),
        ({"gpu.deckhouse.io/known": "true"}, USUAL),
        (PRESENT | {"nvidia.com/mig.config": "all-1g.10gb"}, set(BOOTSTRAP)),
        (PRESENT | {"gpu.deckhouse.io/enabled": "false"}, set()),
        (PRESENT | {"gpu.deckhouse.io/paused": "true"}, {"agent"}),
        (PRESENT | {"gpu.deckhouse.io/repair": "resetting"}, {"agent"}),
        (PRESENT | {"gpu.deckhouse.io/repair": "active"}, USUAL),
        (PRESENT | {"gpu.deckhouse.io/allocator": "pools"}, USUAL - {"device-plugin"}),
        (PRESENT | {"nvidia.com/gpu.present": "true"}, USUAL),
        (PRESENT | {OPERATORS: "true"}, {"agent"}),
        (PRESENT | {OPERATORS: "paused-for-driver-upgrade"}, {"agent"}),
        (PRESENT | {"node.deckhouse.io/gpu": ""}, {"agent"}),
        (PRESENT | {"gpu.deckhouse.io/vendor": "nvidia", "nvidia.com/mig.config": "a"}, {"agent"}),
        (PRESENT | {"nvidia.com/gpu.deploy.dcgm": "paused-for-mig-change"}, USUAL - {"dcgm"}),
        (PRESENT | {"nvidia.com/gpu.deploy.device-plugin": "false"}, USUAL - {"device-plugin"}),
        (PRESENT | {"nvidia.com/gpu.deploy.device-plugin": "true"}, USUAL),
    ],
)
def test_labels_place_the_daemon_sets(plain, labels, components):
    assert placed_on(plain, labels) == components


@pytest.mark.parametrize(
    ("label", "is_theirs"),
    [
        (OPERATORS, True),
        ("nvidia.com/gpu.deploy.sandbox-validator", True),
        ("nvidia.com/gpu.deploy.dra-validator", True),
        ("node.deckhouse.io/gpu", True),
        ("nvidia.com/gpu.present", False),
        ("nvidia.com/gpu.deploy.device-plugin", False),
    ],
)
def test_doctor_the_chart_and_the_condition_agree_on_another_stacks_nodes(plain, label, is_theirs):
    world, theirs = World(machine("n", T4)), ours("nvidia-device-plugin", "default")
    world.labels[label] = "true"
    world.daemon_sets = [theirs]
    workload = decoder(Workload)(json.dumps(theirs).encode())
    [before_the_install] = check_other_stacks([world.settle().view()], [workload], world.settings)
    assert before_the_install.reason == ("" if is_theirs else "Collision")

    world.daemon_sets = [o for o in plain if o["kind"] == "DaemonSet"]
    world.pods = ready_pods(*placed_on(plain, world.labels))
    nvidias = "gfd, dcgm, dcgm-exporter, device-plugin"
    assert world.settle().condition("StackReady").message == (
        f"These are Ready: agent. The label {label}=true keeps off {nvidias}, mig-manager."
        if is_theirs
        else f"These are Ready: agent, {nvidias}. "
        "The lack of the label nvidia.com/mig.config keeps off mig-manager."
    )


def test_the_daemon_sets_follow_the_managed_node_policy_and_tolerate_the_taint(helm):
    policy = {"labelKey": "example.com/gpu", "enabledByDefault": False}
    objects = helm.render({"managedNodes": policy, "isolation": {"taint": {"key": "gpu"}}})
    # The controller takes any value but "false" for a yes.
    for value, components in (("true", USUAL), ("yes", USUAL), ("false", set())):
        assert placed_on(objects, PRESENT | {"example.com/gpu": value}) == components
    assert placed_on(objects, PRESENT) == set()
    for daemon_set in daemon_sets(objects):
        assert tolerated(Taint("gpu", "PreferNoSchedule", "x"), daemon_set.placement.tolerations)


def test_each_daemon_set_has_a_switch_and_an_image(helm):
    names = ("agent", "gfd", "dcgm", "dcgmExporter", "devicePlugin", "migManager")
    objects = helm.render({"bootstrap": {name: {"image": name} for name in names}})
    images = [pod_of(objects, "DaemonSet", c)["containers"][0]["image"] for c in BOOTSTRAP]
    assert images == list(names)
    assert daemon_sets(helm.render({"bootstrap": {n: {"enabled": False} for n in names}})) == []


def test_monitoring_does_not_switch_the_daemon_sets(helm, plain):
    assert daemon_sets(helm.render({"monitoring": {"serviceMonitor": False}})) == daemon_sets(plain)


def test_the_exporter_uses_the_hostengine_if_there_is_one(helm, plain):
    service = one(plain, "Service", "dcgm")
    assert service["spec"]["internalTrafficPolicy"] == "Local"
    env = env_of(plain, "dcgm-exporter")
    assert env["DCGM_REMOTE_HOSTENGINE_INFO"] == f"{service['metadata']['name']}:5555"
    assert env["DCGM_EXPORTER_KUBERNETES"] == "true"
    alone = helm.render({"bootstrap": {"dcgm": {"enabled": False}}})
    assert "DCGM_REMOTE_HOSTENGINE_INFO" not in env_of(alone, "dcgm-exporter")


def test_only_nvidias_components_get_the_runtime_class(helm):
    objects = helm.render({"runtimeClassName": "nvidia"})
    classes = {c: pod_of(objects, "DaemonSet", c).get("runtimeClassName") for c in BOOTSTRAP}
    assert classes == dict.fromkeys(BOOTSTRAP, "nvidia") | {"agent": None}


@pytest.fixture(scope="module")
def rooted(helm):
    return helm.render({"bootstrap": {"driverRoot": "/run/nvidia/driver/"}})


def mounted_at(objects, component, path):
    pod = pod_of(objects, "DaemonSet", component)
    [mount] = (m for m in pod["containers"][0]["volumeMounts"] if m["mountPath"] == path)
    [volume] = (volume for volume in pod["volumes"] if volume["name"] == mount["name"])
    return mount | volume


@pytest.mark.parametrize("component", ["device-plugin", "gfd", "mig-manager"])
def test_nvidias_components_get_the_drivers_root(plain, rooted, component):
    env = env_of(rooted, component)
    mount = mounted_at(rooted, component, env["DRIVER_ROOT_CTR_PATH"])
    assert env["NVIDIA_DRIVER_ROOT"] == mount["hostPath"]["path"] == "/run/nvidia/driver"
    assert mount["mountPropagation"] == "HostToContainer"
    assert not re.search("driver.root", str(pod_of(plain, "DaemonSet", component)), re.IGNORECASE)


@pytest.mark.parametrize(("folder", "dev_root"), [("dev", "the driver's"), ("lib64", "/")])
def test_the_plugin_is_told_where_the_device_nodes_are(rooted, tmp_path, folder, dev_root):
    (tmp_path / folder).mkdir()
    plugin = tmp_path / "nvidia-device-plugin"
    plugin.write_text('#!/bin/sh\necho "${NVIDIA_DEV_ROOT-$DEFAULT}"')
    plugin.chmod(0o755)
    command = pod_of(rooted, "DaemonSet", "device-plugin")["containers"][0]["command"]
    env = {"PATH": tmp_path, "DRIVER_ROOT_CTR_PATH": tmp_path, "DEFAULT": "the driver's"}
    assert subprocess.check_output(command, env=env, text=True).strip() == dev_root


def test_layouts_become_mig_managers_configuration(helm, plain):
    layout = [{"cards": [0, 1], "profiles": {"1g.10gb": 7}}, {"cards": [2]}]
    objects = helm.render({"bootstrap": {"migManager": {"layouts": {"small": layout}}}})
    text = one(objects, "ConfigMap", "mig-manager")["data"]["config.yaml"]
    assert yaml.safe_load(text)["mig-configs"] == {
        "all-disabled": [{"devices": "all", "mig-enabled": False}],
        "small": [
            {"devices": [0, 1], "mig-enabled": True, "mig-devices": {"1g.10gb": 7}},
            {"devices": [2], "mig-enabled": False},
        ],
    }
    assert "CONFIG_FILE" in env_of(objects, "mig-manager")
    assert "CONFIG_FILE" not in env_of(plain, "mig-manager")
    assert "DEFAULT_CONFIG_FILE" in env_of(plain, "mig-manager")


def test_mig_manager_gets_no_empty_layout_and_no_count_of_zero(helm):
    layouts = {"all-disabled": [], "none": [], "a": [{"profiles": {"1g.10gb": 0, "2g.20gb": 3}}]}
    objects = helm.render({"bootstrap": {"migManager": {"layouts": layouts}}})
    text = one(objects, "ConfigMap", "mig-manager")["data"]["config.yaml"]
    assert yaml.safe_load(text)["mig-configs"] == {
        "all-disabled": [{"devices": "all", "mig-enabled": False}],
        "a": [{"devices": "all", "mig-enabled": True, "mig-devices": {"2g.20gb": 3}}],
    }


def test_mig_manager_reboots_and_stops_services_only_if_asked(helm, plain):
    assert env_of(plain, "mig-manager")["WITH_REBOOT"] == "false"
    assert "WITH_SHUTDOWN_HOST_GPU_CLIENTS" not in env_of(plain, "mig-manager")

    flags = ("allowReboot=true", "stopHostServices={nvsm.service}", "layouts.a[0].cards={0,1}")
    objects = helm.objects(
        PLAIN, *(f"--set=gpuControlPlane.bootstrap.migManager.{f}" for f in flags)
    )
    env, files = env_of(objects, "mig-manager"), one(objects, "ConfigMap", "mig-manager")
    assert env["WITH_REBOOT"] == env["WITH_SHUTDOWN_HOST_GPU_CLIENTS"] == "true"
    folder, _, name = env["GPU_CLIENTS_FILE"].rpartition("/")
    mount = mounted_at(objects, "mig-manager", folder)
    assert mount["configMap"]["name"] == files["metadata"]["name"]
    assert yaml.safe_load(files["data"][name])["systemd-services"] == ["nvsm.service"]
    host = mounted_at(objects, "mig-manager", "/host")
    assert (host["hostPath"], host.get("readOnly")) == ({"path": "/"}, None)
    assert pod_of(objects, "DaemonSet", "mig-manager")["hostPID"]


@pytest.mark.parametrize(
    ("repair", "granted"),
    [
        ({}, set()),
        ({"mode": "Evict"}, {"evict"}),
        ({"onRequest": True}, {"evict", "reset"}),
        ({"mode": "Reset"}, {"evict", "reset"}),
        ({"mode": "Reboot"}, {"evict", "reset", "reboot"}),
    ],
)
def test_the_chart_grants_no_more_than_the_repair_settings_call_for(helm, repair, granted):
    objects = helm.render({"repair": repair})
    agent = str(pod_of(objects, "DaemonSet", "agent"))
    found = {
        "evict": "pods/eviction" in str(objects),
        "reset": "--no-reset" not in agent,
        "reboot": "/run/gpu-control-plane" in agent,
    }
    assert {right for right in found if found[right]} == granted


def test_beside_another_stack_only_the_agent_runs(helm):
    objects = helm.objects(PLAIN, "--values", MODULE / "examples/beside-another-stack.yaml")
    assert [d.component for d in daemon_sets(objects)] == ["agent"]
    assert placed_on(objects, PRESENT | {OPERATORS: "true"}) == {"agent"}


def test_a_change_of_settings_restarts_the_deployments_but_no_daemon_set(helm, plain):
    changed = helm.render({"deviceApproval": {"mode": "Automatic"}})
    differing = {new["kind"] for old, new in zip(plain, changed, strict=True) if old != new}
    assert differing == {"ConfigMap", "Deployment"}


@pytest.mark.parametrize(
    ("served", "chosen"),
    [
        ((), None),
        (("v1alpha1",), "v1alpha1"),
        (("v1alpha1", "v1beta1"), "v1beta1"),
        (("v1", "v1beta1"), "v1"),
    ],
)
def test_the_mutating_policy_takes_the_newest_version_that_is_served(helm, helm3, served, chosen):
    group, kind = "admissionregistration.k8s.io", "MutatingAdmissionPolicy"
    flags = [f"--api-versions={group}/{version}/{kind}" for version in served]
    for program, values in ((helm, PLAIN), (helm3, deckhouse())):
        objects = program.objects(values, *flags)
        versions = [obj["apiVersion"] for obj in objects if obj["kind"].startswith(kind)]
        assert versions == ([f"{group}/{chosen}"] * 2 if chosen else [])
        [webhook] = one(objects, "MutatingWebhookConfiguration")["webhooks"]
        condition = webhook["matchConditions"][-1]["name"]
        assert condition == ("has-more-to-gain" if chosen else "may-need-a-gpu")
