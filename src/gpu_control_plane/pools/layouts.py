"""Which MIG layout a card is to have, and whether its node lets us apply one."""

from collections.abc import Iterable
from typing import NamedTuple

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.layout import Layout, LayoutReason
from gpu_control_plane.api.names import (
    ALLOCATOR_LABEL,
    MIG_CONFIG_LABEL,
    is_served_by_deckhouse,
    is_served_by_dra,
    serves_pools,
)
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.kube.conditions import Cause
from gpu_control_plane.kube.core import Node
from gpu_control_plane.pools.membership import HOW_TO_LEAVE_DECKHOUSE, HOW_TO_LEAVE_DRA, matches


class Wish(NamedTuple):
    layout: Layout
    pool: str = ""
    """Empty if the layout is the device's own."""


def wished_layout(device: GPUDevice, node: Node, ranked: Iterable[GPUPool]) -> Wish | None:
    if device.spec.mig_layout is not None and not device.means_another_card:
        return Wish(device.spec.mig_layout)
    pools = list(ranked) if device.status.approved else []
    for pool in pools:
        if pool.spec.mig_layout is not None and matches(pool, device, node):
            # A cut would take the card from a pool that has the better claim to it.
            is_wanted_whole = any(
                other.spec.priority > pool.spec.priority
                and other.spec.mig_profile is None
                and matches(other, device, node)
                for other in pools
            )
            return None if is_wanted_whole else Wish(pool.spec.mig_layout, pool.metadata.name)
    return None


def why_not_here(node: Node, *, managed: bool) -> Cause | None:
    name, labels = node.metadata.name, node.metadata.labels
    if MIG_CONFIG_LABEL in labels:
        message = (
            f"The node has the label {MIG_CONFIG_LABEL}, so NVIDIA's MIG manager partitions its "
            "cards. Keep MIG manager off the node, and then remove that label."
        )
        return Cause(LayoutReason.MIG_MANAGER.value, message)
    if not managed:
        message = "The node is not managed."
    elif is_served_by_deckhouse(labels):
        message = f"Deckhouse hands out the node's cards. {HOW_TO_LEAVE_DECKHOUSE}"
    elif is_served_by_dra(labels):
        message = f"The node is left to NVIDIA's DRA driver. {HOW_TO_LEAVE_DRA}"
    elif not serves_pools(labels):
        command = f"kubectl label --overwrite node {name} {ALLOCATOR_LABEL}=pools"
        message = f"Layouts apply only on nodes that serve pools: `{command}`."
    else:
        return None
    return Cause(LayoutReason.NOT_SERVING_POOLS.value, message)
