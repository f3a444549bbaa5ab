"""The webhook process. It shares nothing with the controller, so either can be down alone."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import structlog
from aiohttp import web

from gpu_control_plane.admission import metrics
from gpu_control_plane.admission.claims import Claims
from gpu_control_plane.admission.issuer import Issuer
from gpu_control_plane.admission.review import NotAReview, Pools, answer
from gpu_control_plane.admission.tls import CertificateFolder, ServingCertificate
from gpu_control_plane.api.pool import POOLS, GPUPool, ranked
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.gate import Gate
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.serving import metrics_route, probes, serving
from gpu_control_plane.kube.store import Store

log = structlog.get_logger()

# The API server itself takes no pod above 3 MiB.
MAX_BODY_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Options:
    settings: Settings
    namespace: str
    host: str
    port: int
    cert_dir: Path | None
    cert_lifetime: timedelta
    secure_metrics: bool


class _KnownPools:
    def __init__(self, client: Client) -> None:
        self._store: Store[GPUPool] = Store(lambda _: "", self._changed)
        self._ranked: Pools = None
        self.informer = Informer(client, POOLS, self._store)

    def __call__(self) -> Pools:
        if self._ranked is None and self.informer.synced.is_set():
            self._ranked = ranked(self._store)
        return self._ranked

    def _changed(self, *_: object) -> None:
        self._ranked = None


async def run_webhook(client: Client | None, options: Options) -> None:
    """Run until cancelled. With `cert_dir` it needs a client only to read claims and pools."""
    certificate = ServingCertificate()
    source: CertificateFolder | Issuer
    if options.cert_dir:
        source = CertificateFolder(options.cert_dir, certificate)
    else:
        assert client
        source = Issuer(client, options.namespace, options.cert_lifetime, certificate)
    claims = Claims(client, options.settings.isolation.device_classes) if client else None
    pools = _KnownPools(client) if client else None
    gate = Gate(client).check if client and options.secure_metrics else None

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([_mutate_pods(options.settings, claims, pools), metrics_route(gate=gate)])
    app.add_routes(probes(lambda: [source.problem]))
    async with asyncio.TaskGroup() as tasks:
        upkeep = tasks.create_task(source.run())
        if pools:
            tasks.create_task(pools.informer.run())
        await certificate.loaded.wait()
        async with serving(app, options.host, options.port, certificate.listener):
            log.info("started", listen=f"{options.host}:{options.port}")
            await upkeep


def _mutate_pods(
    settings: Settings, claims: Claims | None, pools: _KnownPools | None
) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        result = "rejected"
        try:
            with metrics.REVIEW_SECONDS.time():
                known = pools() if pools else None
                body, result = await answer(await request.read(), settings, claims, known)
        except (NotAReview, web.RequestPayloadError) as error:
            return web.Response(status=400, text=f"{error}\n")
        finally:
            metrics.REVIEWS.labels(result).inc()
        return web.Response(body=body, content_type="application/json")

    return web.post("/mutate-pods", handle)
