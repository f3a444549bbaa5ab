"""The names that users and other programs rely on.

We own these keys, never the whole prefix: others write under gpu.deckhouse.io/ too.
"""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache

from gpu_control_plane.kube.names import MAX_NAME, label_value

MODULE = "gpu-control-plane"
VALUES_KEY = "gpuControlPlane"
NAMESPACE = "d8-gpu-control-plane"
CONTROLLER = "gpu-control-plane-controller"
AGENT = "gpu-control-plane-agent"
WEBHOOK = "gpu-control-plane-webhook"
WEBHOOK_SECRET = f"{WEBHOOK}-tls"
POOL_ACCESS = f"{MODULE}-pool-access"
"""The policy that enforces the pools' namespace selectors, its binding, and its parameter."""
SETTINGS_MAP = f"{MODULE}-settings"
GROUP = "gpu.deckhouse.io"
API_VERSION = f"{GROUP}/v1alpha1"

IDENTITY_ANNOTATION = f"{GROUP}/identity"
FORGET_ANNOTATION = f"{GROUP}/forget"
TAINT_ANNOTATION = f"{GROUP}/taint"

# What our NodeFeatureRule puts on a Node.
PRESENT_LABEL = f"{GROUP}/present"
DEVICE_COUNT_LABEL = f"{GROUP}/device-count"
RULE_DEVICE_LABEL = re.compile(rf"({re.escape(GROUP)}/device\.[0-9]{{2,}}\.)(vendor|device|class)")

# What the controller puts on a Node. Unlike the rule's labels, it outlasts a gap in NFD's data.
KNOWN_LABEL = f"{GROUP}/known"

# The controller's too: NVIDIA's DRA driver hands out the node's cards, or has not let go of them.
DRA_LABEL = f"{GROUP}/dra"

# The label and the taint of a Node under repair. The label counts against repair.maxNodes.
REPAIR_KEY = f"{GROUP}/repair"
REPAIR_ACTIVE, REPAIR_RESETTING = "active", "resetting"
PAUSED_FOR_REPAIR = "paused-for-gpu-repair"
"""What we put in place of `true` in the GPU Operator's labels, so that its pods let go."""

# What an administrator puts on a Node.
PAUSED_LABEL = f"{GROUP}/paused"
ALLOCATOR_LABEL = f"{GROUP}/allocator"

# What Deckhouse puts on a Node whose cards it hands out: for a NodeGroup's spec.gpu, or by DRA.
NODE_GROUP_GPU_LABEL = "node.deckhouse.io/gpu"
VENDOR_LABEL = f"{GROUP}/vendor"
DECKHOUSE_LABELS = (NODE_GROUP_GPU_LABEL, VENDOR_LABEL)

MIG_CONFIG_LABEL = "nvidia.com/mig.config"
MIG_STATE_LABEL = "nvidia.com/mig.config.state"

POOL_LABEL = f"{GROUP}/pool"
POOL_RESOURCE_PREFIX = f"{GROUP}/"
NVIDIA_RESOURCE = "nvidia.com/gpu"
NVIDIA_RESOURCES = (NVIDIA_RESOURCE, f"{NVIDIA_RESOURCE}.shared")
GPU_RESOURCE_PREFIXES = ("nvidia.com/mig-", POOL_RESOURCE_PREFIX)
DRA_DRIVER = "gpu.nvidia.com"
CARD_CLASS, MIG_CLASS = GROUP, f"mig.{GROUP}"
OUR_CLASSES = (CARD_CLASS, MIG_CLASS)
DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
"""How a container asks for a DeviceClass without a claim."""

NAME_LABEL = "app.kubernetes.io/name"
VERSION_LABEL = "app.kubernetes.io/version"
AGENT_COMPONENT = "agent"
BOOTSTRAP = (AGENT_COMPONENT, "gfd", "dcgm", "dcgm-exporter", "device-plugin", "mig-manager")


class DeviceLabel(StrEnum):
    NODE = f"{GROUP}/node"
    PRODUCT = f"{GROUP}/product"
    UUID = f"{GROUP}/uuid"
    PCI_DEVICE = f"{GROUP}/pci-device"
    ARCHITECTURE = f"{GROUP}/architecture"
    MEMORY_MIB = f"{GROUP}/memory-mib"
    COMPUTE_CAPABILITY = f"{GROUP}/compute-capability"
    MIG_CAPABLE = f"{GROUP}/mig-capable"


DEVICE_LABELS = frozenset(DeviceLabel)


class EventReason(StrEnum):
    DETECTED = "GPUDeviceDetected"
    REMOVED = "GPUDeviceRemoved"
    FAULTED = "GPUDeviceFaulted"
    RECOVERED = "GPUDeviceRecovered"
    CONDITION_CHANGED = "GPUInventoryConditionChanged"
    DECISIONS_DROPPED = "GPUDecisionsDropped"
    REPAIR = "GPURepair"
    DECISIONS_RESTORED = "GPUDecisionsRestored"
    TOLERATION_ADDED = "GPUTolerationAdded"
    RUNTIME_CLASS_MISSING = "GPURuntimeClassMissing"
    POD_FAULT = "GPUFault"


class SimulatedFault(StrEnum):
    LOST_CARD = "lost-card"
    XID = "xid"
    DEGRADED_CARD = "degraded-card"
    NO_DRIVER = "no-driver"
    NO_TOOLKIT = "no-toolkit"
    NFD_GONE = "nfd-gone"
    LABEL_DRIFT = "label-drift"
    UNAPPROVED_CARD = "unapproved-card"
    FULL_POOL = "full-pool"
    RESETTABLE = "resettable"
    UNMENDABLE = "unmendable"


DEVICE_NAME = r"^(.+)-gpu-(0|[1-9][0-9]{0,4})$"
_DEVICE_NAME = re.compile(DEVICE_NAME)
REPORT_PREFIX = "gpu-agent-"
GFD_FEATURE_PREFIX = "nvidia-features-for-"


def is_served_by_deckhouse(node_labels: Mapping[str, str]) -> bool:
    return any(label in node_labels for label in DECKHOUSE_LABELS)


def is_served_by_dra(node_labels: Mapping[str, str]) -> bool:
    return DRA_LABEL in node_labels


def asks_for_pools(node_labels: Mapping[str, str]) -> bool:
    return node_labels.get(ALLOCATOR_LABEL) == "pools"


def serves_pools(node_labels: Mapping[str, str]) -> bool:
    """Deckhouse's allocators and NVIDIA's DRA driver leave for no label of ours, so pools yield."""
    return asks_for_pools(node_labels) and not (
        is_served_by_deckhouse(node_labels) or is_served_by_dra(node_labels)
    )


def has_paused_label(node_labels: Mapping[str, str]) -> bool:
    return node_labels.get(PAUSED_LABEL) == "true"


def _stem(node: str) -> str:
    """The node's name, shortened if there is no room for our longest addition to it."""
    return node if len(node) + len(REPORT_PREFIX) <= MAX_NAME else label_value(node)


def device_name(node: str, slot: int) -> str:
    return f"{_stem(node)}-gpu-{slot}"


def report_name(node: str) -> str:
    return REPORT_PREFIX + _stem(node)


@lru_cache(maxsize=256)
def split_device_name(name: str) -> tuple[str, int]:
    """The node part and the slot of a device's name. Any other name belongs to no node."""
    match = _DEVICE_NAME.match(name)
    return (match[1], int(match[2])) if match else ("", 0)
