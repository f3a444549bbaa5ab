"""The commands that say what is wrong: `status`, `doctor` and `explain`."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command, example
from gpu_control_plane.cli.completion import device_names, pod_names
from gpu_control_plane.cli.options import (
    Config,
    Format,
    Namespace,
    NodeName,
    Output,
    card_name,
    load_settings,
    object_name,
)
from gpu_control_plane.diagnosis.controller import FAILING

if TYPE_CHECKING:
    from gpu_control_plane.operations.explain import Explanation
    from gpu_control_plane.operations.reader import ClusterReader

_T = TypeVar("_T")

app = typer.Typer()
explain_app = typer.Typer(
    help="Say why a node, a card or a pod does not work. It also names the fix.",
    epilog=example("explain node worker-1"),
    no_args_is_help=True,
)
app.add_typer(explain_app, name="explain")


@dataclass(frozen=True)
class Diagnosis:
    output: Output = Format.TABLE
    config: Config = None
    namespace: Namespace = NAMESPACE

    def run(self, cluster: Cluster, work: "Callable[[ClusterReader], Awaitable[_T]]") -> _T:
        from gpu_control_plane.operations.reader import ClusterReader

        given = load_settings(self.config) if self.config else None
        return cluster.run(lambda client: work(ClusterReader(client, self.namespace, given)))

    def explain(
        self, cluster: Cluster, work: "Callable[[ClusterReader], Awaitable[Explanation]]"
    ) -> None:
        from gpu_control_plane.cli.render import documents, findings
        from gpu_control_plane.diagnosis.findings import failed, first_broken

        subject, links, counts, _ = self.run(cluster, work)
        first = first_broken(links)
        if self.output.is_document:
            document = {"subject": subject, "firstBroken": first, "links": links, "counts": counts}
            documents.print_document(document | {"healthy": not failed(links)}, self.output)
        else:
            typer.echo(findings.chain(subject, links, counts))
        raise typer.Exit(1 if failed(links) else 0)


@command(app, "status --watch")
def status(
    *,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow changes until Ctrl-C.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Do not shorten it to one screen.")
    ] = False,
    output: Output = Format.TABLE,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
) -> None:
    """Show the fleet on one screen, its problems first. Exits 1 if it cannot see it all,
    or the controller's requests keep failing.
    """
    if watch and output.is_document:
        raise typer.BadParameter("--watch shows only the screen", param_hint="--output")
    from gpu_control_plane.cli.render.documents import print_document
    from gpu_control_plane.cli.render.status import LiveScreen, fitted_screen
    from gpu_control_plane.operations.status import read_status, watch_status
    from gpu_control_plane.runtime.process import until_stopped

    if watch:
        with until_stopped(logging.CRITICAL):
            cluster.run(watch_status, namespace, LiveScreen(everything=everything).show)
        return
    fleet = cluster.run(read_status, namespace)
    if output.is_document:
        print_document(fleet, output)
    else:
        typer.echo(fitted_screen(fleet, everything=everything or output is Format.WIDE))
    is_failing = any(problem.reason in FAILING for problem in fleet.problems)
    raise typer.Exit(1 if is_failing or not fleet.complete else 0)


@command(app, "doctor --config settings.yaml")
def doctor(diagnosis: Diagnosis, cluster: Cluster) -> None:
    """Check a cluster, before the install or after it. Exits 1 on a finding."""
    from gpu_control_plane.cli.render import documents, findings
    from gpu_control_plane.diagnosis.findings import failed
    from gpu_control_plane.operations.doctor import doctor

    checks = diagnosis.run(cluster, doctor)
    healthy = not failed(checks)
    if diagnosis.output.is_document:
        documents.print_document({"healthy": healthy, "checks": checks}, diagnosis.output)
    else:
        typer.echo(findings.checks(checks))
    raise typer.Exit(0 if healthy else 1)


@command(explain_app, "explain node worker-1")
def node(name: NodeName, diagnosis: Diagnosis, cluster: Cluster) -> None:
    """Check each link from the PCI bus to a resource. Exits 1 on a broken or unknown link."""
    from gpu_control_plane.operations import explain

    diagnosis.explain(cluster, lambda reader: explain.node(reader, name))


@command(explain_app, "explain device worker-1-gpu-3")
def device(
    name: Annotated[
        str,
        typer.Argument(
            metavar="DEVICE",
            help="By name, UUID or serial.",
            callback=card_name,
            autocompletion=device_names,
        ),
    ],
    diagnosis: Diagnosis,
    cluster: Cluster,
) -> None:
    """Check the links of one card, present or missing. Exits 1 on a broken or unknown link."""
    from gpu_control_plane.operations import explain

    diagnosis.explain(cluster, lambda reader: explain.device(reader, name))


@command(explain_app, "explain pod train-0 -n ml")
def pod(
    *,
    name: Annotated[str, typer.Argument(metavar="[NAMESPACE/]POD", autocompletion=pod_names)],
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NS", help="The pod's namespace. Default: the context's."
        ),
    ] = None,
    output: Output = Format.TABLE,
    config: Config = None,
    cluster: Cluster,
) -> None:
    """Say why a pod has no working card. Exits 1 if it finds a cause, or cannot tell."""
    before, _, name = name.rpartition("/")
    where, name = before or namespace, object_name(name)
    where = where and object_name(where)
    from gpu_control_plane.operations import explain

    Diagnosis(output, config).explain(cluster, lambda reader: explain.pod(reader, name, where))
