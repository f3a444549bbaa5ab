"""The resource names under which NVIDIA cards are handed out, and by whom.

The chart's _admission.tpl repeats the names and both patterns.
"""

import re

from gpu_control_plane.api.names import GPU_RESOURCE_PREFIXES, NVIDIA_RESOURCES

HAMI_CARDS = "nvidia.com/vgpu"
"""What HAMi's nvidia.com/gpu is commonly renamed to, beside NVIDIA's plugin."""
HAMI_SHARES = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
"""Its scheduler counts these itself, so no Node lists them. Any of them brings a card."""
HAMI_PRIORITY = "nvidia.com/priority"

VOLCANO_CARDS = ("volcano.sh/vgpu-number", "volcano.sh/gpu-number")
VOLCANO_SHARES = (
    "volcano.sh/vgpu-memory",
    "volcano.sh/vgpu-memory-percentage",
    "volcano.sh/vgpu-cores",
    "volcano.sh/gpu-memory",
)

SHARES = (*HAMI_SHARES, *VOLCANO_SHARES)
"""Parts of a card's memory or time, and not numbers of cards."""
SHARING_RESOURCES = (HAMI_CARDS, *VOLCANO_CARDS, *SHARES)

# KubeVirt's names come from pci.ids (TU104GL_TESLA_T4), a vGPU type (GRID_T4-1Q), a PCI id or an
# administrator. NVIDIA's network cards have free names in the same domain, so the words decide.
# Their PCI ids are below 1300 or above 3fff.
MODEL_NAME = (
    "^nvidia[.]com/(?i:(1[3-9a-f]|[23][0-9a-f])[0-9a-f]{2}$|(.*[-_.])?("
    "nvidia|grid|tesla|quadro|geforce|titan|[pv]?gpu|[gr]tx[a-z0-9]*"
    "|(g[a-z]|ad|tu|[abhklmptv])[0-9]{2,4}[a-z]{0,3}|a2|l4|t4g?"
    ")([-_.]|$))"
)
NETWORK_NAME = (
    "(?i)[-_./](connectx|bluefield|mellanox|mlx|mlnx|hostdev|sriov|rdma|infiniband"
    "|(roce|rail|nic|net|eth|ib|cx|bf)s?([-_.0-9]|$))"
)
_MODEL, _NETWORK = re.compile(MODEL_NAME), re.compile(NETWORK_NAME)


def is_for_containers(name: str) -> bool:
    return (
        name in NVIDIA_RESOURCES
        or name in SHARING_RESOURCES
        or name.startswith(GPU_RESOURCE_PREFIXES)
    )


def is_for_virtual_machines(name: str) -> bool:
    return bool(_MODEL.match(name)) and not _NETWORK.search(name) and not is_for_containers(name)


def is_gpu_resource(name: str) -> bool:
    return is_for_containers(name) or is_for_virtual_machines(name)
