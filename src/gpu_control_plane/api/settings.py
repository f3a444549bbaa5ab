"""The module's settings, with their defaults."""

from datetime import timedelta
from typing import Annotated, Literal

import msgspec

from gpu_control_plane.api.durations import DURATION, parse_duration
from gpu_control_plane.api.names import GROUP
from gpu_control_plane.kube.names import DNS_LABEL, DNS_SUBDOMAIN, QUALIFIED_NAME
from gpu_control_plane.kube.objects import Value, doc
from gpu_control_plane.kube.scheduling import Taint
from gpu_control_plane.kube.selectors import LabelKey, LabelSelector, LabelValue

Duration = Annotated[
    str, msgspec.Meta(pattern=DURATION, title="a duration in s, m or h, such as 30s or 720h")
]
ResourceName = Annotated[
    str, msgspec.Meta(pattern=QUALIFIED_NAME, title="a resource name, such as example.com/gpu")
]
ObjectName = Annotated[
    str, msgspec.Meta(pattern=rf"^{DNS_SUBDOMAIN}$", title="an object's name, in lower case")
]
NamespacedName = Annotated[
    str, msgspec.Meta(pattern=rf"^{DNS_LABEL}/{DNS_SUBDOMAIN}$", title="namespace/name")
]
Image = Annotated[str, msgspec.Meta(pattern=r"^\S+$", title="an image reference")]


class Section(Value, frozen=True, omit_defaults=False):
    """Settings print in full, so that the defaults show."""


class BadField(ValueError):
    """A rule between fields, or one that no schema can state, is broken."""

    def __init__(self, field: str, problem: object) -> None:
        super().__init__(f"{field}: {problem}")


class ManagedNodes(Section, frozen=True):
    label_key: Annotated[LabelKey, doc("The Node label that switches management on or off.")] = (
        f"{GROUP}/enabled"
    )
    enabled_by_default: Annotated[bool, doc("Whether a node without the label is managed.")] = True


class DeviceApproval(Section, frozen=True):
    mode: Annotated[
        Literal["Manual", "Automatic", "Selector"],
        doc("Which cards are approved while their spec.approved is unset."),
    ] = "Manual"
    selector: Annotated[
        LabelSelector | None, doc("In Selector mode, the GPUDevice labels to approve.")
    ] = None

    def __post_init__(self) -> None:
        if self.mode == "Selector" and self.selector is None:
            raise BadField("selector", "is required in Selector mode; {} selects every card")


class Scheduling(Section, frozen=True):
    default_strategy: Annotated[Literal["Spread", "BinPack"], doc("How to place pool pods.")] = (
        "Spread"
    )
    topology_key: Annotated[LabelKey, doc("The Node label to spread over.")] = (
        "topology.kubernetes.io/zone"
    )


class Inventory(Section, frozen=True):
    resync_period: Annotated[Duration, doc("How often every node is planned from the cache.")] = (
        "30s"
    )
    retention: Annotated[
        Duration, doc("How long decisions outlive a deleted Node or a replaced card.")
    ] = "720h"

    def __post_init__(self) -> None:
        _check_duration("resyncPeriod", self.resync_period, shortest="1s")
        _check_duration("retention", self.retention, shortest="0s")

    @property
    def resync_every(self) -> timedelta:
        return parse_duration(self.resync_period)

    @property
    def retain_for(self) -> timedelta:
        return parse_duration(self.retention)


def _check_duration(field: str, text: str, shortest: str) -> None:
    try:
        parse_duration(text, shortest)
    except ValueError as error:
        raise BadField(field, error) from error


class Monitoring(Section, frozen=True):
    service_monitor: Annotated[bool, doc("Whether to install Prometheus and Grafana objects.")] = (
        True
    )


class TaintSettings(Section, frozen=True):
    key: Annotated[LabelKey, doc("The taint's key.")] = "nvidia.com/gpu"
    value: Annotated[LabelValue, doc("The taint's value.")] = "present"
    effect: Annotated[Literal["NoSchedule", "PreferNoSchedule"], doc("The taint's effect.")] = (
        "NoSchedule"
    )

    def __post_init__(self) -> None:
        if self.key.startswith("node.kubernetes.io/"):
            raise BadField(
                "key", "Kubernetes adds and removes the taints under node.kubernetes.io/"
            )

    def as_taint(self) -> Taint:
        return Taint(self.key, self.effect, self.value)


class Isolation(Section, frozen=True):
    enabled: Annotated[bool, doc("Whether to keep ordinary pods off GPU nodes.")] = True
    taint: Annotated[TaintSettings, doc("The taint of GPU nodes.")] = TaintSettings()
    extra_resources: Annotated[
        tuple[ResourceName, ...], doc("Further resources that make a pod a GPU pod.")
    ] = ()
    device_classes: Annotated[
        tuple[ObjectName, ...], doc("The DRA device classes whose claims make a pod a GPU pod.")
    ] = ("gpu.nvidia.com", "mig.nvidia.com")
    ignore_daemon_sets: Annotated[
        tuple[NamespacedName, ...], doc("DaemonSets that the taint may keep off GPU nodes.")
    ] = ()


class NodeFeatureDiscovery(Section, frozen=True):
    external: Annotated[bool, doc("NFD runs, but not as a Deckhouse module.")] = False


class Component(Section, frozen=True):
    enabled: Annotated[bool, doc("Whether to run it.")] = True
    image: Annotated[Image | None, doc("An image to use instead of the default.")] = None


class Bootstrap(Section, frozen=True):
    gfd: Annotated[Component, doc("GPU Feature Discovery.")] = Component()
    dcgm: Annotated[Component, doc("The DCGM hostengine.")] = Component()
    dcgm_exporter: Annotated[Component, doc("dcgm-exporter.")] = Component()
    device_plugin: Annotated[Component, doc("NVIDIA's device plugin.")] = Component()
    mig_manager: Annotated[Component, doc("MIG manager.")] = Component()


class Settings(Section, frozen=True):
    high_availability: Annotated[
        bool | None, doc("Whether to run two replicas. Unset: the platform decides.")
    ] = None
    managed_nodes: Annotated[ManagedNodes, doc("Which nodes are managed.")] = ManagedNodes()
    device_approval: Annotated[DeviceApproval, doc("The approval policy.")] = DeviceApproval()
    scheduling: Annotated[Scheduling, doc("Placement hints for pool pods.")] = Scheduling()
    inventory: Annotated[Inventory, doc("The timing of the inventory.")] = Inventory()
    monitoring: Annotated[Monitoring, doc("Prometheus and Grafana.")] = Monitoring()
    isolation: Annotated[Isolation, doc("Taints and tolerations.")] = Isolation()
    runtime_class_name: Annotated[
        ObjectName | None, doc("NVIDIA's RuntimeClass, if that runtime is not the default.")
    ] = None
    node_feature_discovery: Annotated[NodeFeatureDiscovery, doc("How NFD is installed.")] = (
        NodeFeatureDiscovery()
    )
    bootstrap: Annotated[Bootstrap, doc("NVIDIA's components on GPU nodes.")] = Bootstrap()
