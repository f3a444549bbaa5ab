"""An HTTP server with /metrics, /healthz and /readyz."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import islice

import structlog
from aiohttp import web
from prometheus_client import generate_latest

from gpu_control_plane.errors import Error
from gpu_control_plane.runtime.authorizer import Authorizer

log = structlog.get_logger()

_TEXT_FORMAT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
_DRAIN_SECONDS = 3
_LINES_AT_ONCE = 100
# The API server itself takes no object above 3 MiB.
MAX_BODY_BYTES = 8 * 2**20

Address = tuple[str, int]


def metrics_route(
    more: Callable[[], Iterable[str]] = tuple, authorizer: Authorizer | None = None
) -> web.RouteDef:
    """`more` gives further lines, singly or a few together.

    Without an authorizer, anyone may read them.
    """

    async def metrics(request: web.Request) -> web.StreamResponse:
        if authorizer:
            await authorizer.check(request)
        response, lines = web.StreamResponse(headers=_TEXT_FORMAT), iter(more())
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            await response.write(generate_latest())
            # In parts: a large fleet's text must neither sit in memory nor hold up the loop.
            while part := list(islice(lines, _LINES_AT_ONCE)):
                await response.write("\n".join((*part, "")).encode())
                await asyncio.sleep(0)
        return response

    return web.get("/metrics", metrics)


def probes(problems: Callable[[], Iterable[str | None]]) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        reasons = "".join(f"not ready: {problem}\n" for problem in problems() if problem)
        return web.Response(status=503 if reasons else 200, text=reasons or "ok\n")

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]


@contextlib.asynccontextmanager
async def serving(
    routes: Iterable[web.RouteDef], address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    (host, port), app = address, web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes(routes)
    runner = web.AppRunner(
        app, access_log=None, auto_decompress=False, shutdown_timeout=_DRAIN_SECONDS
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Error(f"cannot listen on {host}:{port}: {cause}") from error
        log.info("serving", address=f"{host}:{port}")
        yield
    finally:
        await runner.cleanup()
