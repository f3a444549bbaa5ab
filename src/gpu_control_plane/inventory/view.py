"""Everything in the cluster that concerns one node."""

from collections.abc import Iterable
from typing import Any, Self

from gpu_control_plane.api.backup import BACKUPS, GPUDecisionBackup
from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import (
    AGENT_COMPONENT,
    BOOTSTRAP,
    IDENTITY_ANNOTATION,
    DeviceLabel,
    split_device_name,
)
from gpu_control_plane.api.nfd import NODE_NAME_LABEL
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState, NodeStateStatus
from gpu_control_plane.api.pool import POOLS, GPUPool
from gpu_control_plane.dra.claims import CLAIMS, Claim
from gpu_control_plane.dra.slices import SLICES, Slice, of_the_driver
from gpu_control_plane.inventory.sources.features import FEATURES, Feature
from gpu_control_plane.kube.core import NODES, PODS, Node, Pod
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS, DaemonSet
from gpu_control_plane.kube.names import COMPONENT_LABEL, label_value
from gpu_control_plane.kube.objects import EVERYTHING, Object, Query, Resource, T, Value


def inputs(namespace: str, node: str = "") -> dict[Resource[Any], Query]:
    """What views are made of: those of every node, or that of one."""

    def only(selector: str) -> str:
        return selector if node else ""

    by_name = Query(fields=only(f"metadata.name={node}"))
    components = f"{COMPONENT_LABEL} in ({','.join(BOOTSTRAP)})"
    return {
        NODES: by_name,
        FEATURES: Query(
            labels=only(f"{NODE_NAME_LABEL}={label_value(node)}"), page_size=20, may_lag=True
        ),
        PODS: Query(namespace, components, fields=only(f"spec.nodeName={node}")),
        DAEMON_SETS: EVERYTHING,
        DEVICES: Query(labels=only(f"{DeviceLabel.NODE}={label_value(node)}")),
        NODE_STATES: by_name,
        POOLS: EVERYTHING,
    }


def watched(namespace: str) -> dict[Resource[Any], Query]:
    """What the controller needs before it plans. Only it reads the backups, and every claim."""
    return inputs(namespace) | {
        FEATURES: Query(namespace),
        SLICES: of_the_driver(),
        CLAIMS: EVERYTHING,
        BACKUPS: EVERYTHING,
    }


def nfd_features(namespace: str, node: str = "") -> Query:
    """The NodeFeatures that `watched` leaves out. They are twenty times the size of a report."""
    return inputs(namespace, node)[FEATURES]._replace(fields=f"metadata.namespace!={namespace}")


def node_key(obj: Object) -> str:
    """The one node that an object concerns, or else "".

    It is the node's name as a label can hold it, because that is all a NodeFeature has. A
    device's comes from its name, which nobody can edit.
    """
    match obj:
        case GPUDevice():
            return label_value(split_device_name(obj.metadata.name)[0])
        case Feature():
            return obj.node
        case Slice() | Claim():
            return label_value(obj.node)
        case DaemonSet() | GPUPool():
            return ""
        case Pod():
            return label_value(obj.spec.node_name)
        case GPUDecisionBackup():
            return label_value(obj.spec.node_name)
    return label_value(obj.metadata.name)


class ClusterFacts(Value):
    """All that a node's plan knows of the rest of the cluster."""

    daemon_sets: tuple[DaemonSet, ...] = ()
    has_ordinary_node: bool | None = False
    """None until NFD's features of every node have been read."""
    pools: tuple[GPUPool, ...] = ()
    """Ranked."""


class NodeView(Value):
    namespace: str
    """Ours: the only one whose reports and bootstrap pods count."""
    cluster: ClusterFacts
    node: Node | None = None
    features: tuple[Feature, ...] = ()
    pods: tuple[Pod, ...] = ()
    state: GPUNodeState | None = None
    devices: tuple[GPUDevice, ...] = ()
    manifests: tuple[GPUDevice, ...] = ()
    """The devices that someone else has made, and that no card has adopted."""
    backups: tuple[GPUDecisionBackup, ...] = ()
    # What others have deleted since the last plan. It may hold a decision that we had not copied.
    deleted_state: GPUNodeState | None = None
    deleted_devices: tuple[GPUDevice, ...] = ()
    node_refusal: str = ""
    """Why the API server has just refused our change to the Node."""
    slices: tuple[Slice, ...] = ()
    claims: tuple[Claim, ...] = ()

    @property
    def node_name(self) -> str:
        """Also of a Node that is gone, from whatever of ours it has left."""
        if named := self.node or self.state or self.deleted_state:
            return named.metadata.name
        if self.backups:
            return self.backups[0].spec.node_name
        return (*self.devices, *self.manifests, *self.deleted_devices)[0].node_name

    @property
    def status(self) -> NodeStateStatus:
        """Empty for a node that has no GPUNodeState."""
        return self.state.status if self.state else NodeStateStatus()

    @property
    def agent_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.component == AGENT_COMPONENT]

    @property
    def our_daemon_sets(self) -> list[DaemonSet]:
        return [d for d in self.cluster.daemon_sets if d.metadata.namespace == self.namespace]

    @classmethod
    def of(
        cls,
        namespace: str,
        cluster: ClusterFacts,
        objects: Iterable[Object],
        deleted: Iterable[Object] = (),
    ) -> Self:
        objects = sorted(objects, key=lambda obj: (obj.metadata.namespace, obj.metadata.name))
        deleted = list(deleted)
        state = next(iter(of_kind(GPUNodeState, objects)), None)
        devices = of_kind(GPUDevice, objects)
        return cls(
            namespace,
            cluster,
            node=next(iter(of_kind(Node, objects)), None),
            features=of_kind(Feature, objects),
            pods=tuple(pod for pod in of_kind(Pod, objects) if pod.metadata.namespace == namespace),
            state=state,
            devices=tuple(d for d in devices if not _is_manifest(d, state)),
            manifests=tuple(d for d in devices if _is_manifest(d, state)),
            backups=of_kind(GPUDecisionBackup, objects),
            slices=of_kind(Slice, objects),
            claims=of_kind(Claim, objects),
            deleted_state=next(iter(of_kind(GPUNodeState, deleted)), None),
            deleted_devices=tuple(
                d for d in of_kind(GPUDevice, deleted) if not _is_manifest(d, state)
            ),
        )


def _is_manifest(device: GPUDevice, state: GPUNodeState | None) -> bool:
    """An exported or restored device says who it is, but the record knows which cards have left."""
    if device.has_card or IDENTITY_ANNOTATION not in device.metadata.annotations:
        return not device.has_card
    status = state.status if state else NodeStateStatus()
    left = {entry.name for entry in status.missing_devices} | {
        r.name for r in status.reserved_names
    }
    return device.metadata.name in left - {entry.name for entry in status.known_devices}


def of_kind(kind: type[T], objects: Iterable[Object]) -> tuple[T, ...]:
    return tuple(obj for obj in objects if isinstance(obj, kind))
