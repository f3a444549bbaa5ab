"""Keeps the cluster's copy of the report equal to ours, and writes only when it is not."""

import asyncio
import contextlib

import msgspec

from gpu_control_plane.agent.report import NodeReport, manifest
from gpu_control_plane.api.names import report_name
from gpu_control_plane.api.nfd import NODE_FEATURES
from gpu_control_plane.kube.backoff import Backoff
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.objects import JSON, Object, Resource, decoder
from gpu_control_plane.kube.queue import WorkQueue
from gpu_control_plane.kube.store import Store
from gpu_control_plane.kube.workers import work_through
from gpu_control_plane.kube.writes import version_guard

# Thousands of agents wait out the same outage.
AGENT_BACKOFF = Backoff(first=0.5, longest=30)


class _Published(Object, frozen=True):
    spec: JSON = msgspec.field(default_factory=dict)


_REPORTS = Resource(
    NODE_FEATURES.api_version, NODE_FEATURES.kind, NODE_FEATURES.plural, decoder(_Published)
)


class Publisher:
    def __init__(self, client: Client, node: str, namespace: str) -> None:
        self._client = client
        self._node = node
        self._namespace = namespace
        self._name = report_name(node)
        self._report: NodeReport | None = None
        self._queue = WorkQueue("report", AGENT_BACKOFF)
        self._store: Store[_Published] = Store(lambda _: "", lambda *_: self._queue.add(self._name))
        query = Query(namespace, fields=f"metadata.name={self._name}")
        self.informer = Informer(client, _REPORTS, self._store, query, backoff=AGENT_BACKOFF)
        self.published = asyncio.Event()

    def publish(self, report: NodeReport | None) -> None:
        """None leaves the cluster's copy alone."""
        if report != self._report:
            self._report = report
            self._queue.add(self._name)

    async def run(self) -> None:
        await self.informer.synced.wait()
        await work_through(self._queue, self._reconcile, workers=1)

    async def _reconcile(self, name: str) -> None:
        if self._report is None:
            return
        wanted = manifest(self._report, self._node, self._namespace)
        stored = next(iter(self._store), None)
        if stored is None:
            self._store.wrote(await self._client.create(_REPORTS, wanted, self._namespace))
        else:
            _take_over(self._report, stored.spec, wanted["spec"])
            labels = stored.metadata.labels | wanted["metadata"]["labels"]
            if (stored.spec, stored.metadata.labels) != (wanted["spec"], labels):
                patch = [
                    version_guard(stored.metadata.resource_version),
                    {"op": "add", "path": "/spec", "value": wanted["spec"]},
                    {"op": "add", "path": "/metadata/labels", "value": labels},
                ]
                self._store.wrote(await self._client.patch(_REPORTS, name, patch, self._namespace))
        self.published.set()


def _take_over(report: NodeReport, stored: JSON, wanted: JSON) -> None:
    """What a new agent cannot ask yet stays as its predecessor in this boot reported it."""
    with contextlib.suppress(KeyError):
        old, new = stored["features"], wanted["features"]
        old_node, new_node = (f["attributes"]["gpu.node"]["elements"] for f in (old, new))
        if old_node["bootID"] != report.boot_id:
            return
        kept = ["gpu.holder"] if report.holders is None else []
        if report.driver is None:  # It has been paused since it started.
            kept += ["gpu.device", "gpu.mig"]
            new_node |= {k: v for k, v in old_node.items() if k.startswith(("driver", "cuda"))}
        new["instances"] |= {name: old["instances"][name] for name in kept}
