"""The webhook process. It shares nothing with the controller, so either can be down alone."""

import functools
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from aiohttp import web
from prometheus_client import Counter, Histogram

from gpu_control_plane.api.names import WEBHOOK
from gpu_control_plane.api.pool import POOLS, ranked
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.claims import Claims
from gpu_control_plane.kube.client import Client
from gpu_control_plane.runtime.authorizer import Authorizer
from gpu_control_plane.runtime.manager import Manager
from gpu_control_plane.runtime.server import Address, metrics_route
from gpu_control_plane.webhook.issuer import Issuer
from gpu_control_plane.webhook.pool_hooks import PoolHooks
from gpu_control_plane.webhook.review import NotAReview, Pools, answer
from gpu_control_plane.webhook.tls import CertificateFolder, ServingCertificate

_REVIEWS = Counter("gpu_admission_requests", "Requests to the webhook.", ["result"])
_REVIEW_SECONDS = Histogram(
    "gpu_admission_duration_seconds",
    "Time to answer a request.",
    buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1, 2.5),
)


async def run_webhook(
    client: Client,
    *,
    settings: Settings,
    namespace: str,
    address: Address,
    cert_dir: Path | None,
    cert_lifetime: timedelta,
    secure_metrics: bool,
) -> None:
    """With `cert_dir`, it needs a cluster only for claims and pools."""
    manager, certificate = Manager(client, WEBHOOK, namespace), ServingCertificate()
    source = (
        CertificateFolder(cert_dir, certificate)
        if cert_dir
        else Issuer(client, namespace, cert_lifetime, certificate, manager.failures)
    )
    manager.add(source.run)
    manager.serve(
        address,
        _mutate_pods(manager, settings),
        metrics_route(
            manager.failures.metric_lines, Authorizer(client) if secure_metrics else None
        ),
        readiness=lambda: [source.problem],
        tls=certificate.listener,
        after=certificate.loaded.wait,
    )
    await manager.run()


def _watch_pools(manager: Manager) -> Callable[[], Pools]:
    informer = manager.informer(POOLS)
    pools = functools.cache(lambda: ranked(informer))
    informer.add_handler(lambda *_: pools.cache_clear())
    manager.add(PoolHooks(manager.client, informer, manager.failures).run)
    return lambda: pools() if informer.synced.is_set() else None


def _mutate_pods(manager: Manager, settings: Settings) -> web.RouteDef:
    claims, pools = None, None
    if manager.client.has_cluster:
        claims = Claims(manager.client, settings.isolation.gpu_classes)
        pools = _watch_pools(manager)

    async def handle(request: web.Request) -> web.Response:
        result = "rejected"
        try:
            with _REVIEW_SECONDS.time():
                known = pools() if pools else None
                body, result = await answer(await request.read(), settings, claims, known)
        except (NotAReview, web.RequestPayloadError) as error:
            return web.Response(status=400, text=f"{error}\n")
        finally:
            _REVIEWS.labels(result).inc()
        return web.Response(body=body, content_type="application/json")

    return web.post("/mutate-pods", handle)
