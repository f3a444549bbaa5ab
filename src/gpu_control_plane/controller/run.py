"""The controller process. Every replica watches and serves; only the leader writes."""

import asyncio
import contextlib
import socket
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import structlog
from aiohttp import web

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import CONTROLLER
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.controller import metrics
from gpu_control_plane.controller.cache import Cache
from gpu_control_plane.controller.reconciler import Reconciler
from gpu_control_plane.controller.repair import Repairer
from gpu_control_plane.controller.writer import Writer
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.events import Recorder
from gpu_control_plane.kube.gate import Gate
from gpu_control_plane.kube.lease import Elector
from gpu_control_plane.kube.pki import self_signed
from gpu_control_plane.kube.serving import metrics_route, probes, serving

log = structlog.get_logger()

_FLUSH_SECONDS = 1


@dataclass(frozen=True)
class Options:
    settings: Settings
    namespace: str
    host: str
    port: int
    leader_elect: bool
    secure_metrics: bool


async def run_controller(client: Client, options: Options) -> None:
    """Run until cancelled, or until the lease is lost."""
    cache = Cache(client, options.namespace)
    recorder = Recorder(client, CONTROLLER)
    identity = f"{socket.gethostname()}_{uuid.uuid4()}"
    elector = Elector(client, options.namespace, CONTROLLER, identity)
    check_lease = elector.check if options.leader_elect else lambda: None
    writer = Writer(client, cache, recorder, check_lease)
    repairer = Repairer(client, cache.store(NODES), recorder, options.settings, check_lease)
    informers = [*cache.informers, repairer.informer]

    gate, tls = (
        (Gate(client).check, self_signed(CONTROLLER)) if options.secure_metrics else (None, None)
    )
    app = web.Application()
    app.add_routes(probes(lambda: [*(informer.problem for informer in informers), elector.problem]))
    app.add_routes([metrics_route(lambda: _render(cache, options.settings), gate)])
    try:
        async with serving(app, options.host, options.port, tls), asyncio.TaskGroup() as tasks:
            log.info(
                "started", namespace=options.namespace, metrics=f"{options.host}:{options.port}"
            )
            for informer in informers:
                tasks.create_task(informer.run())
            # A replica that cannot see the cluster must not keep the lease from one that can.
            await cache.synced()
            if options.leader_elect:
                await elector.acquire()
                tasks.create_task(elector.keep())
            tasks.create_task(recorder.run())
            tasks.create_task(repairer.run())
            tasks.create_task(Reconciler(cache, writer, options.settings).run())
    finally:
        await elector.release()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(recorder.flush(), _FLUSH_SECONDS)


def _render(cache: Cache, settings: Settings) -> Iterator[str]:
    """The stores change while a scrape is sent, so each is copied first."""
    nodes = cache.store(NODES)
    gpu_nodes = [node for key in cache.store(NODE_STATES).groups() for node in nodes.group(key)]
    return chain(
        metrics.inventory_lines(list(cache.states_of_existing_nodes())),
        metrics.muted_lines(gpu_nodes, settings.managed_nodes),
        metrics.pool_lines(list(cache.store(POOLS))),
        metrics.device_lines(list(cache.store(DEVICES))),
    )
