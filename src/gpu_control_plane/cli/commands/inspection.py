"""`gpuctl inspect`."""

from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command
from gpu_control_plane.cli.options import Config, Format, ListOutput, Namespace, load_settings
from gpu_control_plane.cli.render import terminal

app = typer.Typer()


@command(app, "inspect -f nodes.yaml")
def inspect(
    *,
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
    output: ListOutput = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Show what the controller would write. It changes nothing, and needs nothing installed."""
    from gpu_control_plane.cli.render import documents, tables
    from gpu_control_plane.operations import inspection

    if [*(files or ()), config].count("-") > 1:
        raise typer.BadParameter("only one file can be - (stdin)")
    settings = load_settings(config)
    if files:
        objects, complete = inspection.from_files(files, terminal)
    else:
        objects, complete = cluster.run(inspection.from_cluster, namespace, terminal), True
    found = inspection.inspect(objects, namespace, settings)
    if output.is_document:
        documents.print_list(found.manifests(), output)
    elif found.states or output is Format.CSV:
        typer.echo(tables.all_tables(found.states, found.devices, found.pools, output=output))
    if not found.states:
        terminal.say(f"No sign of an NVIDIA card. Nodes read: {found.nodes_read}.")
    raise typer.Exit(0 if complete else 1)
