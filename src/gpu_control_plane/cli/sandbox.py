"""`gpuctl sandbox`."""

import asyncio
import shlex
import sys
from pathlib import Path

import typer

from gpu_control_plane.api.settings import Settings
from gpu_control_plane.cli.terminal import say
from gpu_control_plane.sandbox.cluster import sandbox
from gpu_control_plane.sandbox.machines import mixed_fleet


async def stay_up(nodes: int, settings: Settings) -> None:
    async with sandbox(mixed_fleet(nodes), settings, say) as cluster:
        plane = cluster.plane
        say("\nThe sandbox is ready. Kubernetes is real; its nodes and GPUs are simulated.")
        say("In another terminal:\n")
        programs = f"{Path(sys.executable).parent}:{plane.binaries}"
        typer.echo(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
        typer.echo(f'export PATH={shlex.quote(programs)}:"$PATH"')
        say("\nThen try `gpuctl status`, or `kubectl get gpu`.")
        say("To break something: `gpuctl sandbox inject xid sim-h100-1`.")
        say(f"Metrics: http://{cluster.metrics_address}/metrics")
        say(f"Logs:    {plane.kubeconfig.parent}")
        say("Ctrl-C stops it and removes everything.")
        while True:
            plane.processes.check()
            await asyncio.sleep(1)
