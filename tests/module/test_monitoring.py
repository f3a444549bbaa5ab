"""What the chart renders for Prometheus and Grafana, and the alerts under promtool."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from gpu_control_plane.packaging.dashboards import dashboards
from tests.support.chart import OPERATOR, PLAIN, deckhouse, one

KINDS = ("ScrapeConfig", "PodMonitor", "PrometheusRule", "GrafanaDashboardDefinition")
OFF = {"monitoring": {"serviceMonitor": False}}


def counts(objects):
    boards = sum("grafana_dashboard" in obj["metadata"]["labels"] for obj in objects)
    return (*(sum(obj["kind"] == kind for obj in objects) for kind in KINDS), boards)


@pytest.mark.parametrize(
    ("values", "flags", "expected"),
    [
        (PLAIN, (), (0, 0, 0, 0, 0)),
        (PLAIN, OPERATOR, (2, 1, 1, 0, 3)),
        (PLAIN, ("--api-versions=monitoring.coreos.com/v1",), (0, 3, 1, 0, 3)),
        (PLAIN | {"gpuControlPlane": OFF}, OPERATOR, (0, 0, 0, 0, 0)),
        (deckhouse(), (), (2, 1, 1, 3, 0)),
        (deckhouse(OFF), OPERATOR, (0, 0, 0, 0, 0)),
        (deckhouse(enabledModules=["operator-prometheus"]), (), (2, 1, 1, 0, 0)),
        (deckhouse(enabledModules=[]), OPERATOR, (0, 0, 0, 0, 0)),
    ],
)
def test_they_render_where_something_can_use_them(helm, helm3, values, flags, expected):
    objects = helm.objects(values, *flags)
    assert counts(objects) == expected
    assert helm3.objects(values, *flags) == objects


def test_deckhouses_prometheus_finds_them(helm):
    objects = helm.objects(deckhouse({"monitoring": {"labels": {"team": "a"}}}))
    for obj in (o for o in objects if o["kind"] in KINDS[:3]):
        assert obj["metadata"]["labels"].items() >= {"prometheus": "main", "team": "a"}.items()
    assert one(objects, "PrometheusRule")["metadata"]["labels"]["component"] == "rules"
    watched = one(objects, "Namespace")["metadata"]["labels"]
    assert {
        f"prometheus.deckhouse.io/{x}-watcher-enabled" for x in ("rules", "monitor")
    } <= watched.keys()
    board = one(objects, "GrafanaDashboardDefinition", "dashboard-fleet")
    assert json.loads(board["spec"]["definition"]) == dashboards()["fleet"]


def test_each_scrape_names_a_headless_service_and_the_job_that_the_alerts_query(helm):
    objects = helm.objects(PLAIN, *OPERATOR)
    queried = set(re.findall(r'job="([-a-z]+)"', str(one(objects, "PrometheusRule"))))
    jobs = set()
    for component in ("controller", "webhook"):
        spec = one(objects, "ScrapeConfig", component)["spec"]
        service = one(objects, "Service", f"{component}-metrics")
        assert spec["dnsSDConfigs"][0]["names"][0].startswith(service["metadata"]["name"] + ".")
        assert service["spec"]["clusterIP"] == "None"
        assert (
            one(objects, "Secret")["metadata"]["name"]
            == spec["authorization"]["credentials"]["name"]
        )
        jobs.add(spec["relabelings"][0]["replacement"])
    assert jobs == queried


def alerts_of(objects):
    groups = one(objects, "PrometheusRule")["spec"]["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def test_without_a_stack_none_is_expected(helm):
    names = ("agent", "gfd", "dcgm", "dcgmExporter", "devicePlugin", "migManager")
    values = deckhouse({"bootstrap": {name: {"enabled": False} for name in names}})
    assert "GPUStackNotReady" not in alerts_of(helm.objects(values))


def condition(type_):
    return f'gpu_inventory_condition{{node="n",condition="{type_}",instance="REPLICA"}}'


CONTROLLER = 'leader_election_master_status{job="gpu-control-plane-controller",instance="REPLICA"}'
WEBHOOK = 'up{job="gpu-control-plane-webhook",instance="REPLICA"}'
FAILED_CALLS = (
    'apiserver_admission_webhook_fail_open_count{name="pods.gpu.deckhouse.io",instance="REPLICA"}'
)
EXPIRY = 'gpu_admission_certificate_expiry_timestamp_seconds{instance="REPLICA"}'
POOL = 'gpu_pool_capacity{pool="a",kind="%s",instance="REPLICA"}'
RISES, FALLS, UP = "0x9 1x59 0x59", "1x9 0x59 1x59", "1x129"

# An alert, its own labels, and a sample a minute: ten well, sixty in trouble, sixty well again.
STORIES = [
    ("GPUControllerDown", {}, {CONTROLLER: FALLS}),
    ("GPUControllerDown", {}, {CONTROLLER: "1x9 stale _x59 1x59"}),
    ("GPUWebhookFailing", {}, {WEBHOOK: FALLS}),
    ("GPUWebhookFailing", {}, {WEBHOOK: UP, FAILED_CALLS: "0x9 1+1x59 60x59"}),
    ("GPUWebhookFailing", {}, {WEBHOOK: UP, EXPIRY: "9999999x9 86400x59 9999999x59"}),
    ("GPUPoolExhausted", {"pool": "a"}, {POOL % "available": FALLS, POOL % "used": UP}),
    ("GPUCardMissing", {"node": "n"}, {condition("DevicesMissing"): RISES}),
    (
        "GPUCardFaulted",
        {"node": "n"},
        {'gpu_inventory_devices_state{node="n",state="Faulted",instance="REPLICA"}': RISES},
    ),
    ("GPUDriverMissing", {"node": "n"}, {condition("DriverMissing"): RISES}),
    ("GPUToolkitMissing", {"node": "n"}, {condition("ToolkitMissing"): RISES}),
    ("GPUInventoryIncomplete", {"node": "n"}, {condition("InventoryComplete"): FALLS}),
    (
        "GPUStackNotReady",
        {"node": "n"},
        {condition("StackReady"): FALLS, condition("DriverMissing"): "0x129"},
    ),
]


def promtool_test(rule, labels, series, *, fires):
    def filled(text):
        return re.sub(r"\{\{ \$labels\.(\w+) \}\}", lambda match: labels[match[1]], text)

    annotations = {key: filled(text) for key, text in rule["annotations"].items()}
    firing = (
        [{"exp_labels": rule["labels"] | labels, "exp_annotations": annotations}] if fires else []
    )
    return {
        "interval": "1m",
        "input_series": [
            {"series": name.replace("REPLICA", replica), "values": values}
            for name, values in series.items()
            for replica in "ab"
        ],
        "alert_rule_test": [
            {"eval_time": time, "alertname": rule["alert"], "exp_alerts": alerts}
            for time, alerts in (("9m", []), ("10m", []), ("60m", firing), ("120m", []))
        ],
    }


def test_every_alert_fires_once_for_two_replicas_and_clears(helm, prometheus, tmp_path):
    objects = helm.objects(deckhouse())
    rules = alerts_of(objects)
    assert rules.keys() == {name for name, _, _ in STORIES}
    tests = [promtool_test(rules[name], *story, fires=True) for name, *story in STORIES]
    muted = {'gpu_inventory_node_muted{node="n",instance="REPLICA"}': UP}
    tests += [
        promtool_test(rules[name], labels, series | muted, fires=False)
        for name, labels, series in STORIES
        if "node" in labels
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(one(objects, "PrometheusRule")["spec"]))
    suite = {"rule_files": ["rules.yaml"], "tests": tests}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(suite))
    result = subprocess.run(
        [prometheus / "promtool", "test", "rules", "tests.yaml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "SUCCESS" in result.stdout, result.stdout + result.stderr


def test_every_alert_has_its_runbook(helm):
    for name, rule in alerts_of(helm.objects(deckhouse())).items():
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert anchor == name.lower()
        assert f"\n### {name}\n" in (Path(__file__).parents[2] / page).read_text()
