"""The commands that the chart's pods run."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.cli.command import Cluster, command
from gpu_control_plane.cli.options import (
    Config,
    DriverRoot,
    HostRoot,
    Namespace,
    Strategy,
    duration,
    host_and_port,
    load_settings,
    object_name,
    require_extra,
)
from gpu_control_plane.cli.render import terminal
from gpu_control_plane.runtime.imports import import_sparingly

app = typer.Typer()

SecureMetrics = Annotated[
    bool,
    typer.Option("--secure-metrics", help="Use TLS, and let RBAC decide who may get /metrics."),
]
OwnPod = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="This pod. Kubelet is believed only once it lists it."),
]


@command(app, "controller --config settings.yaml --metrics-address :8080")
def controller(
    *,
    config: Config = None,
    namespace: Namespace = NAMESPACE,
    metrics_address: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serves /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8080",
    secure_metrics: SecureMetrics = False,
    leader_elect: Annotated[bool, typer.Option(help="Write only while holding the Lease.")] = True,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log every write.")] = False,
    cluster: Cluster,
) -> None:
    """Keep the inventory of a cluster."""
    address = host_and_port(metrics_address, "--metrics-address")
    import_sparingly()
    from gpu_control_plane.controllers.run import run_controller
    from gpu_control_plane.runtime.process import until_stopped

    with until_stopped(logging.DEBUG if verbose else logging.INFO):
        cluster.run(
            run_controller,
            settings=load_settings(config),
            namespace=namespace,
            address=address,
            leader_elect=leader_elect,
            secure_metrics=secure_metrics,
        )


@command(app, "webhook --listen :9443")
def webhook(
    *,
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
    cluster: Cluster,
) -> None:
    """Give new GPU pods their tolerations."""
    address = host_and_port(listen, "--listen")
    lifetime = duration(cert_lifetime, "--cert-lifetime", shortest="30s")
    from gpu_control_plane.kube.credentials import NO_CLUSTER
    from gpu_control_plane.kube.errors import NoCluster
    from gpu_control_plane.runtime.process import until_stopped, with_client
    from gpu_control_plane.webhook.run import run_webhook

    run = partial(
        run_webhook,
        settings=load_settings(config),
        namespace=namespace,
        address=address,
        cert_dir=cert_dir,
        cert_lifetime=lifetime,
        secure_metrics=secure_metrics,
    )
    with until_stopped():
        try:
            cluster.run(run)
        except NoCluster as error:
            if cert_dir is None or secure_metrics:
                raise
            terminal.complain("warning", f"DRA claims cannot be read: {error}")
            with_client(NO_CLUSTER, run)


@command(app, "agent --node worker-1 --once")
def agent(
    *,
    node: Annotated[str, typer.Option(metavar="NAME", callback=object_name, help="This Node.")],
    host_root: HostRoot = Path("/"),
    once: Annotated[
        bool, typer.Option("--once", help="Print the report as JSON. Needs no cluster.")
    ] = False,
    state_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keeps the faults. Default: the node's /var/lib/gpu-control-plane."
        ),
    ] = None,
    plugin_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="For the pools' sockets. Default: the node's /var/lib/kubelet/device-plugins.",
        ),
    ] = None,
    device_list_strategy: Annotated[
        Strategy, typer.Option(help="How a pool's pod gets its cards.")
    ] = Strategy.ENVVAR,
    nvidia_plugin_strategy: Annotated[
        Strategy, typer.Option(help="The same for NVIDIA's plugin, where that serves the node.")
    ] = Strategy.ENVVAR,
    runtime_class: Annotated[
        str | None, typer.Option(metavar="NAME", help="The RuntimeClass that GPU pods are given.")
    ] = None,
    driver_root: DriverRoot = None,
    cdi_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For its own CDI spec. Default: the node's /var/run/cdi."),
    ] = None,
    pod: OwnPod = None,
    no_reset: Annotated[
        bool, typer.Option("--no-reset", help="Reset no card, whatever a GPUDevice asks for.")
    ] = False,
    reboot_sentinel: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="It exists while a repair asks for a reboot."),
    ] = None,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="Between polls.")] = "5s",
    deadline: Annotated[str, typer.Option(metavar="DURATION", help="For one NVML call.")] = "10s",
    metrics_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serves /metrics, /healthz and /readyz.")
    ] = None,
    probe_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serves only /healthz and /readyz.")
    ] = None,
    namespace: Namespace = NAMESPACE,
    cluster: Cluster,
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
    require_extra("agent", "pynvml", "grpclib", "google.protobuf")
    from gpu_control_plane.agent.options import Options, Timing

    Options(
        node=node,
        namespace=namespace,
        host_root=host_root,
        state_dir=state_dir,
        plugin_dir=plugin_dir,
        cdi_dir=cdi_dir,
        driver_root=driver_root,
        strategy=device_list_strategy.value,
        plugin_strategy=nvidia_plugin_strategy.value,
        runtime_class=runtime_class and object_name(runtime_class),
        pod=pod,
        may_reset=not no_reset,
        reboot_sentinel=reboot_sentinel,
        timing=Timing(*seconds),
        address=probes,
        with_metrics=not probe_address,
        once=once,
        kubeconfig=cluster.kubeconfig,
        context=cluster.context,
    ).exec()


@command(app, "wait-for-pools --host-root /host")
def wait_for_pools(
    host_root: HostRoot = Path("/"), pod: OwnPod = None, namespace: Namespace = NAMESPACE
) -> None:
    """Return once no pool offers or holds a card of this node. It precedes NVIDIA's plugin."""
    require_extra("agent", "grpclib", "google.protobuf")
    from gpu_control_plane.agent.allocation.wait_for_pools import wait_for_pools
    from gpu_control_plane.agent.host import Host
    from gpu_control_plane.runtime import process

    process.start_logging()
    process.run(wait_for_pools(Host(host_root), namespace, pod))


@command(app, "cleanup")
def cleanup(*, namespace: Namespace = NAMESPACE, cluster: Cluster) -> None:
    """Stop our components and remove what they wrote. Decisions about cards stay."""
    from gpu_control_plane.operations.cleanup import clean_up

    cluster.run(clean_up, namespace, terminal)
