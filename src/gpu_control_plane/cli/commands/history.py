"""The commands that look back: `history` and `support-bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command
from gpu_control_plane.cli.completion import device_names
from gpu_control_plane.cli.options import Format, ListOutput, Namespace, card_name
from gpu_control_plane.cli.render import terminal
from gpu_control_plane.errors import Error

app = typer.Typer()


@command(app, "history worker-1-gpu-3")
def history(
    *,
    card: Annotated[
        str | None,
        typer.Argument(
            metavar="DEVICE",
            help="By name, UUID or serial.",
            show_default=False,
            autocompletion=device_names,
        ),
    ] = None,
    output: ListOutput = Format.TABLE,
    cluster: Cluster,
) -> None:
    """Show a card's history, or the cards that fail most often."""
    from gpu_control_plane.api.history import HISTORIES
    from gpu_control_plane.cli.render.documents import print_document
    from gpu_control_plane.cli.render.history import entry_table, offender_table
    from gpu_control_plane.operations.history import history_of, offenders

    if card is None:
        ranking = cluster.run(offenders)
        if output.is_document:
            print_document({"offenders": ranking}, output)
        elif ranking or output is Format.CSV:
            typer.echo(offender_table(ranking, output=output))
        else:
            terminal.say("No card has had a fault or been lost.")
        return
    found = cluster.run(history_of, card_name(card))
    if output.is_document:
        print_document(HISTORIES.manifest(found), output)
    elif found.status.entries or output is Format.CSV:
        typer.echo(entry_table(found, output=output))
    else:
        terminal.say(f"Nothing has happened to {card}.")


@command(app, "support-bundle --device worker-1-gpu-3 -o rma.zip")
def support_bundle(
    *,
    device: Annotated[
        str | None,
        typer.Option(
            "--device",
            metavar="DEVICE",
            autocompletion=device_names,
            help="Only this card and its node, by name, UUID or serial.",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The zip archive to write.")
    ],
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Collect what a vendor asks for into a zip archive. Exits 1 if it cannot read it all."""
    from zipfile import ZIP_DEFLATED, ZipFile

    from gpu_control_plane.cli.render.documents import as_yaml
    from gpu_control_plane.operations.support_bundle import collect

    bundle = cluster.run(collect, namespace, None if device is None else card_name(device))
    try:
        with ZipFile(output, "w", ZIP_DEFLATED) as archive:
            for name, content in bundle.files.items():
                archive.writestr(f"{name}.yaml", as_yaml(content))
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from error
    terminal.echo(f"{output} written")
    for problem in bundle.unread:
        terminal.complain("warning", f"left out: {problem}")
    terminal.complain("note", "summary.yaml lists what only the node can tell; collect that too")
    raise typer.Exit(1 if bundle.unread else 0)
