"""Child processes that cannot outlive us, and ports for them."""

import asyncio
import contextlib
import ctypes
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from gpu_control_plane.errors import Error

LOOPBACK = "127.0.0.1"

_PR_SET_PDEATHSIG = 1
# Below the range that the kernel gives to outgoing connections, so that none of those can take a
# port between our look and its server's start.
_PORTS = range(20000, 32000)
_LOG_LINES = 5

Check = Callable[[], Awaitable[object]]
Errors = tuple[type[Exception], ...]

_handed_out: set[int] = set()
_reservations: list[int] = []
_MOST_RESERVATIONS = 128


def free_port() -> int:
    """We keep the UDP port of its number, so that no other caller picks it before it is in use."""
    for port in random.SystemRandom().sample(_PORTS, min(100, len(_PORTS))):
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as reservation:
            try:
                reservation.bind((LOOPBACK, port))
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
            if port not in _handed_out:
                _handed_out.add(port)
                _reservations.append(reservation.detach())
                if len(_reservations) > _MOST_RESERVATIONS:
                    os.close(_reservations.pop(0))
                return port
    raise Error(f"no free port on {LOOPBACK} between {_PORTS.start} and {_PORTS.stop}")


class Processes:
    """Use from the main thread: the kernel kills a child when the thread that started it ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for name in reversed(list(self._children)):
            self.stop(name)

    def log(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def pid(self, name: str) -> int:
        return self._children[name].pid

    def start(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str]) -> int:
        """Return its process id."""
        prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

        def die_with_parent() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

        try:
            with self.log(name).open("ab") as log:
                self._children[name] = subprocess.Popen(
                    argv,
                    cwd=self._folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C reaches only us, and we stop them in order.
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            raise Error(f"cannot start {argv[0]}: {error.strerror}") from error
        return self.pid(name)

    async def run(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str]) -> None:
        """Run a program to its end."""
        self.start(name, argv, env)
        while self._children[name].poll() is None:  # noqa: ASYNC110 (a Popen has no event)
            await asyncio.sleep(0.05)
        if self._children[name].returncode:
            self.check()
        self.stop(name)

    def stop(self, name: str) -> None:
        # Nothing in a sandbox is worth a graceful shutdown.
        child = self._children.pop(name)
        child.kill()
        child.wait()

    def check(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                lines = self.log(name).read_text(errors="replace").splitlines()[-_LOG_LINES:]
                raise Error("\n".join((f"{name} exited with status {child.returncode}", *lines)))

    async def wait_for(
        self, what: str, holds: Check, seconds: float = 120, despite: Errors = ()
    ) -> None:
        """Poll until something holds. Fail early if a child has died."""
        await wait_until(what, holds, seconds, despite, self.check)


async def wait_until(
    what: str,
    holds: Check,
    seconds: float,
    despite: Errors = (),
    check: Callable[[], None] = lambda: None,
) -> None:
    """The errors in `despite` mean that it does not hold yet."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(*despite):
            if await holds():
                return
        check()
        if time.monotonic() > deadline:
            raise Error(f"gave up waiting for {what} after {seconds:.0f} s")
        await asyncio.sleep(0.1)
