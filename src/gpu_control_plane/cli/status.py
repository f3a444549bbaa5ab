"""`gpuctl status`."""

import asyncio
import shutil
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import typer

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.cli.documents import print_document
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.status_screen import screen
from gpu_control_plane.cli.tables import in_natural_order
from gpu_control_plane.cli.terminal import printable
from gpu_control_plane.diagnosis.overview import Overview, overview
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.informer import Informer
from gpu_control_plane.kube.store import Store

_RESOURCES = (NODE_STATES, DEVICES, POOLS)
_FRAME_SECONDS = 1
_CLEAR = "\x1b[H\x1b[2J"


async def show_status(client: Client, output: Format, *, everything: bool) -> None:
    fleet = _overview([await client.list(resource) for resource in _RESOURCES])
    if output in (Format.JSON, Format.YAML):
        print_document(fleet, output)
    else:
        typer.echo(screen(fleet, _width(), everything=everything or output is Format.WIDE))


async def watch_status(client: Client, *, everything: bool) -> NoReturn:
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
        fleet, shown = None, ""
        while True:
            if fleet is None or changed.is_set():
                changed.clear()
                fleet = _overview(informer.store for informer in informers)
            frame = screen(fleet, _width(), everything=everything)
            if problem := next(filter(None, (informer.problem for informer in informers)), None):
                frame += f"\n\nThis may be out of date: {printable(problem)}"
            if frame != shown:
                typer.echo(f"{_CLEAR}{frame}" if sys.stdout.isatty() else f"{frame}\n\n---")
                shown = frame
            await asyncio.sleep(_FRAME_SECONDS)


def _overview(lists: Iterable[Iterable[Any]]) -> Overview:
    return overview(*map(in_natural_order, lists))


def _width() -> int:
    return max(shutil.get_terminal_size().columns, 40)
