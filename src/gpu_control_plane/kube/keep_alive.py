"""Keep-alive connections for writes, which are nearly all of a controller's requests.

A request through aiohttp takes three times the CPU, most of it for what a write does not need:
redirects, cookies, proxies and a streamed body. httptools parses the answers.
"""

import asyncio
import socket
import ssl
import time
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple, cast

import httptools
from aiohappyeyeballs import start_connection
from yarl import URL

CONNECT_SECONDS = 10
REQUEST_SECONDS = 60
# A load balancer may drop an idle connection without telling either end.
_IDLE_SECONDS = 15
_NEXT_ADDRESS_SECONDS = 0.25


class Answer(NamedTuple):
    status: int
    reason: str
    retry_after: str
    body: bytes


class _Connection(asyncio.Protocol):
    """It carries one request at a time. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.used = time.monotonic()
        self._answer: asyncio.Future[Answer] | None = None
        self._status = 0
        self._reason: list[bytes] = []
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        # These run no Python code.
        self.on_status = self._reason.append
        self.on_header = self._headers.__setitem__
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    async def send(self, request: bytes) -> Answer:
        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        deadline = loop.call_later(REQUEST_SECONDS, self._end, TimeoutError())
        try:
            self.transport.write(request)
            return await self._answer
        finally:
            deadline.cancel()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._end(ConnectionError(f"the answer is not HTTP: {error}"))
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        # An error page need not state its length. Any other answer that ends here was cut short.
        if self._status >= HTTPStatus.MULTIPLE_CHOICES:
            self.on_message_complete()
        self._end(error or ConnectionError("Server disconnected"))

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self._status >= HTTPStatus.OK:
            reason, body = b"".join(self._reason).decode("latin-1"), b"".join(self._body)
            is_expected = self._end(Answer(self._status, reason, self._retry_after(), body))
            if not (is_expected and self._parser.should_keep_alive()):
                self.transport.abort()
        self._status = 0
        for part in (self._reason, self._headers, self._body):
            part.clear()

    def _retry_after(self) -> str:
        if self._status < HTTPStatus.MULTIPLE_CHOICES:
            return ""
        headers = {name.lower(): value for name, value in self._headers.items()}
        return headers.get(b"retry-after", b"").decode("latin-1")

    def _end(self, result: Answer | Exception) -> bool:
        """Return whether a request was waiting for it."""
        if self._answer is None or self._answer.done():
            return False
        if isinstance(result, Exception):
            self._answer.set_exception(result)
        else:
            self._answer.set_result(result)
        self._answer = None
        return True


class Connections:
    def __init__(self, server: str, tls: ssl.SSLContext, server_name: str | None) -> None:
        self.tls = tls
        self._url = URL(server)
        self._server_name = (server_name or self._url.raw_host or "").rstrip(".")
        self._host = f"Host: {self._url.host_port_subcomponent}"
        self._idle: list[_Connection] = []
        self._is_closed = False

    async def request(
        self, method: str, url: URL, headers: Iterable[tuple[str, str]], body: bytes
    ) -> Answer:
        lines = [f"{method} {url.raw_path_qs} HTTP/1.1", self._host]
        lines += [f"{name}: {value}" for name, value in headers]
        if not "".join(lines).isprintable():
            raise ValueError("a header holds a control character")
        lines.append(f"Content-Length: {len(body)}\r\n\r\n")
        connection = self._reuse() or await self._connect()
        try:
            answer = await connection.send("\r\n".join(lines).encode() + body)
        except BaseException:
            connection.transport.abort()  # A late answer must not pass for the next request's.
            raise
        connection.used = time.monotonic()
        self._idle.append(connection)
        if self._is_closed:
            self.close()
        return answer

    def close(self) -> None:
        """A request that is on its way goes on."""
        self._is_closed = True
        while self._idle:
            self._idle.pop().transport.abort()

    def _reuse(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            is_recent = time.monotonic() - connection.used < _IDLE_SECONDS
            if is_recent and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def _connect(self) -> _Connection:
        url, is_tls = self._url, self._url.scheme == "https"
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(CONNECT_SECONDS):
            addresses = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
            # An address that does not answer must not keep us from the next.
            sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
            _, connection = await loop.create_connection(
                _Connection,
                sock=sock,
                ssl=self.tls if is_tls else None,
                server_hostname=self._server_name if is_tls else None,
            )
        return connection
