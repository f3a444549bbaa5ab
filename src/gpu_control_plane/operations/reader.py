"""Reads a cluster for a diagnosis. What it may not read is noted, and the rest goes on."""

from datetime import datetime

import msgspec

from gpu_control_plane.api.config import BadSettings, parse_config
from gpu_control_plane.api.names import SETTINGS_MAP, VERSION_LABEL
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.diagnosis.findings import Finding, unknown
from gpu_control_plane.dra.claims import CLAIMS
from gpu_control_plane.dra.slices import SLICES, Slice, of_the_driver
from gpu_control_plane.inventory.dry_run import dry_run, views_of
from gpu_control_plane.inventory.view import NodeView, inputs, of_kind
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.discovery import served
from gpu_control_plane.kube.errors import NotFound, Refused, Unreachable
from gpu_control_plane.kube.objects import EVERYTHING, Object, Query, Resource, T
from gpu_control_plane.kube.resources import CONFIG_MAPS


class ClusterReader:
    def __init__(self, client: Client, namespace: str, given: Settings | None = None) -> None:
        self._given = given
        self.client = client
        self.namespace = namespace
        self.denied: dict[str, str] = {}
        """The API server's words, by what it refused."""
        self.unserved: set[str] = set()
        self.foreign: set[str] = set()
        """The names of CRDs that are someone else's, so that their objects mean nothing to us."""
        self.version: str | None = None
        """The chart's, once the settings are read."""
        self._served: dict[str, str | None] = {}

    def aside(self) -> "ClusterReader":
        """A reader whose denials this one does not hear of."""
        other = ClusterReader(self.client, self.namespace)
        other._served = self._served
        return other

    @property
    def denials(self) -> list[Finding]:
        return [unknown("access", "Denied", message) for message in self.denied.values()]

    def deny(self, what: str, error: Exception) -> None:
        self.denied.setdefault(what, str(error))

    async def all(self, resource: Resource[T], query: Query = EVERYTHING) -> list[T]:
        try:
            found = await self._as_served(resource)
            return await self.client.list(found, query) if found else []
        except Unreachable:
            if not query.may_lag:
                raise
            # A very large list may take too long for one request.
            return await self.all(resource, query._replace(may_lag=False))
        except Refused as error:
            self.deny(resource.kind, error)
        except NotFound:
            if not resource.group:
                raise  # Every API server has these.
            self.unserved.add(resource.kind)
        return []

    async def one(self, resource: Resource[T], name: str, namespace: str = "") -> T | None:
        try:
            found = await self._as_served(resource)
            return await self.client.find(found, name, namespace) if found else None
        except Refused as error:
            self.deny(resource.kind, error)
            return None

    async def _as_served(self, resource: Resource[T]) -> Resource[T] | None:
        """A reader serves one answer, so it asks discovery once for each kind."""
        if not resource.versions:
            return resource
        if resource.kind not in self._served:
            found = await served(self.client, resource)
            self._served[resource.kind] = found.api_version.partition("/")[2] if found else None
        version = self._served[resource.kind]
        return resource.at(version) if version else None

    async def settings(self) -> Settings:
        """Those that were given, or else those that the controller runs with."""
        stored = await self.one(CONFIG_MAPS, SETTINGS_MAP, self.namespace)
        if stored:
            self.version = stored["metadata"].get("labels", {}).get(VERSION_LABEL)
        if self._given or not stored:
            return self._given or Settings()
        try:
            return parse_config([msgspec.json.decode(stored["data"]["settings.json"])]).settings
        except (KeyError, BadSettings, msgspec.DecodeError) as error:
            self.deny(
                CONFIG_MAPS.kind, ValueError(f"cannot read the ConfigMap {SETTINGS_MAP}: {error}")
            )
            return Settings()

    async def inputs(
        self, node: str = "", skip: object = None, slices: list[Slice] | None = None
    ) -> list[Object]:
        """What the controller watches, for the whole cluster or for one node.

        `slices` is for a caller that has listed them already.
        """
        objects: list[Object] = []
        for resource, query in inputs(self.namespace, node).items():
            if resource is not skip and resource.full_name not in self.foreign:
                objects += await self.all(resource, query)
        if slices is None:
            slices = await self.all(SLICES, of_the_driver(node))
        states = of_kind(GPUNodeState, objects)
        # No selector finds a node's claims, so they are read only where they matter.
        if slices or any(s.status.is_under_dra for s in states):
            objects += (c for c in await self.all(CLAIMS) if c.node and node in ("", c.node))
        return [*objects, *slices]

    def views(
        self,
        objects: list[Object],
        settings: Settings,
        now: datetime,
        *,
        has_ordinary_node: bool | None = None,
    ) -> list[NodeView]:
        """As the controller's plan leaves them; or as they are, if we lack some of its inputs."""
        if self.denied:
            return views_of(objects, self.namespace)
        return dry_run(objects, self.namespace, settings, now, has_ordinary_node=has_ordinary_node)
