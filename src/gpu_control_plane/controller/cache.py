"""The cluster as our watches see it, by node."""

from collections.abc import Callable, Iterator
from typing import Any

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.inventory.view import (
    INPUTS,
    NO_NODE,
    ClusterFacts,
    Input,
    NodeView,
    node_key,
)
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.objects import Object, ObjectMeta, ObjectT, Resource, with_metadata
from gpu_control_plane.kube.store import Store


def query_for(wanted: Input, namespace: str) -> Query:
    scope = namespace if wanted.in_our_namespace else ""
    query = Query(scope, labels=wanted.labels)
    return query._replace(page_size=50, may_lag=True) if wanted.is_bulky else query


class Cache:
    def __init__(self, client: Client, namespace: str) -> None:
        self.informers: list[Informer[Any]] = [
            Informer(client, i.resource, Store(node_key, self._changed), query_for(i, namespace))
            for i in INPUTS
        ]
        self._client = client
        self._namespace = namespace
        self._listener: Callable[[str], None] | None = None
        self._deleted: dict[str, dict[tuple[type, str], Object]] = {}

    def subscribe(self, listener: Callable[[str], None]) -> None:
        """From now on, name each key whose objects change, and remember what others delete."""
        self._listener = listener

    async def synced(self) -> None:
        for informer in self.informers:
            await informer.synced.wait()

    def store(self, resource: Resource[Any]) -> Store[Any]:
        return next(i.store for i in self.informers if i.resource is resource)

    def node_keys(self) -> list[str]:
        return sorted({key for i in self.informers for key in i.store.groups()} - NO_NODE)

    def view(self, key: str, cluster: ClusterFacts) -> NodeView:
        objects = (obj for informer in self.informers for obj in informer.store.group(key))
        return NodeView.of(self._namespace, cluster, objects, self._deleted.get(key, {}).values())

    async def is_current(self, view: NodeView) -> bool:
        """Ask the API server whether the view's Node and NodeFeatures are still as we see them.

        Each kind has a watch of its own, and any of them can lag behind the others.
        """

        async def live(
            resource: Resource[ObjectT], name: str, namespace: str = ""
        ) -> list[ObjectMeta]:
            found = await self._client.list(
                resource, Query(namespace, fields=f"metadata.name={name}")
            )
            return [obj.metadata for obj in found]

        nodes = [metadata.uid for metadata in await live(NODES, view.node_name)]
        if nodes != ([view.node.metadata.uid] if view.node else []):
            return False
        for seen in (feature.metadata for feature in view.features if view.node):
            versions = [m.resource_version for m in await live(FEATURES, seen.name, seen.namespace)]
            if versions != [seen.resource_version]:
                return False
        return True

    def release(self, key: str, uids: set[str]) -> None:
        """Stop remembering deleted objects that a plan has dealt with."""
        held = self._deleted.pop(key, {})
        if rest := {name: obj for name, obj in held.items() if obj.metadata.uid not in uids}:
            self._deleted[key] = rest

    def states_of_existing_nodes(self) -> Iterator[GPUNodeState]:
        nodes = self.store(NODES).groups()
        return (state for state in self.store(NODE_STATES) if node_key(state) in nodes)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if self._listener is None:
            return
        if (
            old
            and new
            and with_metadata(old, resource_version=new.metadata.resource_version) == new
        ):
            return  # Only what we do not read has changed: kubelet's heartbeat, for one.
        if isinstance(old, GPUDevice | GPUNodeState) and new is None:
            self._deleted.setdefault(node_key(old), {})[type(old), old.metadata.name] = old
        for key in {node_key(obj) for obj in (old, new) if obj} - {""}:
            self._listener(key)
