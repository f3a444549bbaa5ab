"""A CDI spec of our own, made by the node's nvidia-ctk. Nothing else keeps one current."""

import asyncio
import json
import posixpath
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import structlog

from gpu_control_plane.agent.hardware.child import child, stuck_children
from gpu_control_plane.agent.hardware.libraries import Libraries
from gpu_control_plane.agent.host import Host, Unreadable, write_atomically
from gpu_control_plane.agent.toolkit.cdi import Spec
from gpu_control_plane.agent.toolkit.facts import CDI_FOLDERS, OUR_KIND
from gpu_control_plane.api.names import MODULE
from gpu_control_plane.kube.objects import JSON

log = structlog.get_logger()

FOLDER = CDI_FOLDERS[-1]
FILE = f"{FOLDER}/{MODULE}.json"


class OwnSpec:
    def __init__(self, host: Host, seconds: float, retry: float) -> None:
        self._host = host
        self._seconds = seconds
        self._retry = retry
        self._key: object = None
        self._spec: JSON = {}
        self._failure: Unreadable | None = None
        self._rest_until = 0.0

    def forget(self) -> None:
        self._key = None

    async def current(self, ctk: str, flags: Sequence[str], described: object) -> Spec:
        """It is made again when anything that it describes has changed. Raises Unreadable."""
        if (ctk, described) != self._key or (
            self._failure and time.monotonic() >= self._rest_until
        ):
            try:
                self._spec, self._failure = await self._generate(ctk, flags), None
            except Unreadable as failure:
                self._failure, self._rest_until = failure, time.monotonic() + self._retry
            self._key = (ctk, described)
        if self._failure:
            raise Unreadable(*self._failure.args)
        return msgspec.convert(self._spec, Spec)

    def write(self, folder: Path) -> None:
        """It is never removed: a container that restarts needs it again. A reboot clears it."""
        path, content = folder / posixpath.basename(FILE), msgspec.json.encode(self._spec)
        try:
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content)
                log.info("wrote a CDI spec", file=FILE)
        except OSError as error:
            raise Unreadable(f"{FILE} cannot be written: {error.strerror}") from error

    async def _generate(self, ctk: str, flags: Sequence[str]) -> JSON:
        vendor, class_ = OUR_KIND.split("/")
        argv = [ctk, "cdi", "generate", *flags, "--format=json"]
        argv += [f"--vendor={vendor}", f"--class={class_}", "--device-name-strategy=uuid"]
        output = await run_on_the_node(self._host, argv, self._seconds)
        return _first_spec(ctk, output)


def ctk_flags(host: Host, ctk: str, driver: Libraries) -> Iterator[str]:
    hook = f"{posixpath.dirname(ctk)}/nvidia-cdi-hook"
    if not hook.startswith("/usr/bin/") and host.exists(hook):
        yield f"--nvidia-cdi-hook-path={hook}"
    if not driver.folder.startswith(driver.root):  # Its links lead out of it, as on NixOS.
        yield f"--library-search-path={driver.folder}"
    elif driver.root not in ("", "/"):
        yield f"--driver-root={driver.root}"
        if not host.resolve("/dev/nvidiactl", driver.root):
            yield "--dev-root=/"


async def run_on_the_node(host: Host, argv: list[str], seconds: float) -> str:
    """It loads NVML, so it can hang as our own children can."""
    if stuck_children():
        raise Unreadable(f"{argv[0]} was not run, because the driver hangs")
    async with child("chroot", {}, str(host.root.absolute()), *argv) as process:
        try:
            async with asyncio.timeout(seconds):
                output, _ = await process.communicate()
        except TimeoutError:
            raise Unreadable(f"{argv[0]} cdi generate did not end in {seconds:.0f} s") from None
    return output.decode(errors="replace")


def _first_spec(ctk: str, output: str) -> JSON:
    """Its log surrounds the spec, and further specs follow for cards with coherent memory."""
    try:
        start = re.search(r"^\{", output, re.MULTILINE)
        spec: JSON = json.JSONDecoder().raw_decode(output, start.start() if start else 0)[0]
        msgspec.convert(spec, Spec)
    except (ValueError, msgspec.ValidationError):
        last_line = output.strip().rpartition("\n")[2]
        cause = last_line.partition(" msg=")[2].strip('"') or last_line or "it printed nothing"
        raise Unreadable(f"{ctk} cdi generate failed: {cause[:200]}") from None
    return spec
