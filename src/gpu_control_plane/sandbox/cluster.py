"""A whole sandbox: the control plane, a simulated fleet, our controller and our webhook."""

import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import msgspec

from gpu_control_plane.admission.configuration import CONFIGURATIONS, configuration
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.objects import JSON, Resource
from gpu_control_plane.sandbox.binaries import find_binaries
from gpu_control_plane.sandbox.control_plane import NAMESPACES, ControlPlane
from gpu_control_plane.sandbox.crds import install_crds, node_feature_crd, our_crds
from gpu_control_plane.sandbox.fleet import Fleet
from gpu_control_plane.sandbox.machines import Machine
from gpu_control_plane.sandbox.manifests import NFD_NAMESPACE
from gpu_control_plane.sandbox.processes import LOOPBACK, Processes, free_port

SERVICE_ACCOUNTS: Resource[JSON] = Resource("v1", "ServiceAccount", "serviceaccounts")


@dataclass(frozen=True)
class Sandbox:
    plane: ControlPlane
    client: Client
    fleet: Fleet
    metrics_address: str


@contextlib.asynccontextmanager
async def control_plane(binaries: Path) -> AsyncIterator[ControlPlane]:
    """An API server with nothing installed. Its processes and files go when the block ends."""
    with (
        tempfile.TemporaryDirectory(prefix="gpu-sandbox-") as name,
        Processes(Path(name)) as children,
    ):
        plane = ControlPlane(binaries, Path(name), children)
        await plane.start()
        yield plane


async def prepare(plane: ControlPlane, client: Client) -> None:
    """Install what the controller expects to find, and start the rest of the control plane."""
    for namespace in (NAMESPACE, NFD_NAMESPACE):
        await client.create(NAMESPACES, {"metadata": {"name": namespace}})
    await install_crds(client, [*our_crds(), node_feature_crd()], plane.processes)
    plane.start_controllers()
    # No pod is admitted to a namespace before it has its default account.
    accounts = Query("default", fields="metadata.name=default")
    await plane.processes.wait_for(
        "kube-controller-manager", lambda: client.list(SERVICE_ACCOUNTS, accounts)
    )


@contextlib.asynccontextmanager
async def sandbox(
    machines: list[Machine], settings: Settings, say: Callable[[str], None]
) -> AsyncIterator[Sandbox]:
    """Yield once the controller has taken the inventory and the webhook is ready."""
    binaries = await find_binaries()
    say("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback.")
    async with control_plane(binaries) as plane, plane.client() as client:
        await prepare(plane, client)
        say(f"Registering {len(machines)} simulated nodes and starting the controller and webhook.")
        fleet = Fleet(client, NAMESPACE)
        await fleet.add_all(machines)
        metrics_address, listen = (f"{LOOPBACK}:{free_port()}" for _ in range(2))
        hook = configuration(settings.isolation, NAMESPACE, url=f"https://{listen}")
        await client.create(CONFIGURATIONS, hook)
        _start(plane, settings, "controller", f"--metrics-address={metrics_address}")
        _start(plane, settings, "webhook", f"--listen={listen}")

        waiting = [machine.name for machine in machines if machine.cards]

        async def recorded() -> bool:
            with contextlib.suppress(NotFound):
                while waiting and (await client.get(NODE_STATES, waiting[-1])).status.devices:
                    waiting.pop()
            return not waiting

        await plane.processes.wait_for("the inventory", recorded, seconds=120 + len(machines))
        await plane.processes.wait_for("the webhook", lambda: _webhook_is_ready(listen))
        yield Sandbox(plane, client, fleet, metrics_address)


def _start(plane: ControlPlane, settings: Settings, command: str, *flags: str) -> None:
    config = plane.kubeconfig.with_name(f"{command}.json")
    config.write_bytes(msgspec.json.encode(settings))
    common = (f"--kubeconfig={plane.kubeconfig}", f"--config={config}")
    argv = [sys.executable, "-P", "-m", "gpu_control_plane", command, *common, *flags]
    plane.processes.start(command, argv, os.environ)


async def _webhook_is_ready(address: str) -> bool:
    # Like kubelet's probe, this does not verify the certificate.
    url = f"https://{address}/readyz"
    with contextlib.suppress(aiohttp.ClientError):
        async with aiohttp.ClientSession() as session, session.get(url, ssl=False) as response:
            return response.ok
    return False
