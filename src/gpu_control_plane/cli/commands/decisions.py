"""The commands that record a decision."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command
from gpu_control_plane.cli.completion import device_names, node_names
from gpu_control_plane.cli.options import Namespace, card_name, duration, object_name
from gpu_control_plane.cli.render import terminal
from gpu_control_plane.kube.names import MAX_NAME

if TYPE_CHECKING:
    from gpu_control_plane.operations.decide import Selection
    from gpu_control_plane.operations.pause import NodeSelection

app = typer.Typer()


@dataclass(frozen=True)
class Devices:
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="DEVICE",
            help="By name, UUID or serial.",
            show_default=False,
            autocompletion=device_names,
        ),
    ] = None
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector",
            "-l",
            metavar="LABELS",
            help="Choose the cards by their GPUDevices' labels.",
        ),
    ] = None

    def __post_init__(self) -> None:
        if bool(self.names) == bool(self.selector and self.selector.strip()):
            raise typer.BadParameter("give device names or -l, one of the two")

    def selection(self) -> "Selection":
        from gpu_control_plane.operations.decide import Selection

        return Selection([card_name(name) for name in self.names or ()], self.selector)


@dataclass(frozen=True)
class Nodes:
    node: Annotated[
        str | None, typer.Argument(metavar="NODE", show_default=False, autocompletion=node_names)
    ] = None
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector", "-l", metavar="LABELS", help="Choose the GPU nodes by their labels."
        ),
    ] = None

    def __post_init__(self) -> None:
        if bool(self.node) == bool(self.selector and self.selector.strip()):
            raise typer.BadParameter("give a node's name or -l, one of the two")

    def selection(self) -> "NodeSelection":
        from gpu_control_plane.operations.pause import NodeSelection

        return NodeSelection(self.node and object_name(self.node), self.selector)


@command(app, "approve -l gpu.deckhouse.io/architecture=Hopper")
def approve(
    *,
    devices: Devices,
    deny: Annotated[
        bool, typer.Option("--deny", help="Deny them, whatever the approval policy.")
    ] = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="Let the approval policy decide again.")
    ] = False,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Approve cards, so that pools can take them."""
    if deny and reset:
        raise typer.BadParameter("give --deny or --reset, not both")
    from gpu_control_plane.operations import decide

    approved = None if reset else not deny
    cluster.run(decide.approve, devices.selection(), namespace, terminal, approved)


@command(app, "cordon worker-1-gpu-3")
def cordon(
    *,
    devices: Devices,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Why, for explain and the cards' histories.")
    ] = None,
    cluster: Cluster,
) -> None:
    """Take cards out of service. Pods that hold them keep running."""
    if reason and len(reason) > MAX_NAME:
        raise typer.BadParameter(f"it has more than {MAX_NAME} characters", param_hint="--reason")
    from gpu_control_plane.operations import decide

    cluster.run(decide.cordon, devices.selection(), terminal, cordoned=True, reason=reason)


@command(app, "uncordon worker-1-gpu-3")
def uncordon(devices: Devices, cluster: Cluster) -> None:
    """Put cards back into service."""
    from gpu_control_plane.operations import decide

    cluster.run(decide.cordon, devices.selection(), terminal, cordoned=False, reason="")


@command(app, "acknowledge worker-1-gpu-3")
def acknowledge(devices: Devices, cluster: Cluster) -> None:
    """Record that the cards' faults have been dealt with."""
    from gpu_control_plane.operations import decide

    cluster.run(decide.acknowledge, devices.selection(), terminal)


@command(app, "repair worker-1-gpu-3 --dry-run")
def repair(
    *,
    devices: Devices,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the steps and the pods, and change nothing.")
    ] = False,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Drain, reset and verify faulted cards, and put them back."""
    from gpu_control_plane.operations.repair import repair

    is_clear = cluster.run(repair, devices.selection(), namespace, terminal, dry_run=dry_run)
    raise typer.Exit(0 if is_clear else 1)


@command(app, "partition worker-1-gpu-3 --layout 3g.40gb=1,1g.10gb=4 --dry-run")
def partition(
    *,
    devices: Devices,
    layout: Annotated[
        str | None, typer.Option(metavar="PROFILE=COUNT,...", help="The MIG instances to have.")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Switch MIG off.")] = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="Drop the layout, so that a pool's applies, or none.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Print the result and the pods in the way, and change nothing."
        ),
    ] = False,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Partition cards into MIG instances. It waits for the pods in the way."""
    if (layout is not None) + off + reset != 1:
        raise typer.BadParameter("give --layout, --off or --reset, one of the three")
    from gpu_control_plane.api.layout import parse_layout
    from gpu_control_plane.operations.partition import partition

    try:
        wanted = None if reset else () if layout is None else parse_layout(layout)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--layout") from error
    chosen = devices.selection()
    is_clear = cluster.run(partition, chosen, wanted, namespace, terminal, dry_run=dry_run)
    raise typer.Exit(0 if is_clear else 1)


@command(app, "forget worker-1-gpu-3")
def forget(devices: Devices, cluster: Cluster) -> None:
    """Drop missing cards and their decisions."""
    from gpu_control_plane.kube.selectors import parse_selector
    from gpu_control_plane.operations.forget import forget

    try:
        selector = parse_selector(devices.selector) if devices.selector else None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--selector") from error
    cluster.run(forget, devices.names or (), selector, terminal)


@command(app, "pause worker-1")
def pause(
    *,
    nodes: Nodes,
    wait: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long to wait for the agent; 0 for not at all."),
    ] = "30s",
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Release a node's driver, for an upgrade or a reset."""
    seconds = duration(wait, "--wait", shortest="0s").total_seconds()
    from gpu_control_plane.operations.pause import pause

    cluster.run(pause, nodes.selection(), namespace, seconds, terminal)


@command(app, "resume -l topology.kubernetes.io/zone=a")
def resume(nodes: Nodes, cluster: Cluster) -> None:
    """End a node's pause."""
    from gpu_control_plane.operations.pause import resume

    cluster.run(resume, nodes.selection(), terminal)
