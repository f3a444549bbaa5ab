"""The cluster as our watches see it, by node."""

from collections.abc import Callable, Iterable

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.inventory.sources.features import FEATURES, Feature
from gpu_control_plane.inventory.view import ClusterFacts, NodeView, nfd_features, node_key, watched
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.objects import Object, ObjectMeta, ObjectT, Query, Resource
from gpu_control_plane.runtime.informer import Informer
from gpu_control_plane.runtime.manager import Manager


class NodeCache:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._indexes = [
            manager.informer(resource, query).index(node_key)
            for resource, query in watched(manager.namespace).items()
        ]
        # This is by far the longest list. It must not slow those that a fault has to wait for.
        self._nfd = manager.informer(
            FEATURES,
            nfd_features(manager.namespace),
            required=False,
            after=manager.informer(DEVICES),
        )
        self._nfd_by_node = self._nfd.index(node_key)

    async def all_features(self) -> Informer[Feature]:
        """Wait for NFD's."""
        await self._nfd.synced.wait()
        return self._nfd

    async def features_of(self, key: str) -> list[Feature]:
        """NFD's features of one node, from the API server."""
        return await self._manager.client.list(FEATURES, nfd_features(self._manager.namespace, key))

    def node_keys(self, such_that: Callable[[str], bool] | None = None) -> list[str]:
        indexes = (*self._indexes, self._nfd_by_node)
        return sorted(filter(such_that, set().union(*(index.groups() for index in indexes))))

    def view(
        self,
        key: str,
        cluster: ClusterFacts,
        deleted: Iterable[Object] = (),
        features: Iterable[Feature] = (),
    ) -> NodeView:
        """`features` stand in for NFD's while those are not in the cache."""
        objects = [obj for index in self._indexes for obj in index.group(key)]
        objects += self._nfd_by_node.group(key) if self._nfd.synced.is_set() else features
        return NodeView.of(self._manager.namespace, cluster, objects, deleted)

    async def is_current(self, view: NodeView) -> bool:
        """Ask the API server whether the view's Node and NodeFeatures are still as we see them.

        Each kind has a watch of its own, and any of them can lag behind the others.
        """

        async def live(
            resource: Resource[ObjectT], name: str, namespace: str = ""
        ) -> list[ObjectMeta]:
            query = Query(namespace, fields=f"metadata.name={name}")
            return [obj.metadata for obj in await self._manager.client.list(resource, query)]

        nodes = [metadata.uid for metadata in await live(NODES, view.node_name)]
        if nodes != ([view.node.metadata.uid] if view.node else []):
            return False
        for seen in (feature.metadata for feature in view.features if view.node):
            versions = [m.resource_version for m in await live(FEATURES, seen.name, seen.namespace)]
            if versions != [seen.resource_version]:
                return False
        return True
