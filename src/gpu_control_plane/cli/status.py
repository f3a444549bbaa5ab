"""`gpuctl status`."""

import asyncio
import contextlib
import itertools
import shutil
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import typer

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.names import CONTROLLER
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.cli.documents import print_document
from gpu_control_plane.cli.listings import PAUSED, node_names
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.status_screen import screen
from gpu_control_plane.cli.tables import in_natural_order
from gpu_control_plane.cli.terminal import printable
from gpu_control_plane.diagnosis.overview import Circumstances, Overview, overview
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.errors import KubeError
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.lease import LEASES
from gpu_control_plane.kube.store import Store

_RESOURCES = (NODE_STATES, DEVICES, POOLS)
_FRAME_SECONDS = 1
_FRAMES_A_POLL = 10
_CLEAR = "\x1b[H\x1b[2J"


async def show_status(client: Client, namespace: str, output: Format, *, everything: bool) -> None:
    lists = [await client.list(resource) for resource in _RESOURCES]
    fleet = _overview(lists, await _circumstances(client, namespace))
    if output in (Format.JSON, Format.YAML):
        print_document(fleet, output)
    else:
        typer.echo(screen(fleet, _width(), everything=everything or output is Format.WIDE))


async def watch_status(client: Client, namespace: str, *, everything: bool) -> None:
    """On a terminal each frame replaces the last. In a pipe, they follow one another."""
    for resource in _RESOURCES:  # A watch would retry what should be an error.
        await anext(client.pages(resource, Query(page_size=1)))
    changed = asyncio.Event()
    informers: list[Informer[Any]] = [
        Informer(client, resource, Store(lambda _: "", lambda *_: changed.set()))
        for resource in _RESOURCES
    ]
    async with asyncio.TaskGroup() as tasks:
        for informer in informers:
            tasks.create_task(informer.run())
        for informer in informers:
            await informer.synced.wait()
        fleet, shown, circumstances = None, "", Circumstances()
        for number in itertools.count():
            if number % _FRAMES_A_POLL == 0:
                circumstances = await _circumstances(client, namespace)
                changed.set()
            if fleet is None or changed.is_set():
                changed.clear()
                fleet = _overview((informer.store for informer in informers), circumstances)
            frame = screen(fleet, _width(), everything=everything)
            if problem := next(filter(None, (informer.problem for informer in informers)), None):
                frame += f"\n\nThis may be out of date: {printable(problem)}"
            if frame != shown:
                typer.echo(f"{_CLEAR}{frame}" if sys.stdout.isatty() else f"{frame}\n\n---")
                shown = frame
            await asyncio.sleep(_FRAME_SECONDS)


async def _circumstances(client: Client, namespace: str) -> Circumstances:
    """The screen is of use without them, so what cannot be read is left out."""
    is_down = False
    with contextlib.suppress(KubeError):
        lease = await client.get(LEASES, CONTROLLER, namespace)
        is_down = lease.looks_abandoned(datetime.now(UTC))
    cordoned = await node_names(client, Query(fields="spec.unschedulable=true"))
    return Circumstances(await node_names(client, PAUSED), cordoned, is_down)


def _overview(lists: Iterable[Iterable[Any]], circumstances: Circumstances) -> Overview:
    states, devices, pools = map(in_natural_order, lists)
    return overview(states, devices, pools, circumstances)


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 40)
