"""GPU Feature Discovery's labels.

They describe one model per node, may describe MIG slices instead of cards, and outlive a broken
driver. Most of this file decides when not to believe them.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from gpu_control_plane.api.attributes import Fields
from gpu_control_plane.api.hardware import (
    CARD_CLASSES,
    MAX_CARDS,
    MIG,
    NVIDIA,
    Hardware,
    sorted_profiles,
)
from gpu_control_plane.api.node_state import Driver
from gpu_control_plane.kube.objects import Value

PREFIX = "nvidia.com/"
RESOURCE = f"{PREFIX}gpu"

_MOST_CARDS_IN_A_NODE = 16
_MIB = 2**20
_PROFILE_COUNT = re.compile(r"mig-((?:[0-9]+c\.)?[0-9]+g\.[0-9]+gb)(-me|\.[a-z.]+)?\.count")
_NFD_PCI_PREFIX = "feature.node.kubernetes.io/pci-"
_NFD_PCI_LABEL = re.compile(
    rf"{re.escape(_NFD_PCI_PREFIX)}(?:({'|'.join(CARD_CLASSES)})_)?{NVIDIA}(_\w+)?\.present"
)


class GFD(Value):
    driver: Driver = Driver()
    card: Hardware | None = None
    """What the labels say of each card of one model, if they describe whole cards."""
    count: int | None = None
    """How many cards of that model the driver sees."""
    only_model: bool = False
    """Nothing on the Node hints at cards of another model."""
    mig_invalid: bool = False
    hints_at_cards: bool = False


def describes_cards(labels: Mapping[str, str]) -> bool:
    return f"{RESOURCE}.product" in labels or f"{RESOURCE}.count" in labels


def parse_gfd(labels: Mapping[str, str], capacity: Mapping[str, str], problems: list[str]) -> GFD:
    read = tuple(item for item in labels.items() if item[0].startswith((PREFIX, _NFD_PCI_PREFIX)))
    gfd, found = _parse(read, Fields(capacity, "", []).number(RESOURCE) or 0)
    problems += found
    return gfd


@lru_cache(maxsize=256)
def _parse(items: tuple[tuple[str, str], ...], offered: int) -> tuple[GFD, list[str]]:
    labels, problems = dict(items), list[str]()
    ours = {key.removeprefix(PREFIX): v for key, v in labels.items() if key.startswith(PREFIX)}
    fields = Fields(ours, PREFIX, problems)
    pci_labels = [match for key in labels if (match := _NFD_PCI_LABEL.fullmatch(key))]
    product = (fields.text("gpu.product") or "").removesuffix("-SHARED")
    sliced = "-MIG-" in product or "gpu.slices.gi" in ours

    count = None if sliced else fields.number("gpu.count")
    if count and count > MAX_CARDS:
        problems.append(f"{RESOURCE}.count is {count}, more than the limit of {MAX_CARDS} cards")
        count = None
    one_kind = len({match.groups() for match in pci_labels} - {(None, None)}) <= 1
    gfd = GFD(
        driver=_driver(fields),
        card=_card(product, fields, ours) if describes_cards(labels) and not sliced else None,
        count=count,
        only_model=one_kind and _explains(count or 0, fields.number("gpu.replicas") or 1, offered),
        mig_invalid=product.endswith("-MIG-INVALID"),
        hints_at_cards=bool(
            describes_cards(labels) or pci_labels or offered or ours.get("gpu.present") == "true"
        ),
    )
    return gfd, problems


def _explains(count: int, replicas: int, offered: int) -> bool:
    """Whether `count` cards account for all that the device plugin offers."""
    if not count:
        return False
    # A GFD without the plugin's configuration reports one replica however cards are shared.
    unreported_sharing = replicas == 1 and offered > _MOST_CARDS_IN_A_NODE and offered % count == 0
    return offered <= count * replicas or unreported_sharing


def _card(product: str, fields: Fields, labels: Mapping[str, str]) -> Hardware:
    major, minor = fields.number("gpu.compute.major"), fields.number("gpu.compute.minor")
    if labels.get("gpu.compute.major") == "-1":
        # Discovery through vfio has no driver to ask; its memory is the size of a PCI window.
        return Hardware(product=product or None)
    memory = fields.number("gpu.memory") or None
    if memory and memory >= 16 * _MIB:  # 16 TiB, so this is one of the releases that wrote bytes
        memory //= _MIB
    return Hardware(
        product=product or None,
        memory_mib=memory,
        compute_capability=f"{major}.{minor}" if major and minor is not None else None,
        mig=_mig(labels),
    )


def _mig(labels: Mapping[str, str]) -> MIG:
    capable = {"true": True, "false": False}.get(labels.get("mig.capable", ""))
    if capable and labels.get("vgpu.present") == "true":
        return MIG()  # Some vGPUs claim it, but a guest cannot partition its host's card.
    # A label cannot hold `+`, so 1g.10gb+me.all is spelt 1g.10gb.me.all.
    matches = filter(None, map(_PROFILE_COUNT.fullmatch, labels))
    profiles = {match[1] + re.sub(r"^\.", "+", match[2] or "") for match in matches}
    return MIG(capable=True if profiles else capable, profiles_supported=sorted_profiles(profiles))


def _driver(fields: Fields) -> Driver:
    def version(name: str, *parts: str) -> str | None:
        deprecated = (fields.text(f"cuda.{name}.{part}") for part in parts)
        return (
            fields.text(f"cuda.{name}-version.full") or ".".join(filter(None, deprecated)) or None
        )

    return Driver(version("driver", "major", "minor", "rev"), version("runtime", "major", "minor"))
