"""The commands that list objects."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command
from gpu_control_plane.cli.completion import node_names, pool_names, state_names
from gpu_control_plane.cli.options import (
    Config,
    Format,
    ListOutput,
    Namespace,
    load_settings,
    namespace_name,
)
from gpu_control_plane.cli.render import terminal

if TYPE_CHECKING:
    from gpu_control_plane.operations.listings import Context, Filter, Listing

app = typer.Typer()


@dataclass(frozen=True)
class Cards:
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", autocompletion=node_names, help="Only this node. Repeatable."),
    ] = None
    state: Annotated[
        list[str] | None,
        typer.Option(
            "--state",
            metavar="STATE",
            autocompletion=state_names,
            help="Only with cards in this state. Repeatable.",
        ),
    ] = None
    pool: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            autocompletion=pool_names,
            help="Only with cards in this pool. Repeatable.",
        ),
    ] = None

    def filter(self, labels: str | None) -> "Filter":
        from gpu_control_plane.api.device import DeviceState
        from gpu_control_plane.diagnosis.problems import UNKNOWN, UNUSABLE
        from gpu_control_plane.operations.listings import Filter

        def each(values: list[str] | None) -> frozenset[str]:
            return frozenset(part for value in values or () for part in value.split(","))

        names = (*DeviceState, UNUSABLE, UNKNOWN)
        known = {state.lower(): state for state in names}
        try:
            states = frozenset(known[re.sub("[-_ ]", "", s).lower()] for s in each(self.state))
        except KeyError as error:
            problem = f"{error} is not one of {', '.join(names)}"
            if error.args == ("missing",):
                problem += "; a missing card has no GPUDevice, so see `gpuctl nodes`"
            raise typer.BadParameter(problem, param_hint="--state") from error
        return Filter(each(self.node), states, each(self.pool), labels or "")


def _labels(whose: str) -> object:
    return typer.Option(
        "--selector", "-l", metavar="LABELS", help=f"Only {whose} with these labels."
    )


def _nothing(kind: str, chosen: "Filter") -> str:
    none = f"No {kind}s. `gpuctl inspect` shows what the controller should find."
    return "Nothing matches." if any(chosen) else none


def _print(found: "Listing[Any]", output: Format, table: Callable[..., str], empty: str) -> None:
    from gpu_control_plane.cli.render.documents import print_list

    if output.is_document:
        print_list(found.manifests, output)
    elif found.objects or output is Format.CSV:
        typer.echo(table(found.objects, output=output))
    else:
        terminal.say(empty)


def _finish(context: "Context", *, shows_reasons: bool, is_partial: bool = False) -> None:
    """Warn of what the listing does not show, and exit 1 if something could not be read."""
    from gpu_control_plane.kube.names import some
    from gpu_control_plane.kube.objects import grouped

    standing, live_state = context.standing, context.standing.live_state
    for doubt in live_state.doubts():
        terminal.complain("warning", f"{doubt.reason}: {doubt.message}")
    for note in live_state.notes:
        terminal.complain("note", f"{note.reason}: {some(note.subjects)}. {note.message}")
    if not shows_reasons:
        hindered = ((standing.hindrance(card), card.metadata.name) for card in context.cards)
        for reason, names in grouped(pair for pair in hindered if pair[0]).items():
            terminal.complain("warning", f"{reason}: {some(names)}")
        for problem in live_state.of_nodes:
            terminal.complain("warning", f"{problem.reason}: {some(problem.subjects)}")
    raise typer.Exit(1 if live_state.unseen or is_partial else 0)


@command(app, "devices --pool training --state InUse")
def devices(
    *,
    cards: Cards,
    selector: Annotated[str | None, _labels("GPUDevices")] = None,
    output: ListOutput = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """List the cards, their states and who holds them."""
    from gpu_control_plane.cli.render.tables import device_table
    from gpu_control_plane.operations import listings

    chosen = cards.filter(selector)
    found, context = cluster.run(listings.devices, namespace, chosen, whole=output.is_document)
    table = partial(device_table, standing=context.standing)
    _print(found, output, table, _nothing("GPUDevice", chosen))
    _finish(context, shows_reasons=not output.is_document)


@command(app, "nodes --state Faulted -o wide")
def nodes(
    *,
    cards: Cards,
    selector: Annotated[str | None, _labels("Nodes")] = None,
    output: ListOutput = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """List the GPU nodes, and what is wrong with each."""
    from gpu_control_plane.cli.render.tables import node_table
    from gpu_control_plane.operations import listings

    chosen = cards.filter(selector)
    found, context = cluster.run(listings.nodes, namespace, chosen, whole=output.is_document)
    table = partial(node_table, devices=context.cards, standing=context.standing)
    _print(found, output, table, _nothing("GPUNodeState", chosen))
    _finish(context, shows_reasons=not output.is_document)


@command(app, "pools -o wide")
def pools(
    *,
    for_namespace: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="NS",
            help="Say which pools this namespace may use. Default: the context's.",
        ),
    ] = None,
    output: ListOutput = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """List the pools, their capacity and who may use them."""
    from gpu_control_plane.cli.render.tables import pool_table
    from gpu_control_plane.diagnosis.owner import may_use
    from gpu_control_plane.operations import listings

    asked = for_namespace and namespace_name(for_namespace)
    found, context, tenant = cluster.run(listings.pools, namespace, asked, whole=output.is_document)
    empty = "No GPUPools. `kubectl explain gpupool.spec` says how to write one."
    _print(found, output, partial(pool_table, tenant=tenant), empty)
    shows_access = not (output.is_document or all(may_use(pool, None) for pool in found.objects))
    is_unknown = shows_access and tenant.labels is None
    if is_unknown:
        message = f"cannot read the namespace {tenant.name}; name your own with --for"
        terminal.complain("warning", message)
    elif shows_access:
        terminal.complain("note", f"ALLOWED is for the namespace {tenant.name}.")
    _finish(context, shows_reasons=False, is_partial=is_unknown)


@command(app, "pods -n ml -o wide")
def pods(
    *,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NS", help="The pods' namespace. Default: the context's."
        ),
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="List the pods of every namespace.")
    ] = False,
    output: ListOutput = Format.TABLE,
    cluster: Cluster,
) -> None:
    """List GPU pods, their cards and the cards' health. Exits 1 if a health is unknown."""
    if everywhere and namespace is not None:
        raise typer.BadParameter("give -n or -A, not both")
    from gpu_control_plane.cli.render.documents import print_document
    from gpu_control_plane.cli.render.pods import pod_table
    from gpu_control_plane.operations.pods import list_pods
    from gpu_control_plane.pods.cards import Health

    where = None if namespace is None else namespace_name(namespace)
    found = cluster.run(list_pods, "" if everywhere else where)
    if output.is_document:
        print_document({"pods": found.pods}, output)
    elif found.pods or output is Format.CSV:
        typer.echo(pod_table(found.pods, output=output, with_namespace=everywhere))
    else:
        terminal.say(f"No GPU pods{found.namespace and f' in the namespace {found.namespace}'}.")
    for warning in (*found.refusals, *(f"{d.reason}: {d.message}" for d in found.doubts)):
        terminal.complain("warning", warning)
    raise typer.Exit(1 if any(pod.health is Health.UNKNOWN for pod in found.pods) else 0)


@command(app, "squatters")
def squatters(
    *,
    output: ListOutput = Format.TABLE,
    config: Config = None,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """List ordinary pods that sit on GPU nodes."""
    from gpu_control_plane.cli.render.tables import squatter_table
    from gpu_control_plane.operations.squatters import list_squatters

    given = load_settings(config) if config else None
    found, isolation, unread = cluster.run(list_squatters, namespace, given)
    empty = "No ordinary pod is on a managed GPU node."
    _print(found, output, partial(squatter_table, taint=isolation.taint.as_taint()), empty)
    for cause in unread:
        advice = "The pods are judged by the default settings; give yours with --config"
        terminal.complain("warning", f"{advice}. The cause: {cause}")
