"""The event loop, signals and logging of a gpuctl process."""

import asyncio
import contextlib
import logging
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any

import structlog

from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.credentials import Connection
from gpu_control_plane.kube.objects import T

_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


class Stopped(Error):
    """A signal ended the work, after its clean-up had run."""


def run(work: Coroutine[Any, Any, T], *, with_uvloop: bool = True) -> T:
    """uvloop is quicker, but costs memory that a mostly idle process may prefer to keep."""
    loop_factory = None
    if with_uvloop and sys.platform != "win32":
        import uvloop

        loop_factory = uvloop.new_event_loop
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        try:
            return runner.run(_until_signal(work))
        except asyncio.CancelledError:
            raise Stopped("interrupted") from None
        except ExceptionGroup as group:
            # Task groups wrap an error, although its message is all that a user needs.
            expected, unexpected = group.split((Error, BrokenPipeError))
            if unexpected:
                raise
            first: Exception | None = expected
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            raise first or group from None


async def _until_signal(work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.ensure_future(work)

    def stop() -> None:
        if not task.cancelling():  # A second Ctrl-C must not cut the clean-up short.
            task.cancel()

    for name in _STOP_SIGNALS:
        with contextlib.suppress(AttributeError, NotImplementedError):  # Windows
            number = getattr(signal, name)
            if name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop)
    return await task


def with_client(connection: Connection, work: Callable[[Client], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with Client(connection) as client:
            return await work(client)

    return run(connected())


@contextlib.contextmanager
def until_stopped(level: int = logging.INFO) -> Iterator[None]:
    """For a process that logs, and to which a signal is the normal end."""
    start_logging(level)
    with contextlib.suppress(Stopped):
        yield


def start_logging(level: int = logging.INFO) -> None:
    """One JSON object a line, or plain lines for a person at a terminal."""
    renderer = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
