"""The commands that only look, and their flags."""

import contextlib
import logging
from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.completion import (
    device_names,
    node_names,
    pod_names,
    pool_names,
    state_names,
)
from gpu_control_plane.cli.options import (
    Config,
    Context,
    Format,
    Kubeconfig,
    Namespace,
    NodeName,
    Output,
    example,
    object_name,
)

app = typer.Typer()
explain_app = typer.Typer(
    help="Say why a node, a card or a pod has no usable GPU, and what mends it.",
    epilog=example("explain node worker-1"),
    no_args_is_help=True,
)

OfNodes = Annotated[
    list[str] | None,
    typer.Option(
        "--node", metavar="NAME", autocompletion=node_names, help="Only this node. Repeatable."
    ),
]
InStates = Annotated[
    list[str] | None,
    typer.Option(
        "--state",
        metavar="STATE",
        autocompletion=state_names,
        help="Only with cards in this state. Repeatable.",
    ),
]
InPools = Annotated[
    list[str] | None,
    typer.Option(
        "--pool", metavar="NAME", autocompletion=pool_names, help="Only with cards in this pool."
    ),
]


def _labels(whose: str) -> object:
    return typer.Option(
        "--selector", "-l", metavar="LABELS", help=f"Only {whose} with these labels."
    )


@app.command(epilog=example("status --watch"))
def status(
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow changes until Ctrl-C.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Do not cut it to one screen.")] = False,
    output: Output = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the fleet on one screen, its problems first."""
    if watch and output in (Format.JSON, Format.YAML):
        raise typer.BadParameter("--watch shows only the screen", param_hint="--output")
    from gpu_control_plane.cli import runtime
    from gpu_control_plane.cli.status import show_status, watch_status

    if not watch:
        runtime.with_client(
            kubeconfig, context, lambda c: show_status(c, namespace, output, everything=everything)
        )
        return
    runtime.start_logging(logging.CRITICAL)
    with contextlib.suppress(runtime.Stopped):
        runtime.with_client(
            kubeconfig, context, lambda c: watch_status(c, namespace, everything=everything)
        )


@app.command(epilog=example("devices --pool training --state InUse"))
def devices(
    node: OfNodes = None,
    state: InStates = None,
    pool: InPools = None,
    selector: Annotated[str | None, _labels("GPUDevices")] = None,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List every card, its state and who holds it."""
    from gpu_control_plane.cli import listings
    from gpu_control_plane.cli.runtime import with_client

    chosen = listings.Filter.of(node, state, pool, selector)
    with_client(kubeconfig, context, lambda client: listings.devices(client, chosen, output))


@app.command(epilog=example("nodes --state Faulted -o wide"))
def nodes(
    node: OfNodes = None,
    state: InStates = None,
    pool: InPools = None,
    selector: Annotated[str | None, _labels("Nodes")] = None,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the GPU nodes, and what is wrong with each."""
    from gpu_control_plane.cli import listings
    from gpu_control_plane.cli.runtime import with_client

    chosen = listings.Filter.of(node, state, pool, selector)
    with_client(kubeconfig, context, lambda client: listings.nodes(client, chosen, output))


@app.command(epilog=example("pools -o wide"))
def pools(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List the pools with their capacity, and why one is empty."""
    from gpu_control_plane.cli import listings
    from gpu_control_plane.cli.runtime import with_client

    with_client(kubeconfig, context, lambda client: listings.pools(client, output))


@app.command(epilog=example("doctor --config settings.yaml"))
def doctor(
    output: Output = Format.TABLE,
    config: Config = None,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check a cluster, before the install or after it. Exits 1 on a finding."""
    from gpu_control_plane.cli.doctor import doctor
    from gpu_control_plane.cli.survey import with_survey

    with_survey(kubeconfig, context, namespace, config, lambda survey: doctor(survey, output))


@app.command(epilog=example("squatters"))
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


@app.command(epilog=example("inspect -f nodes.yaml"))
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


@explain_app.command("node", epilog=example("explain node worker-1"))
def explain_node(
    name: NodeName,
    output: Output = Format.TABLE,
    config: Config = None,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Follow a node's cards from the bus to a resource. Exits 1 if a link is broken."""
    from gpu_control_plane.cli import explain
    from gpu_control_plane.cli.survey import with_survey

    with_survey(kubeconfig, context, namespace, config, lambda s: explain.node(s, name, output))


@explain_app.command("device", epilog=example("explain device worker-1-gpu-3"))
def explain_device(
    name: Annotated[
        str, typer.Argument(metavar="DEVICE", callback=object_name, autocompletion=device_names)
    ],
    output: Output = Format.TABLE,
    config: Config = None,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Follow one card, present or missing. Exits 1 if a link is broken."""
    from gpu_control_plane.cli import explain
    from gpu_control_plane.cli.survey import with_survey

    with_survey(kubeconfig, context, namespace, config, lambda s: explain.device(s, name, output))


@explain_app.command("pod", epilog=example("explain pod train-0 -n ml"))
def explain_pod(
    name: Annotated[str, typer.Argument(metavar="[NAMESPACE/]POD", autocompletion=pod_names)],
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", metavar="NS", help="The pod's. Default: the context's."),
    ] = None,
    output: Output = Format.TABLE,
    config: Config = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a pod has no GPU. Exits 1 if it finds the cause."""
    before, _, pod = name.rpartition("/")
    where, pod = before or namespace, object_name(pod)
    where = where and object_name(where)
    from gpu_control_plane.cli import explain
    from gpu_control_plane.cli.survey import with_survey

    with_survey(
        kubeconfig, context, NAMESPACE, config, lambda s: explain.pod(s, pod, where, output)
    )


app.add_typer(explain_app, name="explain")
