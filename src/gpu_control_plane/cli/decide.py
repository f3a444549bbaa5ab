"""`gpuctl approve`, `cordon`, `uncordon` and `acknowledge`: edits of a device's spec."""

from collections.abc import Sequence

import typer

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import ALLOCATOR_LABEL, DeviceLabel
from gpu_control_plane.cli.tables import in_natural_order
from gpu_control_plane.cli.terminal import complain, printable
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import NotFound
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import JSON


async def select(client: Client, names: Sequence[str], selector: str | None) -> list[GPUDevice]:
    """Find them all before any is changed, so that a misspelt name changes nothing."""
    if selector:
        if found := await client.list(DEVICES, Query(labels=selector)):
            return in_natural_order(found)
        raise Error(f"no GPUDevice matches {selector}")
    devices = []
    for name in dict.fromkeys(names):
        try:
            devices.append(await client.get(DEVICES, name))
        except NotFound as error:
            raise Error(f"there is no GPUDevice {name}; `gpuctl devices` lists them") from error
    return devices


async def approve(client: Client, devices: list[GPUDevice], approved: bool | None) -> None:
    done = {True: "approved", False: "denied", None: "left to the approval policy"}[approved]
    for device in devices:
        await _set(client, device, {"approved": approved}, done, device.spec.approved == approved)


async def cordon(client: Client, devices: list[GPUDevice]) -> None:
    for device in devices:
        await _set(client, device, {"cordoned": True}, "cordoned", device.spec.cordoned)
    pooled = await client.list(NODES, Query(labels=f"{ALLOCATOR_LABEL}=pools"))
    nodes = {
        device.status.node_name or device.metadata.labels.get(DeviceLabel.NODE, "")
        for device in devices
    }
    if others := sorted(nodes - {node.metadata.name for node in pooled}):
        complain(
            "warning",
            f"the cards of {some(others)} are handed out by NVIDIA's device plugin, which cannot "
            "honour a cordon: pods may still get them. `kubectl cordon` stops a whole node.",
        )


async def uncordon(client: Client, devices: list[GPUDevice]) -> None:
    for device in devices:
        await _set(client, device, {"cordoned": None}, "uncordoned", not device.spec.cordoned)


async def acknowledge(client: Client, devices: list[GPUDevice]) -> None:
    faults = [(device, device.status.fault) for device in devices if device.status.fault]
    if not faults:
        raise Error(f"no fault to acknowledge on {some([d.metadata.name for d in devices])}")
    for device, fault in faults:
        already = device.spec.acknowledged_fault == fault.id
        await _set(
            client, device, {"acknowledgedFault": fault.id}, f"{fault.id} acknowledged", already
        )
    complain("note", "a fault ends once the agent finds that its cause is gone")


async def _set(client: Client, device: GPUDevice, spec: JSON, done: str, already: bool) -> None:
    if not already:
        # The UID keeps the decision from a card that has taken the name since we looked.
        patch = {"metadata": {"uid": device.metadata.uid}, "spec": spec}
        await client.patch(DEVICES, device.metadata.name, patch)
    typer.echo(printable(f"{device.metadata.name} {'already ' * already}{done}"))
