"""docs/getting-started.md, followed as a newcomer follows it.

The commands, the files to save and the expected output all come from the page.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.cluster import until

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent
PAGE = (CHECKOUT / "docs/getting-started.md").read_text()
SANDBOX, OWN_CLUSTER = PAGE.split("\n## On your own cluster\n")

# What needs more than an API server, and the test that runs it: `make e2e` builds its image so.
NOT_RUN_HERE = {
    "make image IMAGE=registry.example.com/gpu-control-plane": (
        "tests/e2e/test_install.py::test_install_upgrade_and_uninstall"
    )
}
# These change nothing, so they are repeated until the controller has caught up.
READS = re.compile(r"gpuctl (status|devices|pools|explain|inspect|doctor)\b")
# The server's version, and words that an older kubectl does not print.
BY_RELEASE = re.compile(r"(?<=\bv1\.)\d\d\.\d+|(?<= deleted) from \S+ namespace")


class Step(NamedTuple):
    command: str
    shown: str

    def is_shown_by(self, output):
        """`...` stands for any lines, or after other text for the rest of its line."""
        pattern = ""
        for line in BY_RELEASE.sub("", self.shown).splitlines():
            if line == "...":
                pattern += r"(?:.*\n)*"
            else:
                pattern += re.escape(line.removesuffix("...")) + ".*" * line.endswith("...") + "\n"
        return re.fullmatch(pattern, BY_RELEASE.sub("", output))


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def steps(text):
    for block in blocks(text, "console"):
        before, *commands = re.split(r"^\$ ", block, flags=re.MULTILINE)
        assert not before, "this output belongs to no command"
        yield from (Step(*command.split("\n", 1)) for command in commands)


class Terminal:
    """A shell with the page's files. It finds none of the developer's clusters or programs."""

    def __init__(self, home):
        self._home = home
        self.exports = []
        (home / "module").symlink_to(CHECKOUT / "module")
        for manifest in blocks(PAGE, "yaml"):
            (home / re.match(r"# (\S+)\n", manifest)[1]).write_text(manifest)

    async def follow(self, step):
        if step.command in NOT_RUN_HERE:
            assert step.shown == "...\n", "nothing checks this output"
            return
        if step.command.startswith("export "):
            self.exports.append(step.command)
        if READS.match(step.command):
            await until(lambda: self._difference(step), "")
        else:
            assert self._difference(step) == ""

    def _difference(self, step):
        result = subprocess.run(
            ["/bin/sh", "-c", "\n".join([*self.exports, step.command])],
            cwd=self._home,
            env={"HOME": str(self._home), "PATH": "/nonexistent", "KUBECONFIG": "/nonexistent"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        status = 1 if "the first broken link" in step.shown else 0
        if result.returncode == status and step.is_shown_by(result.stdout):
            return ""
        return f"$ {step.command}\n{result.stdout}exit status {result.returncode}"


@pytest.fixture
def terminal(tmp_path):
    (tmp_path / "home").mkdir()
    return Terminal(tmp_path / "home")


def test_the_page_has_no_command_that_goes_unchecked():
    assert set(re.findall(r"^ *```(.+)", PAGE, re.MULTILINE)) == {"console", "yaml"}
    assert PAGE.count("```") == 2 * len(blocks(PAGE, "(?:console|yaml)"))
    assert NOT_RUN_HERE.keys() <= {step.command for step in steps(PAGE)}
    for test in NOT_RUN_HERE.values():
        file, name = test.split("::")
        assert f"def {name}(" in (CHECKOUT / file).read_text()


@pytest.mark.long
async def test_the_first_day_in_the_sandbox(terminal, binaries, tmp_path):
    start, *rest = steps(SANDBOX)
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "KUBEBUILDER_ASSETS": str(binaries),
        # Use the environment that runs the tests, and never install into it.
        "MAKEFLAGS": f"READY= BIN={PROGRAMS}",
    }
    log = tmp_path / "sandbox.log"
    with log.open("w") as output:
        make = subprocess.Popen(
            start.command.split(), cwd=CHECKOUT, env=env, stdout=output, stderr=output
        )
    try:
        await until(lambda: "Ctrl-C" in log.read_text() or make.poll() is not None)
        assert start.is_shown_by(log.read_text()), log.read_text()
        terminal.exports += re.findall("^export .*", log.read_text(), re.MULTILINE)
        for step in rest:
            await terminal.follow(step)
    finally:
        make.terminate()  # It passes the signal on, and waits for the sandbox.
        make.wait()


@pytest.mark.long
async def test_the_first_day_on_a_cluster_of_ones_own(terminal, bare_cluster, tmp_path):
    cluster = bare_cluster
    add_nodes_and_nfd(cluster)
    (tmp_path / "home/.kube").mkdir()
    (tmp_path / "home/.kube/config").symlink_to(cluster.plane.kubeconfig)
    terminal.exports.append(f"export PATH={PROGRAMS}:{cluster.plane.binaries}")
    for step in steps(OWN_CLUSTER):
        await terminal.follow(step)
        if step.command.startswith("helm install"):
            # No kubelet starts the chart's pods. The API server must not dial the webhook's
            # Service, and a report and a local process stand in for the agent and the controller.
            cluster.kubectl("delete", "mutatingwebhookconfiguration", "gpu-control-plane")
            create(cluster, agents_report())
            await cluster.controller()


NFD = "nfd.k8s-sigs.io"
H100 = {"vendor": "10de", "device": "2330", "class": "0302"}


def create(cluster, *objects):
    file = cluster.file({"apiVersion": "v1", "kind": "List", "items": objects})
    cluster.kubectl("create", "--validate=false", "-f", file)


def add_nodes_and_nfd(cluster):
    """One node with two cards and one with none, as kubelet and NFD would describe them."""
    crds = nfd_crd("NodeFeature", "Namespaced"), nfd_crd("NodeFeatureRule", "Cluster")
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    create(cluster, *crds, account, a_node("worker-1"), a_node("worker-2"))
    # `wait --for=condition` fails on an object that has no conditions yet.
    cluster.kubectl("wait", "--for=jsonpath={.status.acceptedNames.kind}", "crds", "--all")
    cluster.kubectl("wait", "--for=condition=Established", "crds", "--all")
    features = {"instances": {"pci.device": instances(H100, H100)}}
    create(cluster, node_feature("worker-1", "default", features))


def nfd_crd(kind, scope):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{NFD}"},
        "spec": {
            "group": NFD,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }


def a_node(name):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux"}},
        "status": {
            "nodeInfo": {"bootID": "1"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def agents_report():
    node = {"bootID": "1", "driver": "ready", "toolkit": "ready", "cuda": "ready"}
    card = H100 | {"product": "NVIDIA H100 80GB HBM3", "memoryMiB": "81559"}
    cards = (
        card | {"address": f"0000:0{i}:00.0", "uuid": f"GPU-00000000-0000-0000-0000-{i:012}"}
        for i in (1, 2)
    )
    features = {
        "attributes": {"gpu.node": {"elements": node}},
        "instances": {"gpu.device": instances(*cards)},
    }
    return node_feature("gpu-agent-worker-1", "d8-gpu-control-plane", features)


def node_feature(name, namespace, features):
    labels = {"nfd.node.kubernetes.io/node-name": "worker-1"}
    return {
        "apiVersion": f"{NFD}/v1alpha1",
        "kind": "NodeFeature",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"features": features},
    }


def instances(*attributes):
    return {"elements": [{"attributes": each} for each in attributes]}
