"""Keeps the few cluster-wide facts that a node's plan needs, without scanning the cluster.

One node that takes ordinary pods is enough, so only one such node is followed.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from gpu_control_plane.api.pool import POOLS, GPUPool, ranked
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controllers.node_cache import NodeCache
from gpu_control_plane.inventory.ordinary_nodes import takes_ordinary_pods
from gpu_control_plane.inventory.view import ClusterFacts
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.pools.membership import is_edited
from gpu_control_plane.runtime.manager import Manager

# A Node and its NodeFeatures come by different watches. Enforcing cannot be taken back, so a first
# ordinary node must stay one for a moment.
_CONFIRM_SECONDS = 2


class ClusterFactsTracker:
    """Make one after the caches have synced. `on_change` is for what concerns all nodes."""

    def __init__(self, manager: Manager, settings: Settings, on_change: Callable[[], None]) -> None:
        self._cache = NodeCache(manager)
        self._settings = settings
        self._on_change = on_change
        self._daemon_sets = manager.informer(DAEMON_SETS)
        self._pools = manager.informer(POOLS)
        self._confirming: asyncio.TimerHandle | None = None
        self._ordinary_node: str | None = None
        self.facts = ClusterFacts(tuple(self._daemon_sets), None, ranked(self._pools))
        self._daemon_sets.add_handler(self._daemon_set_changed)
        self._pools.add_handler(self._pool_changed)

    def features_listed(self) -> None:
        """Until NFD's features are in, a new GPU node could pass for an ordinary one."""
        self._ordinary_node = self._search()
        self._publish(has_ordinary_node=self._ordinary_node is not None)

    def node_changed(self, key: str) -> None:
        if self.facts.has_ordinary_node is None:
            return
        if key == self._ordinary_node:
            self._check_ordinary_node()
        elif self._ordinary_node is None and self._qualifies(key):
            self._follow(key)

    def _daemon_set_changed(self, *_: object) -> None:
        self._publish(daemon_sets=tuple(self._daemon_sets))
        if self.facts.has_ordinary_node is not None:
            self._check_ordinary_node()

    def _pool_changed(self, old: GPUPool | None, new: GPUPool | None) -> None:
        # A new status must not make every view look new. The pool controller finds the nodes that
        # an edit concerns.
        if is_edited(old, new):
            self.facts = replace(self.facts, pools=ranked(self._pools))

    def _check_ordinary_node(self) -> None:
        if not (self._ordinary_node and self._qualifies(self._ordinary_node)):
            self._follow(self._search())

    def _follow(self, node: str | None) -> None:
        self._ordinary_node = node
        if self._confirming:
            self._confirming.cancel()
        if node is None:
            self._publish(has_ordinary_node=False)
        elif not self.facts.has_ordinary_node:
            self._confirming = asyncio.get_running_loop().call_later(
                _CONFIRM_SECONDS, lambda: self._publish(has_ordinary_node=True)
            )

    def _publish(self, **changes: Any) -> None:
        if (facts := replace(self.facts, **changes)) != self.facts:
            self.facts = facts
            self._on_change()

    def _search(self) -> str | None:
        return next(filter(self._qualifies, self._cache.node_keys()), None)

    def _qualifies(self, key: str) -> bool:
        view = self._cache.view(key, self.facts)
        return takes_ordinary_pods(view, self._settings, datetime.now(UTC))
