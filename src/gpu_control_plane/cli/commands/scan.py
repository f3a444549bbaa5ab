"""`gpuctl scan`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from gpu_control_plane.cli.command import command
from gpu_control_plane.cli.options import (
    DriverRoot,
    Format,
    HostRoot,
    ListOutput,
    Strategy,
    require_extra,
)
from gpu_control_plane.cli.render.terminal import say

app = typer.Typer()


@command(app, "scan --record node.json")
def scan(
    *,
    host_root: HostRoot = Path("/"),
    device_list_strategy: Annotated[
        Strategy, typer.Option(help="The route to check. auto takes the first that works.")
    ] = Strategy.AUTO,
    runtime_handler: Annotated[
        str, typer.Option(metavar="NAME", help="The handler of the GPU pods' RuntimeClass.")
    ] = "",
    driver_root: DriverRoot = None,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save what was read, for a bug report.")
    ] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="FILE", help="Read a recording in place of this host.")
    ] = None,
    output: ListOutput = Format.TABLE,
) -> None:
    """Check this host's cards, driver and container toolkit. It needs no cluster.

    Exits 1 on a problem, or if something cannot be checked.
    """
    is_plain = (host_root, device_list_strategy) == (Path("/"), Strategy.AUTO)
    if replay is not None and (record or runtime_handler or driver_root or not is_plain):
        raise typer.BadParameter(
            "a recording has its own flags; add only -o", param_hint="--replay"
        )
    require_extra("agent", "pynvml", "grpclib", "google.protobuf", needs_linux=replay is None)
    from gpu_control_plane.agent import scan
    from gpu_control_plane.agent.recording import Recording
    from gpu_control_plane.cli.render.documents import print_document
    from gpu_control_plane.cli.render.scan import card_table, scan_text, verdict
    from gpu_control_plane.runtime import process

    process.start_logging(logging.ERROR)
    options = Recording(
        strategy=device_list_strategy.value, handler=runtime_handler, driver_root=driver_root
    )
    result = process.run(
        scan.scan_host(host_root, options, record) if replay is None else scan.replay(replay)
    )
    if output.is_document:
        print_document(result, output)
    elif output is Format.CSV:
        typer.echo(card_table(result, output))
        say(verdict(result))
    else:
        typer.echo(scan_text(result))
    raise typer.Exit(0 if result.healthy else 1)
