"""Writes over kept connections, against a server on loopback that answers as it is told."""

import asyncio
import contextlib
import re
import socket

import pytest

from gpu_control_plane.kube import keep_alive
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.credentials import Connection, Credential, Fixed
from gpu_control_plane.kube.errors import APIError, Unreachable
from gpu_control_plane.kube.resources import CONFIG_MAPS

OK = b"HTTP/1.1 201 Created\r\nContent-Length: 7\r\n\r\n" + b'{"a":1}'
CHUNKED = (
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b'3\r\n{"b\r\n4\r\n":2}\r\n0\r\n\r\n'
)
CLOSE, SILENCE = object(), object()


class Server:
    def __init__(self, answers):
        self.answers, self.requests, self.connections = list(answers), [], 0
        self.heard = asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"Length: (\d+)", head)[1]))
                self.requests.append(head + body)
                self.heard.set()
                if (answer := self.answers.pop(0)) is not SILENCE:
                    writer.write(answer)
                if self.answers and self.answers[0] is CLOSE:
                    self.answers.pop(0)
                    return


@contextlib.asynccontextmanager
async def talking(*answers, headers=()):
    server = Server(answers)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/prefix"
        async with Client(Connection(url, Fixed(Credential()), headers=headers)) as client:
            yield server, lambda name="a": client.patch(CONFIG_MAPS, name, {"x": "é"}, "ns")
        await asyncio.sleep(0)


async def test_one_connection_carries_answers_of_every_framing():
    async with talking(OK, b"HTTP/1.1 103 Early Hints\r\n\r\n" + CHUNKED, OK) as (server, write):
        assert [await write(), await write(), await write("a b\n")] == [
            {"a": 1},
            {"b": 2},
            {"a": 1},
        ]
    assert server.connections == 1
    assert server.requests[2].startswith(b"PATCH /prefix/api/v1/namespaces/ns/configmaps/a%20b")
    assert server.requests[2].endswith('\r\n\r\n{"x":"é"}'.encode())


@pytest.mark.parametrize(
    "first", [OK.replace(b"Created", b"Created\r\nConnection: close"), OK + OK, OK + b"rubbish"]
)
async def test_a_connection_in_doubt_is_not_used_again(first):
    async with talking(first, CHUNKED) as (server, write):
        assert [await write(), await write()] == [{"a": 1}, {"b": 2}]
    assert server.connections == 2


async def test_nor_is_one_that_has_been_idle(monkeypatch):
    monkeypatch.setattr(keep_alive, "_IDLE_SECONDS", 0)
    async with talking(OK, OK) as (server, write):
        assert await write() == await write()
    assert server.connections == 2


async def test_nor_one_whose_request_was_cancelled():
    async with talking(SILENCE, OK) as (server, write):
        task = asyncio.create_task(write())
        await server.heard.wait()
        task.cancel()
        await asyncio.wait([task])
        assert await write() == {"a": 1}
    assert server.connections == 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(b"", "Server disconnected"), (OK[:-2], "Server disconnected"), (b"SSH-2.0\r\n", "not HTTP")],
)
async def test_a_write_without_a_whole_answer_fails_and_is_not_sent_again(answer, cause):
    async with talking(answer, CLOSE) as (server, write):
        with pytest.raises(Unreachable, match=cause):
            await write()
    assert len(server.requests) == 1


async def test_a_server_that_stays_silent_is_given_up(monkeypatch):
    monkeypatch.setattr(keep_alive, "REQUEST_SECONDS", 0.01)
    async with talking(SILENCE) as (_, write):
        with pytest.raises(Unreachable, match="no answer in time"):
            await write()


async def test_an_address_that_refuses_does_not_keep_a_write_from_the_next(monkeypatch):
    async with talking(OK) as (_, write):
        loop = asyncio.get_running_loop()

        async def two_addresses(host, port, **options):
            with socket.socket() as closed:
                closed.bind((host, 0))
                return [
                    *socket.getaddrinfo(*closed.getsockname(), **options),
                    *socket.getaddrinfo(host, port, **options),
                ]

        monkeypatch.setattr(loop, "getaddrinfo", two_addresses)
        assert await write() == {"a": 1}


async def test_an_error_page_needs_no_length():
    page = b"HTTP/1.0 503 Service Unavailable\r\nretry-after: 7\r\n\r\n<html>"
    async with talking(page, CLOSE) as (_, write):
        with pytest.raises(APIError, match="answered 503 Service Unavailable") as refusal:
            await write()
    assert refusal.value.retry_after == 7


async def test_a_header_cannot_add_another():
    async with talking(headers=(("Impersonate-User", "a\r\nB: c"),)) as (server, write):
        with pytest.raises(ValueError, match="control character"):
            await write()
    assert server.requests == []
