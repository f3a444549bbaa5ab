"""gRPC on a Unix socket, with messages as bytes.

It is grpclib, which runs on our own event loop. grpcio would be a sixth of the agent's memory.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet

import grpclib.server
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.const import Cardinality, Handler, Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from grpclib.protocol import H2Protocol

from gpu_control_plane.errors import Error

_CALL_SECONDS = 5

_Stream = grpclib.server.Stream[bytes, bytes]


class CallFailed(Error):
    """Its text is the name of gRPC's status, or the server's words if it chose no status."""


class _Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message: bytes, message_type: Any) -> bytes:
        return message

    def decode(self, data: bytes, message_type: Any) -> bytes:
        return data


async def call(socket: Path, method: str, request: bytes = b"") -> bytes:
    # grpclib ends a broken call by cancelling the task that makes it, so that must not be ours.
    try:
        async with asyncio.timeout(_CALL_SECONDS), asyncio.TaskGroup() as group:
            exchange = group.create_task(_exchange(socket, method, request))
    except TimeoutError:
        raise CallFailed(Status.DEADLINE_EXCEEDED.name) from None
    if isinstance(answer := exchange.result(), CallFailed):
        raise answer
    return answer


async def _exchange(socket: Path, method: str, request: bytes) -> bytes | CallFailed:
    try:
        async with Channel(path=str(socket), codec=_Bytes()) as channel:
            return await UnaryUnaryMethod(channel, method, bytes, bytes)(request)
    except GRPCError as error:
        words = error.message if error.status is Status.UNKNOWN else None
        return CallFailed(words or error.status.name)
    except Exception:  # The errors of the socket, of h2 and of grpclib share no base class.
        return CallFailed(Status.UNAVAILABLE.name)


def unary(answer: Callable[[bytes], bytes]) -> Handler:
    """To refuse a call, `answer` raises GRPCError."""

    async def handle(stream: _Stream) -> None:
        await stream.send_message(answer(await stream.recv_message() or b""))

    return Handler(handle, Cardinality.UNARY_UNARY, bytes, bytes)


def streaming(answers: Callable[[Callable[[bytes], Awaitable[None]]], Awaitable[None]]) -> Handler:
    """`answers` is given the function that sends one, and is cancelled when the caller goes."""

    async def handle(stream: _Stream) -> None:
        await stream.recv_message()
        await answers(stream.send_message)

    return Handler(handle, Cardinality.UNARY_STREAM, bytes, bytes)


class Server(grpclib.server.Server):
    """grpclib's own leaves its connections open when it closes, and goes on answering on them."""

    def __init__(self, service: str, methods: Mapping[str, Handler]) -> None:
        self._methods = {f"/{service}/{name}": handler for name, handler in methods.items()}
        self._connections: WeakSet[H2Protocol] = WeakSet()
        super().__init__([self], codec=_Bytes())

    def __mapping__(self) -> dict[str, Handler]:
        return self._methods

    async def stop(self) -> None:
        self.close()
        await asyncio.sleep(0)  # A connection gets its processor one turn after it is accepted.
        for connection in list(self._connections):
            if hasattr(connection, "processor"):
                connection.processor.close()

    def _protocol_factory(self) -> H2Protocol:
        connection = super()._protocol_factory()
        self._connections.add(connection)
        return connection
