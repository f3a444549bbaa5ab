"""The inventory as Prometheus series.

They are rendered from the cached GPUNodeStates at each scrape, so a series leaves with its object
and a standby serves the same. At 5,000 nodes, plain text takes a tenth of a Collector's time.
"""

from collections.abc import Iterable

from prometheus_client import Counter

from gpu_control_plane.api.names import NodeCondition
from gpu_control_plane.api.node_state import GPUNodeState

PODS_REPAIRED = Counter("gpu_isolation_pods_repaired", "GPU pods that had missed the webhook.")

_OUR_CONDITIONS = frozenset(NodeCondition)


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


def _header(name: str, description: str) -> list[str]:
    return [f"# HELP {name} {description}", f"# TYPE {name} gauge"]
