"""Settings, bare and in a ModuleConfig."""

import re
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from gpu_control_plane.api.config import BadSettings, parse_config
from gpu_control_plane.api.durations import parse_duration
from gpu_control_plane.api.settings import DeviceApproval, Settings
from tests.support.settings import ACCEPTED, REFUSED

AUTOMATIC = Settings(device_approval=DeviceApproval("Automatic"))
HEAD = (
    "apiVersion: deckhouse.io/v1alpha1\nkind: ModuleConfig\nmetadata: {name: gpu-control-plane}\n"
)
SETTINGS = "settings: {deviceApproval: {mode: Automatic}}"


def parse(text):
    return parse_config(list(yaml.safe_load_all(text)))


def test_the_manuals_defaults_are_the_defaults_and_its_examples_are_valid():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    defaults, *examples = map(parse, re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL))
    assert defaults == (Settings(), None)
    assert {example.warning for example in examples} == {None}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("{}", Settings()),
        ("inventory:\nhighAvailability:", Settings()),
        ("deviceApproval: {mode: Automatic}", AUTOMATIC),
        (HEAD + "spec: {enabled: true}", Settings()),
        (HEAD + f"spec: {{version: 1, {SETTINGS}}}", AUTOMATIC),
        (f"kind: Namespace\n---\n{HEAD}spec: {{version: 1, {SETTINGS}}}", AUTOMATIC),
    ],
)
def test_good_settings(text, settings):
    assert parse(text) == (settings, None)


@pytest.mark.parametrize("text", ACCEPTED)
def test_the_controller_accepts_the_shared_cases(text):
    assert parse(text).warning is None


@pytest.mark.parametrize(
    "body",
    [
        f"spec: {{enabled: true}}\nversion: 1\n{SETTINGS}",
        f"version: 1\n{SETTINGS}",
        f"spec: {{{SETTINGS}}}",
    ],
)
def test_a_module_config_that_a_cluster_would_refuse_is_read_as_meant(body):
    settings, warning = parse(HEAD + body)
    first_line, corrected = warning.split("\n", 1)
    assert settings == AUTOMATIC
    assert "a cluster would refuse" in first_line
    assert parse(corrected) == (AUTOMATIC, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *REFUSED,
        ("[1]", "expected a mapping"),
        ("{}\n---\n{}", "holds 2 documents"),
        (HEAD + "spec: {setings: {}}", "spec.setings: unknown field (did you mean settings?)"),
        (HEAD + "spec: {version: 2}", "spec.version: 2 is not allowed; allowed: 1"),
        (HEAD + "spec: {settings: {inventory: 1}}", "spec.settings.inventory: 1 is not allowed"),
        (HEAD + f"spec: {{{SETTINGS}}}\n{SETTINGS}", "both inside spec and beside it"),
        (HEAD.replace("gpu-control-plane", "other"), "found ModuleConfig other"),
    ],
)
def test_bad_settings_are_refused_with_the_path_and_what_is_allowed(text, message):
    with pytest.raises(BadSettings, match=re.escape(message)):
        parse(text)


def test_every_fault_is_named_at_once():
    with pytest.raises(BadSettings) as error:
        parse("a: 1\nscheduling: {defaultStrategy: x}")
    assert [line.split(":")[0] for line in str(error.value).splitlines()] == [
        "a",
        "scheduling.defaultStrategy",
    ]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("1h30m", 5400), ("1.5h", 5400), ("1m500ms", 60.5), (".5s", 0.5)],
)
def test_go_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)
