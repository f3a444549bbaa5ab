"""`gpuctl`."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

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

# docs/commands.md has the same groups.
TASKS = {
    "Try it out": "demo sandbox",
    "Install and remove": "scan inspect doctor config cleanup",
    "Watch and diagnose": "status web devices nodes pods squatters explain",
    "Share the cards": "approve pools partition usage",
    "Repair and maintain": (
        "cordon uncordon repair acknowledge forget pause resume history support-bundle"
    ),
    "Run by the chart": "controller webhook agent wait-for-pools",
}


class _ByTask(TyperGroup):
    # Newer releases of typer have their own copy of click, so the types differ between them.
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    (name.ljust(width), self.commands[name].get_short_help_str(limit=sys.maxsize))
                    for name in names.split()
                )


app = typer.Typer(
    cls=_ByTask,
    help="Keep an inventory of a Kubernetes cluster's NVIDIA cards, share them and repair them.",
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
