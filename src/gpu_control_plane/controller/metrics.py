"""The inventory as Prometheus series.

They are rendered from the cached objects at each scrape, so a series leaves with its object
and a standby serves the same. At 5,000 nodes, plain text takes a tenth of a Collector's time.
"""

from collections.abc import Iterable

from msgspec.structs import asdict
from prometheus_client import Counter

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import PAUSED_LABEL, NodeCondition
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.api.settings import ManagedNodes
from gpu_control_plane.inventory.steps.managed import is_managed
from gpu_control_plane.kube.core import Node

PODS_REPAIRED = Counter("gpu_isolation_pods_repaired", "GPU pods that had missed the webhook.")

_OUR_CONDITIONS = frozenset(NodeCondition)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def render_inventory(states: Iterable[GPUNodeState]) -> str:
    totals = _header("gpu_inventory_devices_total", "The cards that a node has.")
    by_state = _header("gpu_inventory_devices_state", "A node's cards in each state.")
    conditions = _header("gpu_inventory_condition", "1 while a node's condition is True, else 0.")
    for state in states:
        counts = state.status.devices
        if counts is None or state.status.node_gone_since:
            continue
        # Object names and our own constants hold nothing that needs escaping.
        node = f'node="{state.metadata.name}"'
        totals.append(f"gpu_inventory_devices_total{{{node}}} {counts.total}")
        by_state += (
            f'gpu_inventory_devices_state{{{node},state="{name}"}} {number}'
            for name, number in counts.by_state().items()
        )
        conditions += (
            f'gpu_inventory_condition{{{node},condition="{c.type}"}} {int(c.status == "True")}'
            for c in state.status.conditions
            if c.type in _OUR_CONDITIONS
        )
    return "\n".join((*totals, *by_state, *conditions, ""))


def render_pools(pools: Iterable[GPUPool]) -> str:
    lines = _header("gpu_pool_capacity", "A pool's total, used and available units.")
    for pool in pools:
        if capacity := pool.status.capacity:
            lines += (
                f'gpu_pool_capacity{{pool="{pool.metadata.name}",kind="{kind}"}} {number}'
                for kind, number in asdict(capacity).items()
            )
    return "\n".join((*lines, ""))


def render_devices(devices: Iterable[GPUDevice]) -> str:
    cards = _header("gpu_device_info", "1 for each card that has a UUID.")
    lines = _header("gpu_device_holder", "1 for each container that holds a card or a part of it.")
    for device in devices:
        status = device.status
        if not status.hardware.uuid:
            continue
        card = _labels(
            node=status.node_name, device=device.metadata.name, uuid=status.hardware.uuid
        )
        cards.append(
            f"gpu_device_info{{{card},{_labels(product=status.hardware.product or '')}}} 1"
        )
        for holder in status.holders:
            pools = (pool.name for pool in status.pools if pool.resource_name == holder.resource)
            lines.append(
                f"gpu_device_holder{{{card},{_labels(pool=next(pools, ''), **asdict(holder))}}} 1"
            )
    return "\n".join((*cards, *lines, ""))


def render_muted(nodes: Iterable[Node], policy: ManagedNodes) -> str:
    lines = _header("gpu_inventory_node_muted", "1 for each node that is paused or unmanaged.")
    lines += (
        f'gpu_inventory_node_muted{{node="{node.metadata.name}"}} 1'
        for node in nodes
        if node.metadata.labels.get(PAUSED_LABEL) == "true" or not is_managed(node, policy)
    )
    return "\n".join((*lines, ""))


def _labels(**values: str) -> str:
    return ",".join(f'{key}="{value.translate(_ESCAPES)}"' for key, value in values.items())


def _header(name: str, description: str) -> list[str]:
    return [f"# HELP {name} {description}", f"# TYPE {name} gauge"]
