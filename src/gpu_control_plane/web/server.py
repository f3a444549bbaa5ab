"""The routes of `gpuctl web`.

A page is always rendered whole. Its script asks for it again every second, with the header
`Live-Update`, and changes what differs.
"""

import asyncio
import hashlib
import re
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import NoReturn
from urllib.parse import parse_qsl

from aiohttp import web
from aiohttp.typedefs import Handler

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.errors import KubeError, NotFound, Refused
from gpu_control_plane.web import pages
from gpu_control_plane.web.actions import ACTIONS, Outcome, Target, act
from gpu_control_plane.web.cache import CachingClient
from gpu_control_plane.web.filters import Filters
from gpu_control_plane.web.fleet import FleetFollower, Snapshot
from gpu_control_plane.web.guard import add_headers, guard
from gpu_control_plane.web.pages import Page, Visit
from gpu_control_plane.web.rendering import path, render

_ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
# Whatever else a name holds could change the path or the selector of a request to the cluster.
_NAME = re.compile(r"[0-9A-Za-z][-.0-9A-Za-z_]{0,252}")
_PATIENCE_SECONDS = 4
_MAX_FORM_BYTES = 4096
_LOADING = Page("loading", {})

_Show = Callable[..., Awaitable[Page]]


class Site:
    def __init__(self, target: Target, client: CachingClient, *, read_only: bool) -> None:
        self.follower = FleetFollower(client, target.namespace)
        self._target = target
        self._client = client
        self._read_only = read_only
        self._node = partial(self._of_the_record, pages.node)
        self._device = partial(self._of_the_record, pages.device)

    def routes(self) -> list[web.RouteDef]:
        shown: dict[str, _Show] = {
            "/": self._fleet,
            "/nodes/{name}": self._node,
            "/devices/{name}": self._device,
            "/pools": pages.pools,
            "/pools/{name}": pages.pool,
            "/pods": pages.pods,
            "/pods/{namespace}/{name}": pages.pod,
        }
        return [
            *(web.get(route, partial(self._get, show)) for route, show in shown.items()),
            *(web.get(f"/static/{name}", _asset(name, type_)) for name, type_ in _ASSETS.items()),
            web.post("/{kind:nodes|devices}/{name}", self._post),
            web.get("/{rest:.*}", self._elsewhere),
        ]

    async def _get(self, show: _Show, request: web.Request) -> web.Response:
        return self._respond(request, await self._page(show, request))

    async def _elsewhere(self, request: web.Request) -> web.Response:
        parts = [part for part in request.path.split("/") if part]
        if parts in (["nodes"], ["devices"]):
            raise web.HTTPSeeOther("/#cards")
        if request.path.endswith("/"):
            raise web.HTTPSeeOther(path(*parts))
        return self._respond(request, pages.not_found("page", "/".join(parts), ("pools", "pods")))

    async def _post(self, request: web.Request) -> web.Response:
        form = dict(parse_qsl((await request.read()).decode(errors="replace")))
        name, is_card = request.match_info["name"], request.match_info["kind"] == "devices"
        action = ACTIONS.get(form.get("verb", ""))
        if action is None or (action.resource is DEVICES) != is_card or not _NAME.fullmatch(name):
            raise web.HTTPBadRequest(text="There is no such action.\n")
        outcome = await act(self._target, action, name, form)
        self._client.forget()
        page = await self._page(self._device if is_card else self._node, request)
        return self._respond(request, page._replace(status=outcome.status), outcome)

    async def _page(self, show: _Show, request: web.Request) -> Page:
        follower = self.follower
        follower.is_wanted()
        names = {key: name for key, name in request.match_info.items() if key != "kind"}
        if odd := next((name for name in names.values() if not _NAME.fullmatch(name)), None):
            return pages.not_found("object", odd, ())
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await follower.has_tried.wait()
                if isinstance(follower.refusal, NotFound):
                    return Page("not-installed", {"cause": str(follower.refusal)})
                if follower.outage and not (follower.snapshot and show == self._fleet):
                    return _unavailable(follower.outage)
                visit = Visit(
                    self._client, self._target, follower.snapshot, self._read_only, request.query
                )
                return await show(visit, **names)
        except TimeoutError:  # What it waits for goes on loading.
            return _LOADING
        except Refused as error:
            return Page("denied", {"cause": str(error)}, HTTPStatus.FORBIDDEN)
        except KubeError as error:
            return _unavailable(str(error))
        except Error as error:
            return Page("failed", {"cause": str(error)}, HTTPStatus.NOT_FOUND)

    async def _fleet(self, visit: Visit) -> Page:
        if visit.snapshot:
            return Page("fleet", {"snapshot": visit.snapshot})
        own = await pages.pods(visit)
        return own._replace(values={**own.values, "replaces_fleet": True})

    async def _of_the_record(self, show: _Show, visit: Visit, name: str) -> Page:
        if visit.snapshot is None:
            return Page("denied", {"cause": str(self.follower.refusal)}, HTTPStatus.FORBIDDEN)
        return await show(visit, visit.snapshot, name)

    def _respond(
        self, request: web.Request, page: Page, outcome: Outcome | None = None
    ) -> web.Response:
        follower = self.follower
        frame = {
            "server": self._target.connection.server,
            "here": request.path,
            "read_only": self._read_only,
            "outage": follower.outage,
            "heard_at": follower.heard_at if follower.outage else None,
            "outcome": outcome,
            "most_rows": pages.MOST_ROWS,
            "sees_cards": follower.snapshot is not None,
        }
        if snapshot := page.values.get("snapshot"):
            body, tag = _fleet_page(snapshot, Filters.of(request.query), frame)
        else:
            body, tag = _rendered(page, frame)
        if "Live-Update" not in request.headers:
            return web.Response(
                body=body, status=page.status, content_type="text/html", charset="utf-8"
            )
        # A browser logs every answer of 400 or more as an error, so the script gets none.
        if request.headers["Live-Update"] == tag:
            return web.Response(status=HTTPStatus.NO_CONTENT)
        return web.Response(
            body=body, content_type="text/html", charset="utf-8", headers={"ETag": tag}
        )


def _rendered(page: Page, frame: dict[str, object]) -> tuple[bytes, str]:
    """With its ETag."""
    body = render(page.template, frame | dict(page.values)).encode(errors="replace")
    return body, f'"{hashlib.sha256(body).hexdigest()}"'


def _fleet_page(
    snapshot: Snapshot, filters: Filters, frame: dict[str, object]
) -> tuple[bytes, str]:
    """A large fleet's takes too long to render for every request."""
    key = (filters, *frame.values())
    if key not in snapshot.pages:
        snapshot.pages.clear()
        snapshot.pages[key] = _rendered(pages.fleet(snapshot, filters), frame)
    return snapshot.pages[key]


def _unavailable(cause: str) -> Page:
    return Page("unavailable", {"outage": cause}, HTTPStatus.SERVICE_UNAVAILABLE)


def _asset(name: str, content_type: str) -> Handler:
    body = files(__package__).joinpath("static", name).read_bytes()

    async def send(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return send


async def serve(
    target: Target, listener: socket.socket, token: str, *, read_only: bool
) -> NoReturn:
    async with CachingClient(target.connection) as client:
        site = Site(target, client, read_only=read_only)
        check = guard(token, listener.getsockname()[1], read_only=read_only)
        app = web.Application(middlewares=[check], client_max_size=_MAX_FORM_BYTES)
        app.add_routes(site.routes())
        app.on_response_prepare.append(add_headers)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            await site.follower.run()
        finally:
            await runner.cleanup()
