"""The commands and their flags. Each imports its work only when it runs, so --help is instant."""

import contextlib
import logging
import sys
from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli import decision_commands, process_commands
from gpu_control_plane.cli.options import (
    Config,
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    require_extra,
)
from gpu_control_plane.cli.terminal import complain
from gpu_control_plane.errors import Error

app = typer.Typer(
    help="A truthful record of every NVIDIA card in a Kubernetes cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
config_app = typer.Typer(help="Work with settings files.", no_args_is_help=True)
app.add_typer(decision_commands.app)
app.add_typer(process_commands.app)
app.add_typer(config_app, name="config")

Nodes = Annotated[int, typer.Option(min=1, max=5000, help="How many nodes to simulate.")]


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


@app.command()
def devices(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List every card and its state."""
    from gpu_control_plane.cli import listings

    listings.devices(output, kubeconfig, context)


@app.command()
def nodes(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List the GPU nodes, and what is wrong with each."""
    from gpu_control_plane.cli import listings

    listings.nodes(output, kubeconfig, context)


@app.command()
def pools(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List the pools with their capacity, and why one is empty."""
    from gpu_control_plane.cli import listings

    listings.pools(output, kubeconfig, context)


@app.command()
def squatters(
    output: Output = Format.TABLE,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List ordinary pods that sit on GPU nodes."""
    from gpu_control_plane.cli import settings
    from gpu_control_plane.cli.squatters import show

    show(settings.load(config).isolation, output, kubeconfig, context)


@app.command()
def inspect(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Read `kubectl get` output instead of a cluster; - is stdin. Repeatable.",
        ),
    ] = None,
    config: Config = None,
    output: Output = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what the controller would write. Read-only; needs nothing installed."""
    from gpu_control_plane.cli import dumps, inspection, settings

    if [*(files or ()), config].count("-") > 1:
        raise typer.BadParameter("only one file can be - (stdin)")
    chosen = settings.load(config)
    if files:
        objects = dumps.from_files(files)
    else:
        objects = inspection.from_cluster(kubeconfig, context, namespace)
    inspection.show(objects, namespace, chosen, output)


@app.command()
def cleanup(
    namespace: Namespace = NAMESPACE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Stop our components and remove what they wrote. Decisions about cards stay."""
    from gpu_control_plane.cli.cleanup import clean_up
    from gpu_control_plane.cli.runtime import with_client

    with_client(kubeconfig, context, lambda client: clean_up(client, namespace))


@config_app.command()
def check(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Bare settings or a ModuleConfig; - is stdin.")
    ],
) -> None:
    """Check a settings file, and print its settings with the defaults filled in."""
    from gpu_control_plane.cli import settings

    settings.check(file)


@app.command()
def sandbox(nodes: Nodes = 7, config: Config = None) -> None:
    """Run a local cluster with simulated GPUs until Ctrl-C."""
    require_extra("sandbox", "rattler")
    from gpu_control_plane.cli import runtime, settings
    from gpu_control_plane.cli.sandbox import stay_up

    runtime.start_logging(logging.ERROR)
    with contextlib.suppress(runtime.Stopped):
        runtime.run(stay_up(nodes, settings.load(config)))


@app.command()
def demo(nodes: Nodes = 7) -> None:
    """Take a short tour on a local cluster with simulated GPUs."""
    require_extra("sandbox", "rattler")
    from gpu_control_plane.cli import runtime
    from gpu_control_plane.cli.demo import tour

    runtime.start_logging(logging.ERROR)
    runtime.run(tour(nodes))


def main() -> None:
    try:
        app()
    except Error as error:
        complain("error", str(error))
        sys.exit(1)
