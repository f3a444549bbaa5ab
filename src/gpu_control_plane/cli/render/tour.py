"""The screen of `gpuctl demo`."""

from collections.abc import Sequence

import typer

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.cli.render import tables, terminal


def heading(text: str) -> None:
    typer.echo(terminal.styled(f"\n== {text}", "cyan", bold=True))


def text(text: str, details: str = "") -> None:
    typer.echo(f"{text}\n{terminal.paragraph(details, indent='  ')}".rstrip())


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    typer.echo(f"\n{terminal.table(header, rows)}")


def _prompt(command: str, node: str) -> str:
    return f"$ gpuctl {command} --node {node}" if node else f"$ gpuctl {command}"


def nodes(states: list[GPUNodeState], node: str = "") -> None:
    typer.echo(f"\n{_prompt('nodes', node)}\n{tables.node_table(states)}")


def devices(devices: list[GPUDevice], node: str = "") -> None:
    typer.echo(f"\n{_prompt('devices', node)}\n{tables.device_table(devices)}")


def pools(pools: list[GPUPool]) -> None:
    typer.echo(f"\n$ gpuctl pools\n{tables.pool_table(pools)}")


def problems(states: list[GPUNodeState]) -> None:
    if listed := tables.problem_list(states):
        typer.echo(f"\n{listed}")
