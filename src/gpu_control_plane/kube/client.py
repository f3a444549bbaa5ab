"""Typed requests to the API server. Every failure is a KubeError; retrying is the caller's job."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import aiohttp
import msgspec

from gpu_control_plane.kube.credentials import NO_CLUSTER, Connection
from gpu_control_plane.kube.errors import APIError, Expired, NotFound, api_error
from gpu_control_plane.kube.keep_alive import CONNECT_SECONDS
from gpu_control_plane.kube.lists import Page, in_parts
from gpu_control_plane.kube.objects import EVERYTHING, JSON, Object, Query, Resource, T, Value
from gpu_control_plane.kube.transport import Status, Transport

_Body = JSON | list[JSON] | msgspec.Raw
# A longer read may have filled aiohttp's buffer. To wait then would hold the server up.
_SHORT_READ = 2**16


class WatchEvent(Value):
    type: str
    object: msgspec.Raw


class Client:
    def __init__(self, connection: Connection) -> None:
        self.default_namespace = connection.namespace
        self._connection = connection
        self.has_cluster = connection is not NO_CLUSTER
        self._transport = Transport(connection)

    async def __aenter__(self) -> Self:
        self._transport.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

    def impersonating(self, user: str) -> "Client | None":
        """None if the kubeconfig impersonates someone itself: we keep to that user's rights."""
        if any(name.startswith("Impersonate-") for name, _ in self._connection.headers):
            return None
        headers = (*self._connection.headers, ("Impersonate-User", user))
        return Client(dataclasses.replace(self._connection, headers=headers))

    async def get(self, resource: Resource[T], name: str, namespace: str = "") -> T:
        async with self._transport.read(resource.path(namespace, name)) as response:
            return resource.decode(await response.read())

    async def find(self, resource: Resource[T], name: str, namespace: str = "") -> T | None:
        with contextlib.suppress(NotFound):
            return await self.get(resource, name, namespace)
        return None

    async def get_text(self, path: str) -> str:
        async with self._transport.read(path) as response:
            return await response.text()

    async def create(
        self,
        resource: Resource[T],
        obj: Object | JSON,
        namespace: str = "",
        name: str = "",
        sub: str = "",
        *,
        dry_run: bool = False,
    ) -> T:
        """`name` and `sub` are for a request to an object's subresource."""
        path = resource.path(namespace, name, sub)
        return await self._write(resource, "POST", path, resource.body(obj), dry_run=dry_run)

    async def patch(
        self,
        resource: Resource[T],
        name: str,
        patch: JSON | list[JSON],
        namespace: str = "",
        sub: str = "",
        *,
        dry_run: bool = False,
    ) -> T:
        """Send a merge patch, or a list as JSON Patch. A resourceVersion in it is a guard."""
        path = resource.path(namespace, name, sub)
        return await self._write(resource, "PATCH", path, patch, dry_run=dry_run)

    async def apply(
        self, resource: Resource[T], name: str, fields: JSON, manager: str, namespace: str = ""
    ) -> T:
        """A server-side apply, which takes its fields from any other manager."""
        path, params = resource.path(namespace, name), {"fieldManager": manager, "force": "true"}
        content, body = "application/apply-patch+yaml", resource.manifest(fields)
        return await self._transport.write("PATCH", path, params, content, body, resource.decode)

    async def replace(
        self,
        resource: Resource[T],
        name: str,
        obj: Object | JSON,
        namespace: str = "",
        sub: str = "",
    ) -> T:
        path = resource.path(namespace, name, sub)
        return await self._write(resource, "PUT", path, resource.body(obj))

    async def delete(
        self,
        resource: Resource[Any],
        name: str,
        namespace: str = "",
        guard: JSON | None = None,
        *,
        at_once: bool = False,
    ) -> None:
        options = {"preconditions": guard, "gracePeriodSeconds": 0 if at_once else None}
        await self._write(resource.untyped(), "DELETE", resource.path(namespace, name), options)

    async def pages(
        self, resource: Resource[Any], query: Query = EVERYTHING
    ) -> AsyncIterator[Page]:
        """Yield one consistent list, a page at a time, with its items still undecoded."""
        path = resource.path(query.namespace)
        params = {**query.selectors(), "limit": str(query.page_size)}
        try:
            if query.may_lag:
                async with self._transport.read(path, params | {"resourceVersion": "0"}) as whole:
                    async for page in in_parts(whole.content.iter_any()):
                        yield page
                params["continue"] = page.metadata.next_page
            while params.get("continue") != "":
                async with self._transport.read(path, params) as response:
                    page = msgspec.json.decode(await response.read(), type=Page)
                yield page
                params["continue"] = page.metadata.next_page
        except NotFound as error:
            raise _not_served(resource, error) from error

    async def list(self, resource: Resource[T], query: Query = EVERYTHING) -> list[T]:
        pages = self.pages(resource, query)
        with self._transport.failures():
            return [resource.decode(bytes(raw)) async for page in pages for raw in page.items or ()]

    async def current_version(self, resource: Resource[Any], query: Query) -> int:
        """The resourceVersion that etcd has reached, for the price of at most one object."""
        params = {**query.selectors(), "limit": "1"}
        try:
            async with self._transport.read(resource.path(query.namespace), params) as response:
                page = msgspec.json.decode(await response.read(), type=Page)
        except NotFound as error:
            raise _not_served(resource, error) from error
        return int(page.metadata.resource_version)

    @contextlib.asynccontextmanager
    async def watch(
        self,
        resource: Resource[Any],
        query: Query,
        since: str,
        *,
        lifetime: int,
        silence: float,
        linger: Callable[[], float] = lambda: 0,
    ) -> AsyncIterator[AsyncIterator[WatchEvent]]:
        """Open a watch. Its events end after `lifetime` seconds, or `silence` without a byte.

        After each read, `linger` gives the seconds for which more events may gather.
        """
        params = {
            **query.selectors(),
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": str(lifetime),
        }
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence)
        path = resource.path(query.namespace)
        async with self._transport.read(path, params, timeout=timeout) as response:
            yield _events(response, linger)

    async def _write(
        self, resource: Resource[T], method: str, path: str, body: _Body, *, dry_run: bool = False
    ) -> T:
        content = "application/json"
        if method == "PATCH":
            content = f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json"
        params = {"dryRun": "All"} if dry_run else {}
        return await self._transport.write(method, path, params, content, body, resource.decode)


async def _events(
    response: aiohttp.ClientResponse, linger: Callable[[], float]
) -> AsyncIterator[WatchEvent]:
    # One object can be longer than aiohttp lets a line be. An unfinished last line is dropped:
    # the next watch resumes before it.
    rest = b""
    with contextlib.suppress(aiohttp.SocketTimeoutError):
        async for chunk in response.content.iter_any():
            *lines, rest = (rest + chunk).split(b"\n")
            for line in filter(None, lines):
                event = msgspec.json.decode(line, type=WatchEvent)
                if event.type == "ERROR":
                    raise _watch_error(msgspec.json.decode(event.object, type=Status))
                yield event
            if len(chunk) < _SHORT_READ and (seconds := linger()):
                await asyncio.sleep(seconds)


def _watch_error(status: Status) -> APIError:
    details = status.details or {}
    # A plain watch seldom says so, which is why an informer asks for `current_version` first.
    if any(cause.get("reason") == "ResourceVersionTooLarge" for cause in details.get("causes", ())):
        return Expired(status.code, status.message)
    return api_error(status.code, status.message, details.get("retryAfterSeconds", 0))


def _not_served(resource: Resource[Any], error: NotFound) -> NotFound:
    return NotFound(error.code, f"the cluster does not serve {resource.full_name}; install its CRD")
