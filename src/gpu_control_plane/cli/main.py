"""The commands and their flags. Each imports its work only when it runs, so --help is instant."""

import sys
from typing import Annotated

import typer

from gpu_control_plane.cli import (
    decision_commands,
    looking_commands,
    process_commands,
    sandbox_commands,
)
from gpu_control_plane.cli.options import (
    example,
)
from gpu_control_plane.cli.terminal import complain
from gpu_control_plane.errors import Error

app = typer.Typer(
    help="A truthful record of every NVIDIA card in a Kubernetes cluster.",
    no_args_is_help=True,
    epilog=example("status"),
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
config_app = typer.Typer(
    help="Work with settings files.",
    epilog=example("config check settings.yaml"),
    no_args_is_help=True,
)
for commands in (looking_commands, decision_commands, process_commands, sandbox_commands):
    app.add_typer(commands.app)
app.add_typer(config_app, name="config")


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


@config_app.command(epilog=example("config check settings.yaml"))
def check(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Bare settings or a ModuleConfig; - is stdin.")
    ],
) -> None:
    """Check a settings file, and print its settings with the defaults filled in."""
    from gpu_control_plane.cli import settings

    settings.check(file)


def main() -> None:
    try:
        app()
    except Error as error:
        complain("error", str(error))
        sys.exit(1)
