"""The inventory as Prometheus series.

They are rendered from the cached objects at each scrape, so a series leaves with its object
and a standby serves the same. At 5,000 nodes, plain text takes a tenth of a Collector's time.
"""

from collections.abc import Iterable

from msgspec.structs import asdict
from prometheus_client import Counter

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import NodeCondition
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool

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


def render_holders(devices: Iterable[GPUDevice]) -> str:
    lines = _header("gpu_device_holder", "1 for each container that holds a card or a part of it.")
    for device in devices:
        status = device.status
        for holder in status.holders:
            pools = (pool.name for pool in status.pools if pool.resource_name == holder.resource)
            labels = {
                "node": status.node_name,
                "device": device.metadata.name,
                "uuid": status.hardware.uuid or "",
                "pool": next(pools, ""),
                **asdict(holder),
            }
            text = ",".join(f'{key}="{value.translate(_ESCAPES)}"' for key, value in labels.items())
            lines.append(f"gpu_device_holder{{{text}}} 1")
    return "\n".join((*lines, ""))


def _header(name: str, description: str) -> list[str]:
    return [f"# HELP {name} {description}", f"# TYPE {name} gauge"]
