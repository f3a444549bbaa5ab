"""Keeps each node's series as text, from one scrape until the node changes.

The text is made from the cached objects, so a series leaves with its object, and a standby serves
the same, apart from usage.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers import series
from gpu_control_plane.inventory.view import node_key
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.objects import Object, grouped
from gpu_control_plane.kube.sharing import shared
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.usage.queries import SHARE

# Without its name, a node's own lines are those of many others, and share their memory.
_NO_NAME = '{node=""'


class _Rendered(NamedTuple):
    name: str
    texts: tuple[str, ...]
    """The node's lines of each of NODE_METRICS."""
    usage: series.Usage

    def text(self, column: int) -> str:
        text = self.texts[column]
        return text.replace(_NO_NAME, f'{{node="{self.name}"') if _NO_NAME in text[:64] else text


class InventoryMetrics:
    def __init__(self, manager: Manager, settings: Settings) -> None:
        self._manager = manager
        self._policy = settings.managed_nodes
        self._pools = manager.informer(POOLS)
        self._nodes = manager.informer(NODES).index(node_key)
        self._states = manager.informer(NODE_STATES).index(node_key)
        self._devices = manager.informer(DEVICES).index(node_key)
        self._rendered: dict[str, _Rendered] = {}
        for resource in (NODES, NODE_STATES, DEVICES):
            manager.informer(resource).add_handler(self._changed)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if self._rendered and (obj := old or new):
            self._rendered.pop(node_key(obj), None)

    def lines(self) -> Iterator[str]:
        """The caches change while a scrape is sent, so nothing here iterates over one."""
        manager = self._manager
        # Without a leader that sees the cluster, the holders stand still. That must be a gap.
        reports_usage = manager.is_leading and not any(manager.problems())
        yield from manager.failures.metric_lines()
        yield from series.pool_lines(list(self._pools))

        keys = list(dict.fromkeys(chain(self._states.groups(), self._devices.groups())))
        nodes: list[_Rendered] = []
        for column, (name, description) in enumerate(series.NODE_METRICS.items()):
            if name != SHARE or reports_usage:
                yield series.header(name, description)
                # The first metric's pass renders, a node at a time, so that it holds up no plan.
                each = nodes if column else self._gather(keys, nodes)
                yield from (node.text(column) for node in each if node.texts[column])
        if reports_usage:
            yield from series.usage_lines(node.usage for node in nodes)

    def _gather(self, keys: list[str], into: list[_Rendered]) -> Iterator[_Rendered]:
        for key in keys:
            into.append(self._rendered.get(key) or self._render(key))
            yield into[-1]

    def _render(self, key: str) -> _Rendered:
        node, state = self._nodes.first(key), self._states.first(key)
        devices = self._devices.group(key)
        lines = chain(
            series.node_lines(node, state, devices, self._policy) if node and state else (),
            series.device_lines(devices),
            series.repair_lines(devices),
            series.share_lines(devices),
        )
        by_name = grouped((line.partition("{")[0], line) for line in lines)
        texts = ("\n".join(by_name.get(name, ())) for name in series.NODE_METRICS)
        rendered = _Rendered(
            state.metadata.name if state else "",
            tuple(shared(text) if _NO_NAME in text else text for text in texts),
            shared(series.usage_of(devices)),
        )
        if state or devices:
            self._rendered[key] = rendered
        return rendered
