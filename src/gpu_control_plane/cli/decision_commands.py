"""The commands that record a decision, and their flags."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.completion import device_names
from gpu_control_plane.cli.options import (
    Context,
    Kubeconfig,
    Namespace,
    NodeName,
    duration,
    example,
    object_name,
)

if TYPE_CHECKING:
    from gpu_control_plane.api.device import GPUDevice
    from gpu_control_plane.kube.client import Client

app = typer.Typer()

Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[DEVICE]...", show_default=False, autocompletion=device_names),
]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="LABELS", help="Choose the devices by their labels."),
]


def _one_way(names: list[str] | None, selector: str | None) -> None:
    if bool(names) == bool(selector and selector.strip()):
        raise typer.BadParameter("give device names or -l, one of the two")


def _on_devices(
    names: list[str] | None,
    selector: str | None,
    kubeconfig: Path | None,
    context: str | None,
    action: "Callable[[Client, list[GPUDevice]], Awaitable[None]]",
) -> None:
    _one_way(names, selector)
    valid = [object_name(name) for name in names or ()]

    from gpu_control_plane.cli.decide import select
    from gpu_control_plane.cli.runtime import with_client

    async def work(client: "Client") -> None:
        await action(client, await select(client, valid, selector))

    with_client(kubeconfig, context, work)


@app.command(epilog=example("approve -l gpu.deckhouse.io/architecture=Hopper"))
def approve(
    names: Names = None,
    selector: Selector = None,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse them, whatever the policy.")] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Let the policy decide again.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Approve cards for use."""
    if deny and reset:
        raise typer.BadParameter("give --deny or --reset, not both")
    from gpu_control_plane.cli import decide

    action = partial(decide.approve, approved=None if reset else not deny)
    _on_devices(names, selector, kubeconfig, context, action)


@app.command(epilog=example("cordon worker-1-gpu-3"))
def cordon(
    names: Names = None,
    selector: Selector = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Mark cards as out of service."""
    from gpu_control_plane.cli import decide

    _on_devices(names, selector, kubeconfig, context, decide.cordon)


@app.command(epilog=example("uncordon worker-1-gpu-3"))
def uncordon(
    names: Names = None,
    selector: Selector = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Put cards back into service."""
    from gpu_control_plane.cli import decide

    _on_devices(names, selector, kubeconfig, context, decide.uncordon)


@app.command(epilog=example("acknowledge worker-1-gpu-3"))
def acknowledge(
    names: Names = None,
    selector: Selector = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say that the cards' present faults have been dealt with."""
    from gpu_control_plane.cli import decide

    _on_devices(names, selector, kubeconfig, context, decide.acknowledge)


@app.command(epilog=example("forget worker-1-gpu-3"))
def forget(
    names: Names = None,
    selector: Selector = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Drop missing cards and their decisions, by name or UUID."""
    _one_way(names, selector)
    from gpu_control_plane.cli import forget as command
    from gpu_control_plane.cli.runtime import with_client
    from gpu_control_plane.kube.selectors import parse_selector

    try:
        parsed = parse_selector(selector) if selector else None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--selector") from error
    with_client(kubeconfig, context, lambda client: command.forget(client, names or (), parsed))


@app.command(epilog=example("pause worker-1"))
def pause(
    node: NodeName,
    wait: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long to wait for the agent; 0 for not at all."),
    ] = "30s",
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Have a node's agent let go of the driver, for an upgrade or a reset."""
    seconds = duration(wait, "--wait", shortest="0s").total_seconds()
    from gpu_control_plane.cli import pause as command
    from gpu_control_plane.cli.runtime import with_client

    with_client(kubeconfig, context, lambda client: command.pause(client, node, namespace, seconds))


@app.command(epilog=example("resume worker-1"))
def resume(node: NodeName, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """End a pause."""
    from gpu_control_plane.cli import pause as command
    from gpu_control_plane.cli.runtime import with_client

    with_client(kubeconfig, context, lambda client: command.resume(client, node))
