"""/metrics, /healthz and /readyz."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from prometheus_client import generate_latest

from gpu_control_plane.errors import Error

_TEXT_FORMAT = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


@contextlib.asynccontextmanager
async def serving(
    host: str, port: int, *, inventory: Callable[[], str], problems: Callable[[], list[str]]
) -> AsyncIterator[None]:
    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest() + inventory().encode(), headers=_TEXT_FORMAT)

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if found := problems():
            return web.Response(status=503, text="".join(f"not ready: {p}\n" for p in found))
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes(web.get(f"/{route.__name__}", route) for route in (metrics, healthz, readyz))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Error(f"cannot listen on {host}:{port}: {cause}") from error
        yield
    finally:
        await runner.cleanup()
