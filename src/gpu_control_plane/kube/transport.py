"""Sends requests to the API server with the user's credentials, and names each failure."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import aiohttp
import msgspec
from prometheus_client import Counter, Histogram
from yarl import URL

from gpu_control_plane.kube.credentials import Connection, Credential
from gpu_control_plane.kube.errors import APIError, Unreachable, api_error
from gpu_control_plane.kube.keep_alive import CONNECT_SECONDS, REQUEST_SECONDS, Answer, Connections
from gpu_control_plane.kube.objects import JSON, T, Value

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=REQUEST_SECONDS, sock_connect=CONNECT_SECONDS)
_MAX_RETRY_AFTER = 300

_REQUESTS = Counter("rest_client_requests", "Requests to the API server.", ["method", "code"])
_REQUEST_SECONDS = Histogram(
    "rest_client_request_duration_seconds", "Time until the API server answers.", ["method"]
)


_Headers = list[tuple[str, str]]


class Status(Value):
    code: int = 0
    message: str = ""
    details: JSON | None = None


class Transport:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._identity: tuple[Credential, ssl.SSLContext] | None = None
        self._rejected: Credential | None = None
        self._renewing = asyncio.Lock()
        self._connections: Connections | None = None

    def open(self) -> None:
        connector = None
        if proxy := self._connection.socks_proxy:
            from gpu_control_plane.kube.socks import SocksConnector

            connector = SocksConnector(proxy)
        self._session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=_REQUEST_TIMEOUT
        )
        self._always = (
            ("User-Agent", f"gpu-control-plane/{version('gpu-control-plane')}"),
            ("Accept", "application/json"),
            # Compressing a large list costs the server more than sending it.
            ("Accept-Encoding", "identity"),
            *self._connection.headers,
        )

    async def close(self) -> None:
        if self._connections:
            self._connections.close()
        await self._session.close()

    async def write(
        self,
        method: str,
        path: str,
        params: Mapping[str, str],
        content: str,
        body: object,
        decode: Callable[[bytes], T],
    ) -> T:
        data = msgspec.json.encode(body)
        with self.failures():
            url = self._url(path, params)
            answer = await self._send(method, url, content, data)
            if answer.status == HTTPStatus.UNAUTHORIZED:
                # The token may have been rotated before its time. Nothing was done, so try again.
                answer = await self._send(method, url, content, data)
            if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
                raise self._refusal(answer)
            return decode(answer.body)

    async def _send(self, method: str, url: URL, content: str, data: bytes) -> Answer:
        credential, tls = await self._authenticate()
        headers, status = self._headers(credential, content), None
        started = time.monotonic()
        try:
            if self._connection.proxy:
                answer = await _whole(await self._open(method, url, headers, tls, data=data))
            else:
                answer = await self._direct(tls).request(method, url, headers, data)
            status = answer.status
        finally:
            self._note(method, status, started, credential)
        return answer

    def _direct(self, tls: ssl.SSLContext) -> Connections:
        if self._connections is None or self._connections.tls is not tls:
            if self._connections:
                self._connections.close()
            self._connections = Connections(
                self._connection.server, tls, self._connection.server_name
            )
        return self._connections

    @contextlib.asynccontextmanager
    async def read(
        self,
        path: str,
        params: Mapping[str, str] | None = None,
        timeout: aiohttp.ClientTimeout = _REQUEST_TIMEOUT,  # noqa: ASYNC109 (aiohttp's own)
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with self.failures():
            url = self._url(path, params or {})
            response = await self._get(url, timeout)
            if response.status == HTTPStatus.UNAUTHORIZED:
                response.release()
                response = await self._get(url, timeout)
            async with response:
                if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                    raise self._refusal(await _whole(response))
                yield response

    async def _get(
        self,
        url: URL,
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
    ) -> aiohttp.ClientResponse:
        credential, tls = await self._authenticate()
        headers, status, started = self._headers(credential), None, time.monotonic()
        try:
            response = await self._open("GET", url, headers, tls, timeout=timeout)
            status = response.status
        finally:
            self._note("GET", status, started, credential)
        return response

    async def _open(
        self, method: str, url: URL, headers: _Headers, tls: ssl.SSLContext, **options: Any
    ) -> aiohttp.ClientResponse:
        return await self._session.request(
            method,
            url,
            headers=headers,
            ssl=tls,
            server_hostname=self._connection.server_name,
            proxy=None if self._connection.socks_proxy else self._connection.proxy,
            allow_redirects=False,
            **options,
        )

    def _url(self, path: str, params: Mapping[str, str]) -> URL:
        try:
            url = URL(self._connection.server + path)
        except ValueError as error:
            raise aiohttp.InvalidURL(self._connection.server) from error
        return url.extend_query({k: v for k, v in params.items() if v}) if params else url

    def _headers(self, credential: Credential, content: str = "application/json") -> _Headers:
        headers = [*self._always, ("Content-Type", content)]
        # A password in the server's URL goes first, as it does in kubectl.
        if credential.authorization and "Authorization" not in dict(headers):
            headers.append(("Authorization", credential.authorization))
        return headers

    def _note(self, method: str, status: int | None, started: float, sent: Credential) -> None:
        requests, seconds = _series(method, status)
        requests.inc()
        seconds.observe(time.monotonic() - started)
        if status == HTTPStatus.UNAUTHORIZED:
            self._rejected = sent

    async def _authenticate(self) -> tuple[Credential, ssl.SSLContext]:
        if identity := self._valid_identity():
            return identity
        async with self._renewing:
            if identity := self._valid_identity():
                return identity
            old, tls = self._identity or (None, None)
            new = await self._connection.credentials()
            # A new context means new connections, so it is made only for a new certificate.
            if not (old and tls and old.certificate == new.certificate):
                tls = self._connection.tls_context(new.certificate)
            self._identity = (new, tls)
            return self._identity

    def _valid_identity(self) -> tuple[Credential, ssl.SSLContext] | None:
        held = self._identity
        return held if held and held[0] is not self._rejected and not held[0].expired() else None

    def _refusal(self, answer: Answer) -> APIError:
        message = f"{self._connection.server} answered {answer.status} {answer.reason}"
        if answer.status == HTTPStatus.UNAUTHORIZED:
            message += ": the credentials are wrong or have expired"
        else:
            with contextlib.suppress(msgspec.DecodeError):  # a proxy's error page
                message = msgspec.json.decode(answer.body, type=Status).message or message
        wait = answer.retry_after
        seconds = min(float(wait), _MAX_RETRY_AFTER) if wait.isdecimal() else 0
        return api_error(answer.status, message, seconds)

    @contextlib.contextmanager
    def failures(self) -> Iterator[None]:
        server = self._connection.server
        try:
            yield
        except TimeoutError as error:
            raise Unreachable(f"cannot reach {server}: no answer in time") from error
        except aiohttp.InvalidURL as error:
            raise Unreachable(f"cannot reach {server}: not a valid URL") from error
        except aiohttp.ClientHttpProxyError as error:  # Its own text has the proxy's password.
            answer = f"{error.status} {error.message}"
            raise Unreachable(f"cannot reach {server}: the proxy answered {answer}") from error
        except (aiohttp.ClientError, OSError) as error:
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
            raise Unreachable(f"cannot reach {server}: {' '.join(str(cause).split())}") from error
        except msgspec.DecodeError as error:
            raise Unreachable(f"cannot understand the answer of {server}: {error}") from error


@cache
def _series(method: str, status: int | None) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(method, str(status or "<error>")), _REQUEST_SECONDS.labels(method)


async def _whole(response: aiohttp.ClientResponse) -> Answer:
    async with response:
        wait = response.headers.get("Retry-After", "")
        return Answer(response.status, response.reason or "", wait, await response.read())
