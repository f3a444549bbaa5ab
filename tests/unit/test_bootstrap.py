"""The label that keeps the DaemonSets on a node, and StackReady."""

import pytest

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.sandbox.machines import T4, machine
from tests.support.world import NOW, World, agent_pod, ours

HOST = machine("n", T4)


def pod(component, ready):
    manifest = agent_pod("n", ready, NOW)
    labels = {"app.kubernetes.io/component": component}
    manifest["metadata"] |= {"name": f"{component}-{ready}".lower(), "labels": labels}
    return manifest


def test_known_outlasts_missing_data_and_missing_cards():
    world = World(HOST).settle()
    assert world.known == "true"
    assert world.show(HOST, sources=()).settle().known == "true"
    assert world.show(HOST.without(0)).settle().known == "true"
    assert world.forget("n-gpu-0").settle().known is None


def test_an_unmanaged_node_is_not_labelled():
    world = World(HOST).settle()
    world.labels["gpu.deckhouse.io/enabled"] = "false"
    assert world.settle().known is None


def test_a_node_that_was_cloned_with_the_label_loses_it():
    world = World(machine("n"), sources=("nfd",))
    world.known = "true"
    assert world.settle().known is None


@pytest.mark.parametrize(
    ("daemon_sets", "pods", "verdict", "named"),
    [
        ([], [], ("Unknown", "NotInstalled"), NAMESPACE),
        ([ours("agent", "other"), ours("logs")], [], ("Unknown", "NotInstalled"), NAMESPACE),
        ([ours("gfd", nodeSelector={"a": "b"})], [], ("True", "NothingExpected"), "selects"),
        ([ours("gfd")], [pod("agent", True)], ("False", "PodMissing"), "daemonset gfd"),
        ([ours("gfd"), ours("agent")], [], ("False", "PodMissing"), "daemonset agent"),
        ([ours("gfd")], [pod("gfd", False)], ("False", "PodNotReady"), "pod gfd-false"),
        ([ours("gfd")], [pod("gfd", False), pod("gfd", True)], ("True", "PodsReady"), "gfd"),
        ([ours("gfd")], [pod("gfd", True), pod("dcgm", False)], ("True", "PodsReady"), "gfd"),
    ],
)
def test_stack_ready(daemon_sets, pods, verdict, named):
    world = World(HOST)
    world.daemon_sets, world.pods = daemon_sets, pods
    assert world.settle().verdict("StackReady") == verdict
    assert named in world.condition("StackReady").message


def test_another_components_pod_says_nothing_of_the_agent():
    world = World(HOST)
    world.pods = [pod("gfd", False)]
    assert world.later(minutes=5).settle().verdict("ReadyForPooling") == ("True", "Ready")
