"""The floor: a bare client that makes only the unavoidable writes, from bodies prepared ahead."""

import asyncio
import ssl
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import aiohttp
import msgspec
from msgspec.structs import replace
from yarl import URL

from benchmarks.bench import Bench
from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import KNOWN_LABEL, NAMESPACE, TAINT_ANNOTATION
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.inventory.dry_run import views_of
from gpu_control_plane.inventory.plan import plan_node
from gpu_control_plane.inventory.view import inputs
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.keep_alive import Connections
from gpu_control_plane.kube.kubeconfig import find_connection
from gpu_control_plane.kube.objects import EVERYTHING, JSON, Object, Resource, decoder
from gpu_control_plane.kube.writes import Update, UpdateStatus, Write
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.runtime.workers import for_each
from gpu_control_plane.sandbox.accounts import Accounts

_CONCURRENCIES = (8, 16, 32, 64)
_TRIAL_NODES = 128
_decode_metadata = decoder(Object)


class _Work(NamedTuple):
    taint: tuple[str, bytes]
    objects: list[tuple[str, bytes, JSON]]
    """Its path, its body for a create, and its manifest with the status."""


def _work(writes: Sequence[Write]) -> _Work:
    [taint] = (write for write in writes if isinstance(write, Update))
    objects = []
    for write in (write for write in writes if isinstance(write, UpdateStatus)):
        manifest = write.resource.manifest(write.obj)
        bare = msgspec.json.encode({key: manifest[key] for key in manifest if key != "status"})
        objects.append((write.resource.path(), bare, manifest))
    return _Work(
        (NODES.path(name=taint.obj.metadata.name), msgspec.json.encode(taint.patch())), objects
    )


@dataclass
class Floor:
    bench: Bench
    work: list[_Work]
    concurrency: int = 0

    @classmethod
    async def prepare(cls, bench: Bench) -> Self:
        """Plan every node as the controller will, and try how many writes at once are quickest."""
        views = views_of(await ClusterReader(bench.client, NAMESPACE, None).inputs(), NAMESPACE)
        cluster, now = replace(views[0].cluster, has_ordinary_node=True), datetime.now(UTC)
        plans = (plan_node(replace(view, cluster=cluster), Settings(), now) for view in views)
        work, trials = [_work(plan.writes) for plan in plans if plan.writes], {}
        for concurrency in _CONCURRENCIES:
            trials[concurrency] = await cls(bench, work[:_TRIAL_NODES], concurrency).run()
            await undo(bench.client)
        best = min(trials, key=trials.__getitem__)
        bench.record("The floor's writes at once", str(best))
        return cls(bench, work, best)

    async def _as_controller(self) -> tuple[str, ssl.SSLContext, dict[str, str]]:
        """The server, its TLS context and the headers."""
        connection = find_connection(self.bench.plane.kubeconfig)
        token = await Accounts(self.bench.plane, self.bench.client).token("controller")
        headers = {"Authorization": f"Bearer {token}", "User-Agent": "gpu-control-plane"}
        return connection.server, connection.tls_context(b""), headers

    async def run(self) -> float:
        server, tls, headers = await self._as_controller()
        connections = Connections(server, tls, None)

        async def send(method: str, path: str, body: bytes, content: str = "json") -> bytes:
            url, typed = URL(server + path), ("Content-Type", f"application/{content}")
            answer = await connections.request(method, url, (*headers.items(), typed), body)
            assert answer.status in (200, 201), answer
            return answer.body

        async def write_all() -> None:
            for node in waiting:
                await send("PATCH", *node.taint, "merge-patch+json")
                for path, body, manifest in node.objects:
                    made = _decode_metadata(await send("POST", path, body)).metadata
                    guard = {"uid": made.uid, "resourceVersion": made.resource_version}
                    status = manifest | {"metadata": manifest["metadata"] | guard}
                    await send("PUT", f"{path}/{made.name}/status", msgspec.json.encode(status))

        waiting, started = iter(self.work), time.monotonic()
        await asyncio.gather(*(write_all() for _ in range(self.concurrency)))
        seconds = time.monotonic() - started
        connections.close()
        return seconds

    async def run_with_reads(self) -> float:
        """Add the lists and watches that any controller needs, and throw their bytes away."""
        server, tls, headers = await self._as_controller()
        headers["Accept-Encoding"] = "identity"
        queries = inputs(NAMESPACE)
        version = str(await self.bench.client.current_version(NODE_STATES, EVERYTHING))

        async def read(resource: Resource[Any], **params: str) -> None:
            query = queries[resource]
            url = server + resource.path(query.namespace)
            async with session.get(url, params=query.selectors() | params, ssl=tls) as answer:
                async for _ in answer.content.iter_any():
                    pass

        async with (
            aiohttp.ClientSession(headers=headers, raise_for_status=True) as session,
            asyncio.TaskGroup() as tasks,
        ):
            started = time.monotonic()
            await asyncio.gather(*(read(resource, resourceVersion="0") for resource in queries))
            watches = [
                tasks.create_task(read(resource, watch="true", resourceVersion=version))
                for resource in (NODES, DEVICES, NODE_STATES)
            ]
            seconds = time.monotonic() - started + await self.run()
            for watch in watches:
                watch.cancel()
        return seconds


async def undo(admin: Client) -> None:
    """Take the cluster back to before a cold start."""
    for resource in (DEVICES, NODE_STATES):
        names = [obj.metadata.name for obj in await admin.list(resource)]
        await for_each(names, lambda name, kind=resource: admin.delete(kind, name))
    patch = {
        "spec": {"taints": None},
        "metadata": {"labels": {KNOWN_LABEL: None}, "annotations": {TAINT_ANNOTATION: None}},
    }
    tainted = [node.metadata.name for node in await admin.list(NODES) if node.spec.taints]
    await for_each(tainted, lambda name: admin.patch(NODES, name, patch))
