"""The commands of the local cluster."""

import logging
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_control_plane.api.names import SimulatedFault
from gpu_control_plane.cli.command import Cluster, command, example
from gpu_control_plane.cli.options import (
    Config,
    NodeName,
    load_settings,
    require_extra,
)
from gpu_control_plane.cli.render import terminal

if TYPE_CHECKING:
    from gpu_control_plane.sandbox.cluster import Sandbox

app = typer.Typer()
sandbox_app = typer.Typer()

Nodes = Annotated[int, typer.Option(min=1, max=5000, help="How many nodes to simulate.")]


@sandbox_app.callback(invoke_without_command=True, epilog=example("sandbox --nodes 50"))
def sandbox(ctx: typer.Context, nodes: Nodes = 7, config: Config = None) -> None:
    """Run a local cluster with simulated GPUs until Ctrl-C."""
    if ctx.invoked_subcommand:
        return
    require_extra("sandbox", "rattler")
    from gpu_control_plane.api.settings import RepairSettings, Settings
    from gpu_control_plane.runtime import process
    from gpu_control_plane.sandbox.cluster import stay_up

    settings = load_settings(config) if config else Settings(repair=RepairSettings(on_request=True))
    with process.until_stopped(logging.ERROR):
        process.run(stay_up(nodes, settings, terminal.say, _introduce))


def _introduce(cluster: "Sandbox") -> None:
    plane, say = cluster.plane, terminal.say
    say("\nThe sandbox is ready. Kubernetes is real; its nodes and GPUs are simulated.")
    say("In another terminal:\n")
    programs = f"{Path(sys.executable).parent}:{plane.binaries}"
    typer.echo(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
    typer.echo(f'export PATH={shlex.quote(programs)}:"$PATH"')
    say("\nThen try `gpuctl status`, or `kubectl get gpu`.")
    say("To see it in a browser: `gpuctl web`.")
    say("To break something: `gpuctl sandbox inject xid sim-h100-1`.")
    say(f"Metrics: http://{cluster.metrics_address}/metrics")
    say(f"Logs:    {plane.kubeconfig.parent}")
    say("Ctrl-C stops it and removes everything.")


@command(sandbox_app, "sandbox inject xid sim-h100-1")
def inject(fault: SimulatedFault, node: NodeName, cluster: Cluster) -> None:
    """Break a node of a running sandbox."""
    from gpu_control_plane.sandbox import faults

    advice = cluster.run(faults.inject, node, fault)
    typer.echo(f"{node} has the fault {fault}. Try: {advice}")
    typer.echo(f"To undo it: gpuctl sandbox mend {node}")


@command(sandbox_app, "sandbox mend sim-h100-1")
def mend(node: NodeName, cluster: Cluster) -> None:
    """Undo every fault that was injected into a node."""
    from gpu_control_plane.sandbox import faults

    cluster.run(faults.mend, node)
    typer.echo(f"{node} mended")


@command(app, "demo")
def demo(nodes: Nodes = 7) -> None:
    """Take a short tour on a local cluster with simulated GPUs."""
    require_extra("sandbox", "rattler")
    from gpu_control_plane.cli.render import tour as screen
    from gpu_control_plane.runtime import process
    from gpu_control_plane.sandbox.tour import tour

    process.start_logging(logging.ERROR)
    process.run(tour(nodes, screen, terminal.say))


app.add_typer(sandbox_app, name="sandbox")
