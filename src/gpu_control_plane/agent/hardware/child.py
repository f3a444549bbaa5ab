"""Starts the processes that load NVIDIA's libraries, and ends them whatever state they are in."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

# A process inside a hung driver cannot be killed. With this many, we start no more.
MOST_STUCK = 3

_REAP_SECONDS = 2

_unreaped: list[asyncio.subprocess.Process] = []


def stuck_children() -> int:
    """How many of those that we killed are still inside the driver."""
    _unreaped[:] = (process for process in _unreaped if process.returncode is None)
    return len(_unreaped)


def _link(libraries: dict[str, Path], folder: Path) -> None:
    for name, path in libraries.items():
        (folder / name).symlink_to(path.absolute())


@contextlib.asynccontextmanager
async def child(
    module: str, libraries: dict[str, Path], *arguments: str, **env: str
) -> AsyncIterator[asyncio.subprocess.Process]:
    # The node's library folder also holds its libc, which our Python must not load.
    with tempfile.TemporaryDirectory(prefix="gpu-agent-") as links:
        _link(libraries, Path(links))
        search = os.pathsep.join(filter(None, (links, os.environ.get("LD_LIBRARY_PATH"))))
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-P",
            "-m",
            f"gpu_control_plane.agent.hardware.children.{module}",
            *arguments,
            env={**os.environ, **env, "LD_LIBRARY_PATH": search},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            _unreaped.append(process)
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REAP_SECONDS):
                    await process.wait()
