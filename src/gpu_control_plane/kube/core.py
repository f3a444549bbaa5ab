"""The parts of Nodes and Pods that we read."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from gpu_control_plane.kube.conditions import Cause
from gpu_control_plane.kube.names import COMPONENT_LABEL
from gpu_control_plane.kube.objects import Object, Resource, Time, Value, reducer, with_metadata
from gpu_control_plane.kube.scheduling import CORDON, PREFER_NO_SCHEDULE, Taint
from gpu_control_plane.kube.sharing import shared, shared_map


class NodeInfo(Value):
    boot_id: str = msgspec.field(default="", name="bootID")
    container_runtime_version: str = ""


class NodeCondition(Value):
    type: str
    status: str


class NodeStatus(Value):
    node_info: NodeInfo = NodeInfo()
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    allocatable: dict[str, str] = msgspec.field(default_factory=dict)
    conditions: tuple[NodeCondition, ...] = ()


class NodeSpec(Value):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Node(Object):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


NODE_NOT_READY, NODE_CORDONED, NODE_TAINTED = "NodeNotReady", "NodeCordoned", "NodeTainted"
_NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def why_unschedulable(node: Node) -> Cause | None:
    """What keeps new pods off a node. Any other taint may be meant to reserve it for some."""
    taints = [taint for taint in node.spec.taints if taint.effect != PREFER_NO_SCHEDULE]
    if any(c.type == "Ready" and c.status != "True" for c in node.status.conditions) or any(
        taint.key in _NOT_READY_TAINTS for taint in taints
    ):
        return Cause(NODE_NOT_READY, "The Node is not Ready. Check the machine and its kubelet.")
    if node.spec.unschedulable:
        return Cause(NODE_CORDONED, "The node is cordoned.")
    for taint in taints:
        # The cordon's own taint outlasts the cordon by a moment.
        is_kubernetes = taint.key.startswith("node.kubernetes.io/") and taint.key != CORDON.key
        if taint.effect == "NoExecute" or is_kubernetes:
            return Cause(NODE_TAINTED, f"The taint {taint} keeps pods off the node.")
    return None


class ClaimReference(NamedTuple):
    name: str
    is_template: bool


class PodSpec(Value):
    node_name: str = ""


class PodCondition(Value):
    type: str
    status: str
    last_transition_time: Time | None = None


class PodStatus(Value):
    conditions: tuple[PodCondition, ...] = ()


class Pod(Object):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def component(self) -> str:
        return self.metadata.labels.get(COMPONENT_LABEL, "")

    @property
    def is_ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    def unready_since(self) -> datetime | None:
        if self.is_ready:
            return None
        ready = next((c for c in self.status.conditions if c.type == "Ready"), None)
        return (ready.last_transition_time if ready else None) or self.metadata.creation_timestamp


# Longer annotations are other programs' documents, such as NFD's list of its labels.
# Only their keys are kept.
_LONGEST_KEPT = 400
_NO_ANNOTATIONS: dict[str, str] = {}


def _reduce_node(node: Node) -> Node:
    annotations = {
        k: v if len(v) <= _LONGEST_KEPT else "" for k, v in node.metadata.annotations.items()
    }
    status = node.status
    # Any other condition means something only while it is true.
    kept = tuple(c for c in status.conditions if c.type == "Ready" or c.status == "True")
    status = NodeStatus(
        status.node_info, shared_map(status.capacity), shared_map(status.allocatable), shared(kept)
    )
    reduced = Node(node.metadata, shared(node.spec), status)
    return with_metadata(
        reduced, labels=shared_map(node.metadata.labels), annotations=shared_map(annotations)
    )


def _reduce_pod(pod: Pod) -> Pod:
    ready = tuple(condition for condition in pod.status.conditions if condition.type == "Ready")
    reduced = Pod(pod.metadata, shared(pod.spec), shared(PodStatus(ready)))
    return with_metadata(
        reduced,
        namespace=shared(pod.metadata.namespace),
        uid="",
        creation_timestamp=None if pod.is_ready else pod.metadata.creation_timestamp,
        labels=_only_component(pod.component),
        annotations=_NO_ANNOTATIONS,
        owner_references=(),
    )


@lru_cache(maxsize=64)
def _only_component(component: str) -> dict[str, str]:
    return {COMPONENT_LABEL: component}


NODES = Resource("v1", "Node", "nodes", reducer(Node, _reduce_node))
PODS = Resource("v1", "Pod", "pods", reducer(Pod, _reduce_pod))
