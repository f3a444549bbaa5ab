"""The commands of the local cluster, and their flags."""

import contextlib
import logging
from typing import Annotated

import typer

from gpu_control_plane.api.names import SimulatedFault
from gpu_control_plane.cli.options import (
    Config,
    Context,
    Kubeconfig,
    NodeName,
    example,
    require_extra,
)

app = typer.Typer()
sandbox_app = typer.Typer()

Nodes = Annotated[int, typer.Option(min=1, max=5000, help="How many nodes to simulate.")]


@sandbox_app.callback(invoke_without_command=True, epilog=example("sandbox --nodes 50"))
def sandbox(ctx: typer.Context, nodes: Nodes = 7, config: Config = None) -> None:
    """Run a local cluster with simulated GPUs until Ctrl-C."""
    if ctx.invoked_subcommand:
        return
    require_extra("sandbox", "rattler")
    from gpu_control_plane.cli import runtime, settings
    from gpu_control_plane.cli.sandbox import stay_up

    runtime.start_logging(logging.ERROR)
    with contextlib.suppress(runtime.Stopped):
        runtime.run(stay_up(nodes, settings.load(config)))


@sandbox_app.command(epilog=example("sandbox inject xid sim-h100-1"))
def inject(
    fault: SimulatedFault, node: NodeName, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Break a node of a running sandbox."""
    from gpu_control_plane.cli.runtime import with_client
    from gpu_control_plane.sandbox import faults

    command = with_client(kubeconfig, context, lambda client: faults.inject(client, node, fault))
    typer.echo(f"{node} has the fault {fault}. Try: {command}")
    typer.echo(f"To undo it: gpuctl sandbox mend {node}")


@sandbox_app.command(epilog=example("sandbox mend sim-h100-1"))
def mend(node: NodeName, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Take back every fault that was injected into a node."""
    from gpu_control_plane.cli.runtime import with_client
    from gpu_control_plane.sandbox import faults

    with_client(kubeconfig, context, lambda client: faults.mend(client, node))
    typer.echo(f"{node} mended")


@app.command(epilog=example("demo"))
def demo(nodes: Nodes = 7) -> None:
    """Take a short tour on a local cluster with simulated GPUs."""
    require_extra("sandbox", "rattler")
    from gpu_control_plane.cli import runtime
    from gpu_control_plane.cli.demo import tour

    runtime.start_logging(logging.ERROR)
    runtime.run(tour(nodes))


app.add_typer(sandbox_app, name="sandbox")
