"""Our gRPC client, against grpcio's server and against sockets that misbehave."""

import asyncio
import contextlib

import grpc
import pytest

from gpu_control_plane.agent.kubelet import rpc


@pytest.fixture
def socket(node):
    return node.root.with_name("server.sock")


@contextlib.asynccontextmanager
async def serving(socket, method):
    methods = {"Method": grpc.unary_unary_rpc_method_handler(method)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Service", methods)])
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    try:
        yield server
    finally:
        await server.stop(None)


@pytest.mark.parametrize("size", [0, 1, 6 * 2**20])
async def test_an_answer_may_be_empty_or_larger_than_the_window(socket, size):
    async def repeat(request, context):
        return request * size

    async with serving(socket, repeat):
        assert await rpc.call(socket, "/Service/Method", b"x") == b"x" * size


@pytest.mark.parametrize(
    ("status", "text"),
    [("UNKNOWN", "the name is invalid"), ("RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED")],
)
async def test_a_refusal_gives_its_status_or_else_its_words(socket, status, text):
    async def refuse(request, context):
        await context.abort(grpc.StatusCode[status], "the name is invalid")

    async with serving(socket, refuse):
        with pytest.raises(rpc.CallFailed, match=f"^{text}$"):
            await rpc.call(socket, "/Service/Method")


@pytest.mark.parametrize(
    ("answer", "text"),
    [(None, "DEADLINE_EXCEEDED"), (b"", "UNAVAILABLE"), (b"HTTP/1.1 400 \r\n\r\n", "UNAVAILABLE")],
)
async def test_a_silent_or_broken_server_fails_the_call_and_cancels_nobody(
    socket, monkeypatch, answer, text
):
    ended = asyncio.Event()

    async def handle(reader, writer):
        with contextlib.closing(writer):
            writer.write(answer or b"")
            await reader.read(-1 if answer is None else 1)
        ended.set()

    if answer is None:
        monkeypatch.setattr(rpc, "_CALL_SECONDS", 1)
    async with await asyncio.start_unix_server(handle, socket):
        with pytest.raises(rpc.CallFailed, match=text):
            await rpc.call(socket, "/Service/Method")
        await ended.wait()
    assert asyncio.current_task().cancelling() == 0
