"""What the links of a node's chain are judged on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpu_control_plane.api.conditions import NodeCondition
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import serves_pools
from gpu_control_plane.api.node_state import MissingDevice
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.api.report import Report
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.diagnosis.counts import Counts
from gpu_control_plane.diagnosis.findings import Finding
from gpu_control_plane.diagnosis.uuids import UUIDs
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.conditions import Condition, find
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.dra import DeviceTaintRule
from gpu_control_plane.kube.objects import JSON


@dataclass(frozen=True)
class Case:
    view: NodeView
    node: Node
    devices: Sequence[GPUDevice]
    settings: Settings
    gpu_module: JSON | None
    """Deckhouse's Module `gpu`."""
    # The link `plugin` needs none of the rest.
    missing: Sequence[MissingDevice] = ()
    pools: Sequence[GPUPool] = ()
    counts: Counts = field(default_factory=lambda: Counts(0, None, None, {}, ()))
    report: Report | None = None
    uuids: UUIDs = field(default_factory=UUIDs)
    worker: Finding | None = None
    """What is wrong with NFD's worker on the node."""
    taint_rules: Sequence[DeviceTaintRule] = ()

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def serves_pools(self) -> bool:
        return serves_pools(self.node.metadata.labels)

    @property
    def is_under_dra(self) -> bool:
        return self.view.status.is_under_dra

    @property
    def poolable(self) -> list[GPUDevice]:
        """A card that is passed through is not meant for a pool."""
        return [device for device in self.devices if not device.status.hardware.is_passthrough]

    def condition(self, type_: NodeCondition) -> Condition:
        found = find(self.view.status.conditions, type_)
        return found or Condition(type_, "Unknown", "NotReported", "Nothing has reported.")

    def on_the_node(self, command: str) -> str:
        return f"{command}   # on {self.name}"

    def list_all_pods(self) -> str:
        return f"kubectl get pods --all-namespaces --field-selector spec.nodeName={self.name}"

    def list_pods(self, component: str) -> str:
        return (
            f"kubectl --namespace {self.view.namespace} describe pods --field-selector "
            f"spec.nodeName={self.name} --selector app.kubernetes.io/component={component}"
        )
