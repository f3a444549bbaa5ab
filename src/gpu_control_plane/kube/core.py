"""The parts of Nodes and Pods that we read."""

import sys
from datetime import datetime

import msgspec

from gpu_control_plane.kube.names import COMPONENT_LABEL
from gpu_control_plane.kube.objects import Object, Resource, Time, Value, decoder, with_metadata
from gpu_control_plane.kube.scheduling import Taint


class NodeInfo(Value, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")
    container_runtime_version: str = ""


class NodeStatus(Value, frozen=True):
    node_info: NodeInfo = NodeInfo()
    capacity: dict[str, str] = msgspec.field(default_factory=dict)
    allocatable: dict[str, str] = msgspec.field(default_factory=dict)


class NodeSpec(Value, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


class PodSpec(Value, frozen=True):
    node_name: str = ""


class PodCondition(Value, frozen=True):
    type: str
    status: str
    last_transition_time: Time | None = None


class PodStatus(Value, frozen=True):
    conditions: tuple[PodCondition, ...] = ()


class Pod(Object, frozen=True):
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
_LONGEST_KEPT = 400

_decode_node, _decode_pod = decoder(Node), decoder(Pod)


def _reduce_node(data: bytes) -> Node:
    node = _decode_node(data)
    # The nodes of a fleet have a hundred labels each, and nearly all of them in common.
    labels = {sys.intern(key): sys.intern(value) for key, value in node.metadata.labels.items()}
    annotations = {k: v for k, v in node.metadata.annotations.items() if len(v) <= _LONGEST_KEPT}
    return with_metadata(node, labels=labels, annotations=annotations)


def _reduce_pod(data: bytes) -> Pod:
    pod = _decode_pod(data)
    ready = tuple(condition for condition in pod.status.conditions if condition.type == "Ready")
    labels = {COMPONENT_LABEL: sys.intern(pod.component)}
    reduced = Pod(pod.metadata, pod.spec, PodStatus(ready))
    return with_metadata(reduced, labels=labels, annotations={}, owner_references=())


NODES = Resource("v1", "Node", "nodes", _reduce_node)
PODS = Resource("v1", "Pod", "pods", _reduce_pod)
