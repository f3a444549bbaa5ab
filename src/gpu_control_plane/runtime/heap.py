"""Returns the free pages of glibc's heap to the kernel, which glibc does only at the heap's end.

Each TLS connection has a buffer of 256 KiB, and touches a few pages of it. As connections come and
go, those buffers move through the heap, and the resident memory would creep up to the heap's size.
"""

import asyncio
import ctypes

_TRIM_SECONDS = 10


async def keep_trimmed() -> None:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(0)
