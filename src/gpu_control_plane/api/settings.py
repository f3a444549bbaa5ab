"""The module's settings, with their defaults. `rules.py` has what no schema can state."""

from datetime import timedelta
from typing import Annotated, Literal

import msgspec

from gpu_control_plane.api.durations import DURATION, parse_duration
from gpu_control_plane.api.hardware import MIGProfile
from gpu_control_plane.api.names import GROUP, OUR_CLASSES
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
AbsolutePath = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^/$|^(/[-_A-Za-z0-9][-._A-Za-z0-9]*)+/?$",
        title="an absolute path, such as /run/nvidia/driver",
    ),
]
SystemdService = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^[-_.:@A-Za-z0-9]+\.service$", title="a systemd unit, such as nvidia-dcgm.service"
    ),
]
Quantity = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$", title="a quantity, such as 100m or 1Gi"
    ),
]
Count = Annotated[
    int, msgspec.Meta(title="a whole number, 0 or more", extra_json_schema={"minimum": 0})
]
Positive = Annotated[
    int, msgspec.Meta(title="a whole number, 1 or more", extra_json_schema={"minimum": 1})
]
_SHARE = "(100|[1-9]?[0-9])%"
Share = Annotated[str, msgspec.Meta(pattern=f"^{_SHARE}$", title="a percentage, such as 20%")]
NumberOrShare = Annotated[
    int | str,
    msgspec.Meta(
        title="a whole number, 1 or more, or a percentage such as 5%",
        extra_json_schema={"minimum": 1, "pattern": f"^({_SHARE}|[1-9][0-9]{{0,8}})$"},
    ),
]


class Section(Value, omit_defaults=False):
    """Settings print in full, so that the defaults show."""


class ManagedNodes(Section):
    label_key: Annotated[LabelKey, doc("The Node label that switches management on or off.")] = (
        f"{GROUP}/enabled"
    )
    enabled_by_default: Annotated[bool, doc("Whether a node without the label is managed.")] = True


class DeviceApproval(Section):
    mode: Annotated[
        Literal["Manual", "Automatic", "Selector"],
        doc("Which cards are approved while their spec.approved is unset."),
    ] = "Manual"
    selector: Annotated[
        LabelSelector | None, doc("In Selector mode, the GPUDevice labels to approve.")
    ] = None


class Scheduling(Section):
    default_strategy: Annotated[Literal["Spread", "BinPack"], doc("How to place pool pods.")] = (
        "Spread"
    )
    topology_key: Annotated[LabelKey, doc("The Node label to spread over.")] = (
        "topology.kubernetes.io/zone"
    )


class Pools(Section):
    device_list_strategy: Annotated[
        Literal["auto", "envvar", "volume-mounts", "cdi"],
        doc("How a pool's pod gets its cards. auto takes the first of the others that works."),
    ] = "auto"


class Inventory(Section):
    resync_period: Annotated[
        Duration, doc("How often unsettled nodes, and 32 others, are planned again.")
    ] = "30s"
    retention: Annotated[
        Duration, doc("How long decisions outlive a deleted Node or a replaced card.")
    ] = "720h"
    history_retention: Annotated[
        Duration, doc("How long a card's history outlives its newest entry.")
    ] = "8760h"

    @property
    def resync_every(self) -> timedelta:
        return parse_duration(self.resync_period)

    @property
    def retain_for(self) -> timedelta:
        return parse_duration(self.retention)


class RepairSettings(Section):
    mode: Annotated[
        Literal["Report", "Evict", "Reset", "Reboot"],
        doc("What is done about every fault. Each mode adds to the one before it."),
    ] = "Report"
    on_request: Annotated[
        bool,
        doc(
            "Whether the chart grants what `gpuctl repair` needs also in a milder mode than Reset."
        ),
    ] = False
    max_nodes: Annotated[
        NumberOrShare,
        doc("How many GPU nodes may be drained, reset or rebooted at once; at least one."),
    ] = "5%"
    stop_above: Annotated[
        Share,
        doc("Nothing starts while more than this share of GPU nodes, and over 3, have a fault."),
    ] = "20%"
    drain_timeout: Annotated[Duration, doc("How long the holders of a card may take to leave.")] = (
        "30m"
    )
    max_faults: Annotated[
        Positive, doc("So many faults within the window make a card ReplacementRequired.")
    ] = 3
    window: Annotated[Duration, doc("The time within which maxFaults counts.")] = "168h"

    @property
    def may_evict(self) -> bool:
        return self.mode != "Report" or self.on_request

    @property
    def may_reset(self) -> bool:
        return self.mode in ("Reset", "Reboot") or self.on_request


class Monitoring(Section):
    service_monitor: Annotated[bool, doc("Whether to install Prometheus and Grafana objects.")] = (
        True
    )
    labels: Annotated[
        dict[LabelKey, LabelValue], doc("Labels by which your Prometheus selects those objects.")
    ] = msgspec.field(default_factory=dict)


class TaintSettings(Section):
    key: Annotated[LabelKey, doc("The taint's key.")] = "nvidia.com/gpu"
    value: Annotated[LabelValue, doc("The taint's value.")] = "present"
    effect: Annotated[Literal["NoSchedule", "PreferNoSchedule"], doc("The taint's effect.")] = (
        "NoSchedule"
    )

    def as_taint(self) -> Taint:
        return Taint(self.key, self.effect, self.value)


class Isolation(Section):
    enabled: Annotated[bool, doc("Whether to keep ordinary pods off GPU nodes.")] = True
    taint: Annotated[TaintSettings, doc("The taint of GPU nodes.")] = TaintSettings()
    extra_resources: Annotated[
        tuple[ResourceName, ...], doc("Further resources that make a pod a GPU pod.")
    ] = ()
    device_classes: Annotated[
        tuple[ObjectName, ...],
        doc("The DRA device classes whose claims make a pod a GPU pod, beside our own two."),
    ] = ("gpu.nvidia.com", "mig.nvidia.com")
    ignore_daemon_sets: Annotated[
        tuple[NamespacedName, ...], doc("DaemonSets that the taint may keep off GPU nodes.")
    ] = ()

    @property
    def gpu_classes(self) -> tuple[str, ...]:
        return (*self.device_classes, *OUR_CLASSES)


class NodeFeatureDiscovery(Section):
    external: Annotated[bool, doc("NFD runs, but not as a Deckhouse module.")] = False


class Component(Section):
    enabled: Annotated[bool, doc("Whether to run it.")] = True
    image: Annotated[Image | None, doc("An image to use instead of the default.")] = None


class DevicePlugin(Component):
    device_list_strategy: Annotated[
        Literal["envvar", "volume-mounts"], doc("How NVIDIA's runtime learns a container's cards.")
    ] = "envvar"


class Partition(Value):
    cards: Annotated[tuple[Count, ...], doc("The cards' indexes. Unset: all.")] = ()
    profiles: Annotated[
        dict[MIGProfile, Count], doc("How many instances of each profile. Unset: MIG is off.")
    ] = msgspec.field(default_factory=dict)


class MIGManager(Component):
    layouts: Annotated[
        dict[LabelValue, tuple[Partition, ...]],
        doc("What the Node label nvidia.com/mig.config may name. Empty: MIG manager's own."),
    ] = msgspec.field(default_factory=dict)
    allow_reboot: Annotated[
        bool, doc("Whether it reboots a node, with no drain, if switching MIG on or off fails.")
    ] = False
    stop_host_services: Annotated[
        tuple[SystemdService, ...],
        doc("The node's services to stop during a change. With any, it may stop kubelet too."),
    ] = ()


class Bootstrap(Section):
    agent: Annotated[Component, doc("Our node agent.")] = Component()
    gfd: Annotated[Component, doc("GPU Feature Discovery.")] = Component()
    dcgm: Annotated[Component, doc("The DCGM hostengine.")] = Component()
    dcgm_exporter: Annotated[Component, doc("dcgm-exporter.")] = Component()
    device_plugin: Annotated[DevicePlugin, doc("NVIDIA's device plugin.")] = DevicePlugin()
    mig_manager: Annotated[MIGManager, doc("MIG manager.")] = MIGManager()
    mig_strategy: Annotated[
        Literal["none", "single", "mixed"], doc("How GFD and NVIDIA's plugin name MIG instances.")
    ] = "mixed"
    driver_root: Annotated[
        AbsolutePath | None,
        doc("Where the driver is on a node. Unset: the agent searches, and the others take /."),
    ] = None


class Amounts(Section):
    cpu: Annotated[Quantity | None, doc("Processor cores.")] = None
    memory: Annotated[Quantity | None, doc("Memory.")] = None


class Budget(Section):
    requests: Annotated[Amounts, doc("What the container is guaranteed.")] = Amounts()
    limits: Annotated[Amounts, doc("What it may use at most.")] = Amounts()


def _budget(cpu: str, memory: str, most_memory: str) -> Budget:
    return Budget(Amounts(cpu, memory), Amounts(memory=most_memory))


class Resources(Section):
    controller: Annotated[Budget, doc("For the controller.")] = _budget("50m", "128Mi", "1Gi")
    webhook: Annotated[Budget, doc("For the webhook.")] = _budget("20m", "80Mi", "256Mi")
    agent: Annotated[Budget, doc("For the agent, with its CUDA check.")] = _budget(
        "10m", "96Mi", "1Gi"
    )


class PodToleration(Value):
    key: Annotated[LabelKey | None, doc("The taint's key. Unset: any.")] = None
    operator: Annotated[Literal["Equal", "Exists"] | None, doc("Unset: Equal.")] = None
    value: Annotated[LabelValue | None, doc("The taint's value, for Equal.")] = None
    effect: Annotated[
        Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None,
        doc("The taint's effect. Unset: any."),
    ] = None
    toleration_seconds: Annotated[Count | None, doc("How long NoExecute is tolerated.")] = None


class Settings(Section):
    high_availability: Annotated[
        bool | None, doc("Whether to run two replicas. Unset: the platform decides.")
    ] = None
    managed_nodes: Annotated[ManagedNodes, doc("Which nodes are managed.")] = ManagedNodes()
    device_approval: Annotated[DeviceApproval, doc("The approval policy.")] = DeviceApproval()
    scheduling: Annotated[Scheduling, doc("Placement hints for pool pods.")] = Scheduling()
    pools: Annotated[Pools, doc("The agent as device plugin.")] = Pools()
    inventory: Annotated[Inventory, doc("The timing of the inventory.")] = Inventory()
    repair: Annotated[RepairSettings, doc("What is done about a faulted card.")] = RepairSettings()
    monitoring: Annotated[Monitoring, doc("Prometheus and Grafana.")] = Monitoring()
    isolation: Annotated[Isolation, doc("Taints and tolerations.")] = Isolation()
    runtime_class_name: Annotated[
        ObjectName | None, doc("NVIDIA's RuntimeClass, if that runtime is not the default.")
    ] = None
    node_feature_discovery: Annotated[NodeFeatureDiscovery, doc("How NFD is installed.")] = (
        NodeFeatureDiscovery()
    )
    bootstrap: Annotated[Bootstrap, doc("What runs on GPU nodes.")] = Bootstrap()
    node_selector: Annotated[
        dict[LabelKey, LabelValue], doc("The nodes for the controller and the webhook.")
    ] = msgspec.field(default_factory=dict)
    tolerations: Annotated[
        tuple[PodToleration, ...], doc("What the controller and the webhook tolerate.")
    ] = ()
    resources: Annotated[Resources, doc("Processor and memory for our pods.")] = Resources()
