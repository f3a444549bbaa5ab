"""`gpuctl inspect`: the controller's own plans, applied to nothing."""

from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

import typer

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.cli.documents import print_list
from gpu_control_plane.cli.dumps import Gathered
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.runtime import with_client
from gpu_control_plane.cli.survey import Survey
from gpu_control_plane.cli.tables import (
    device_table,
    in_natural_order,
    node_table,
    pool_table,
    problem_list,
)
from gpu_control_plane.cli.terminal import complain, say
from gpu_control_plane.errors import Error
from gpu_control_plane.inventory.dry_run import foretell, foretell_pools
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.kube.client import Client


def from_cluster(kubeconfig: Path | None, context: str | None, namespace: str) -> Gathered:
    async def gather(client: Client) -> Gathered:
        survey = Survey(client, namespace, None)
        objects = await survey.inputs()
        if survey.denials:
            raise Error(survey.denials[0].message)
        if FEATURES.kind in survey.unserved:
            complain("note", "NFD is not installed, so only Node labels are read")
        return Gathered(objects)

    return with_client(kubeconfig, context, gather)


def show(gathered: Gathered, namespace: str, settings: Settings, output: Format) -> None:
    now = datetime.now(UTC)
    views = foretell(gathered.objects, namespace, settings, now)
    pools = in_natural_order(foretell_pools(gathered.objects, views, now))
    states = in_natural_order(view.state for view in views if view.state)
    devices = in_natural_order(device for view in views for device in view.devices)

    if output in (Format.JSON, Format.YAML):
        kinds = (
            map(NODE_STATES.manifest, states),
            map(DEVICES.manifest, devices),
            map(POOLS.manifest, pools),
        )
        print_list(chain(*kinds), output)
    elif states:
        wide = output is Format.WIDE
        cards = device_table(devices, wide=wide) if devices else ""
        parts = (
            node_table(states, devices, wide=wide),
            cards,
            pool_table(pools, wide=wide) if pools else "",
            problem_list(states),
        )
        typer.echo("\n\n".join(filter(None, parts)))
    if not states:
        nodes = sum(view.node is not None for view in views)
        say(f"No sign of an NVIDIA card. Nodes read: {nodes}.")
    if not gathered.complete:
        raise typer.Exit(1)
