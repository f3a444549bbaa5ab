"""Keeps the few cluster-wide facts that a node's plan needs, without scanning the cluster.

One node that takes ordinary pods is enough, so only that witness is followed.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controller.cache import Cache
from gpu_control_plane.inventory.surroundings import takes_ordinary_pods
from gpu_control_plane.inventory.view import CLUSTER_WIDE, ClusterFacts
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS

# A Node and its NodeFeatures come by different watches. Enforcing cannot be taken back, so a first
# ordinary node must stay one for a moment.
_CONFIRM_SECONDS = 2


class Surroundings:
    def __init__(self, cache: Cache, settings: Settings, on_change: Callable[[], None]) -> None:
        self._cache = cache
        self._settings = settings
        self._on_change = on_change
        self._confirming: asyncio.TimerHandle | None = None
        self.facts = ClusterFacts(cache.store(DAEMON_SETS).group(CLUSTER_WIDE))
        self._witness = self._search()
        self.facts = ClusterFacts(self.facts.daemon_sets, self._witness is not None)

    def changed(self, key: str) -> None:
        if key == CLUSTER_WIDE:
            daemon_sets = self._cache.store(DAEMON_SETS).group(CLUSTER_WIDE)
            self._publish(ClusterFacts(daemon_sets, self.facts.has_ordinary_node))
        if key in (CLUSTER_WIDE, self._witness):
            if not (self._witness and self._qualifies(self._witness)):
                self._follow(self._search())
        elif self._witness is None and self._qualifies(key):
            self._follow(key)

    def _follow(self, witness: str | None) -> None:
        self._witness = witness
        if self._confirming:
            self._confirming.cancel()
        if witness is None:
            self._has_ordinary_node(False)
        elif not self.facts.has_ordinary_node:
            loop = asyncio.get_running_loop()
            self._confirming = loop.call_later(_CONFIRM_SECONDS, self._has_ordinary_node, True)

    def _has_ordinary_node(self, value: bool) -> None:
        self._publish(ClusterFacts(self.facts.daemon_sets, value))

    def _publish(self, facts: ClusterFacts) -> None:
        if facts != self.facts:
            self.facts = facts
            self._on_change()

    def _search(self) -> str | None:
        return next(filter(self._qualifies, self._cache.node_keys()), None)

    def _qualifies(self, key: str) -> bool:
        view = self._cache.view(key, self.facts)
        return takes_ordinary_pods(view, self._settings, datetime.now(UTC))
