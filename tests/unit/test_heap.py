"""The heap is trimmed where the C library can do it."""

import asyncio
import ctypes
from types import SimpleNamespace

from gpu_control_plane.runtime import heap
from tests.support.cluster import running


async def test_it_is_trimmed_again_and_again(monkeypatch):
    pads = asyncio.Queue()
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(malloc_trim=pads.put_nowait))
    monkeypatch.setattr(heap, "_TRIM_SECONDS", 0)
    async with running(heap.keep_trimmed()):
        assert [await pads.get(), await pads.get()] == [0, 0]


async def test_a_c_library_without_malloc_trim_is_no_error(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace())
    await heap.keep_trimmed()
