"""`gpuctl`."""

import sys
from typing import Annotated

import typer

from gpu_control_plane.cli.command import example
from gpu_control_plane.cli.commands import (
    config,
    decisions,
    diagnosis,
    history,
    inspection,
    listings,
    processes,
    sandbox,
    scan,
    usage,
    web,
)
from gpu_control_plane.cli.render.terminal import complain
from gpu_control_plane.errors import Error

app = typer.Typer(
    help="A truthful record of every NVIDIA card in a Kubernetes cluster.",
    no_args_is_help=True,
    epilog=example("status"),
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (
    decisions,
    diagnosis,
    history,
    inspection,
    listings,
    processes,
    sandbox,
    scan,
    usage,
    web,
):
    app.add_typer(commands.app)
app.add_typer(config.app, name="config")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gpuctl {version('gpu-control-plane')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except Error as error:
        complain("error", str(error))
        sys.exit(1)
