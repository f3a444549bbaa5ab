"""The commands and their flags. Each imports its work only when it runs, so --help is instant."""

import contextlib
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli import decision_commands
from gpu_control_plane.cli.agent import become_agent
from gpu_control_plane.cli.options import (
    Config,
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    duration,
    host_and_port,
    object_name,
)
from gpu_control_plane.cli.terminal import complain
from gpu_control_plane.errors import Error

app = typer.Typer(
    help="A truthful record of every NVIDIA card in a Kubernetes cluster.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
config_app = typer.Typer(help="Work with settings files.", no_args_is_help=True)
app.add_typer(decision_commands.app)
app.add_typer(config_app, name="config")

Nodes = Annotated[int, typer.Option(min=1, max=5000, help="How many nodes to simulate.")]
SecureMetrics = Annotated[
    bool,
    typer.Option("--secure-metrics", help="Use TLS, and let RBAC decide who may get /metrics."),
]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gpuctl {version('gpu-control-plane')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def devices(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List every card and its state."""
    from gpu_control_plane.cli import listings

    listings.devices(output, kubeconfig, context)


@app.command()
def nodes(
    output: Output = Format.TABLE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """List the GPU nodes, and what is wrong with each."""
    from gpu_control_plane.cli import listings

    listings.nodes(output, kubeconfig, context)


@app.command()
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


@app.command()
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


@app.command()
def controller(
    config: Config = None,
    namespace: Namespace = NAMESPACE,
    metrics_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serves /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8080",
    secure_metrics: SecureMetrics = False,
    leader_elect: Annotated[bool, typer.Option(help="Write only while holding the Lease.")] = True,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log every write.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Keep the inventory of a cluster."""
    host, port = host_and_port(metrics_address, "--metrics-address")

    from gpu_control_plane.cli import runtime, settings
    from gpu_control_plane.controller.run import Options, run_controller

    options = Options(settings.load(config), namespace, host, port, leader_elect, secure_metrics)
    runtime.start_logging(logging.DEBUG if verbose else logging.INFO)
    with contextlib.suppress(runtime.Stopped):
        runtime.with_client(kubeconfig, context, lambda client: run_controller(client, options))


@app.command()
def webhook(
    config: Config = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serves /mutate-pods and the probes, over TLS.")
    ] = "127.0.0.1:9443",
    cert_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Serve tls.crt and tls.key from here; issue nothing."),
    ] = None,
    cert_lifetime: Annotated[
        str, typer.Option(metavar="DURATION", help="How long its own certificates last.")
    ] = "8760h",
    secure_metrics: SecureMetrics = False,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Give new GPU pods their tolerations."""
    host, port = host_and_port(listen, "--listen")
    lifetime = duration(cert_lifetime, "--cert-lifetime", shortest="30s")

    from gpu_control_plane.admission.run import Options, run_webhook
    from gpu_control_plane.cli import runtime, settings
    from gpu_control_plane.kube.errors import NoCluster

    options = Options(
        settings.load(config), namespace, host, port, cert_dir, lifetime, secure_metrics
    )
    runtime.start_logging()
    with contextlib.suppress(runtime.Stopped):
        try:
            runtime.with_client(kubeconfig, context, lambda client: run_webhook(client, options))
        except NoCluster as error:
            if cert_dir is None or secure_metrics:
                raise
            complain("warning", f"DRA claims cannot be read: {error}")
            runtime.run(run_webhook(None, options))


@app.command()
def agent(
    node: Annotated[str, typer.Option(metavar="NAME", callback=object_name, help="This Node.")],
    host_root: Annotated[Path, typer.Option(metavar="DIR", help="Where the node's / is.")] = Path(
        "/"
    ),
    once: Annotated[
        bool, typer.Option("--once", help="Print the report as JSON. Needs no cluster.")
    ] = False,
    state_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: the node's /var/lib/gpu-control-plane."),
    ] = None,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="Between looks.")] = "5s",
    deadline: Annotated[str, typer.Option(metavar="DURATION", help="For one NVML call.")] = "10s",
    metrics_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serves /metrics, /healthz and /readyz.")
    ] = None,
    probe_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serves only /healthz and /readyz.")
    ] = None,
    namespace: Namespace = NAMESPACE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Report the identity, health and holders of this node's cards."""
    if metrics_address and probe_address:
        raise typer.BadParameter("give --metrics-address or --probe-address, not both")
    probes = host_and_port(metrics_address, "--metrics-address") if metrics_address else None
    probes = host_and_port(probe_address, "--probe-address") if probe_address else probes
    seconds = (
        duration(interval, "--interval", shortest="100ms").total_seconds(),
        duration(deadline, "--deadline", shortest="1s").total_seconds(),
    )
    _require_extra("agent", "pynvml", "grpc")
    become_agent(
        node=node,
        namespace=namespace,
        host_root=host_root,
        state_dir=state_dir,
        pace=seconds,
        probes=probes,
        with_metrics=not probe_address,
        once=once,
        kubeconfig=kubeconfig,
        context=context,
    )


@app.command()
def cleanup(
    namespace: Namespace = NAMESPACE, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Stop our components and remove what they wrote. Decisions about cards stay."""
    from gpu_control_plane.cli.cleanup import clean_up
    from gpu_control_plane.cli.runtime import with_client

    with_client(kubeconfig, context, lambda client: clean_up(client, namespace))


@config_app.command()
def check(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Bare settings or a ModuleConfig; - is stdin.")
    ],
) -> None:
    """Check a settings file, and print its settings with the defaults filled in."""
    from gpu_control_plane.cli import settings

    settings.check(file)


@app.command()
def sandbox(nodes: Nodes = 7, config: Config = None) -> None:
    """Run a local cluster with simulated GPUs until Ctrl-C."""
    _require_extra("sandbox", "rattler")
    from gpu_control_plane.cli import runtime, settings
    from gpu_control_plane.cli.sandbox import stay_up

    runtime.start_logging(logging.ERROR)
    with contextlib.suppress(runtime.Stopped):
        runtime.run(stay_up(nodes, settings.load(config)))


@app.command()
def demo(nodes: Nodes = 7) -> None:
    """Take a short tour on a local cluster with simulated GPUs."""
    _require_extra("sandbox", "rattler")
    from gpu_control_plane.cli import runtime
    from gpu_control_plane.cli.demo import tour

    runtime.start_logging(logging.ERROR)
    runtime.run(tour(nodes))


def _require_extra(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    if sys.platform != "linux":
        raise Error(f"the {extra} needs Linux")
    if not all(map(find_spec, modules)):
        raise Error(f"the {extra} needs its extra; in a checkout: pip install '.[{extra}]'")


def main() -> None:
    try:
        app()
    except Error as error:
        complain("error", str(error))
        sys.exit(1)
