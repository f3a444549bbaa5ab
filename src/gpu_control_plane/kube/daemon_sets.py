"""A DaemonSet, reduced on arrival to where its pods go."""

from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.objects import Object, Resource, Value, decoder, with_metadata
from gpu_control_plane.kube.scheduling import Placement


class DaemonSet(Object, frozen=True):
    placement: Placement = Placement()
    running: bool = False
    """It has a ready pod. A count would make each of its pods a change to the cluster."""

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    def selects(self, node: Node) -> bool:
        wanted = self.placement.selects(node.metadata.name, node.metadata.labels)
        return wanted and not self.metadata.deletion_timestamp


class _Template(Value, frozen=True):
    spec: Placement


class _Spec(Value, frozen=True):
    template: _Template


class _Status(Value, frozen=True):
    number_ready: int = 0


class _Whole(Object, frozen=True):
    spec: _Spec
    status: _Status = _Status()


_decode = decoder(_Whole)


def _reduce(data: bytes) -> DaemonSet:
    whole = _decode(data)
    reduced = DaemonSet(whole.metadata, whole.spec.template.spec, whole.status.number_ready > 0)
    return with_metadata(reduced, labels={}, annotations={}, generation=0)


DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets", _reduce)
