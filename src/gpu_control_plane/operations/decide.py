"""`gpuctl approve`, `cordon`, `uncordon` and `acknowledge`: edits of a device's spec."""

import asyncio
import contextlib
from typing import NamedTuple

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import NAMESPACE
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS, ranked
from gpu_control_plane.diagnosis.effects import APPROVALS, Act, awaits_claims_blocked, caveats
from gpu_control_plane.diagnosis.live import LiveState
from gpu_control_plane.errors import Error
from gpu_control_plane.inventory.draft import with_status
from gpu_control_plane.inventory.steps.approval import is_approved
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import (
    EVERYTHING,
    JSON,
    Query,
    grouped,
    in_natural_order,
    names_of,
)
from gpu_control_plane.operations.console import Console
from gpu_control_plane.operations.live import read_lease
from gpu_control_plane.operations.lookup import find_devices
from gpu_control_plane.operations.reader import ClusterReader

_CONTROLLER_SECONDS = 10


class Selection(NamedTuple):
    names: list[str]
    selector: str | None

    async def find(self, client: Client) -> list[GPUDevice]:
        """Find them all before any is changed, so that a misspelt name changes nothing."""
        if self.selector:
            if found := await client.list(DEVICES, Query(labels=self.selector)):
                return in_natural_order(found)
            raise Error(f"no GPUDevice matches {self.selector}")
        return await find_devices(client, self.names)


async def approve(
    client: Client, chosen: Selection, namespace: str, console: Console, approved: bool | None
) -> None:
    act, done = {
        True: (Act.APPROVE, "approved"),
        False: (Act.DENY, "denied"),
        None: (Act.RESET, "left to the approval policy"),
    }[approved]
    devices = [
        await set_spec(
            client, d, {"approved": approved}, console, done, d.spec.approved == approved
        )
        for d in await chosen.find(client)
    ]
    await _warn(ClusterReader(client, namespace), act, devices, console)


async def cordon(
    client: Client, chosen: Selection, console: Console, cordoned: bool, reason: str | None
) -> None:
    """Without a reason, a card keeps the one that it has."""
    act, done = (Act.CORDON, "cordoned") if cordoned else (Act.UNCORDON, "uncordoned")
    spec = {"cordoned": cordoned or None} | (
        {} if reason is None else {"cordonReason": reason or None}
    )
    devices = []
    for device in await chosen.find(client):
        already = device.spec.cordoned == cordoned and reason in (None, device.spec.cordon_reason)
        devices.append(await set_spec(client, device, spec, console, done, already))
    await _warn(ClusterReader(client, NAMESPACE), act, devices, console)


async def acknowledge(client: Client, chosen: Selection, console: Console) -> None:
    devices = await chosen.find(client)
    faults = [(device, device.status.fault) for device in devices if device.status.fault]
    if not faults:
        raise Error(f"no fault to acknowledge on {some(names_of(devices))}")
    for device, fault in faults:
        spec, already = {"acknowledgedFault": fault.id}, device.spec.acknowledged_fault == fault.id
        await set_spec(client, device, spec, console, f"{fault.id} acknowledged", already)
    if chosen.names and (well := names_of([d for d in devices if not d.status.fault])):
        console.complain("note", f"no fault to acknowledge on {some(well)}")
    console.complain("note", "a fault ends once the agent finds that its cause is gone")
    await _warn(ClusterReader(client, NAMESPACE), Act.ACKNOWLEDGE, [d for d, _ in faults], console)


async def set_spec(
    client: Client, device: GPUDevice, spec: JSON, console: Console, done: str, already: bool
) -> GPUDevice:
    if not already:
        # The UID keeps the decision from a card that has taken the name since we looked.
        patch = {"metadata": {"uid": device.metadata.uid}, "spec": spec}
        device = await client.patch(DEVICES, device.metadata.name, patch)
    console.echo(f"{device.metadata.name} {'already ' * already}{done}")
    return device


def of_their_nodes(devices: list[GPUDevice]) -> Query:
    names = {device.node_name for device in devices}
    return Query(fields=f"metadata.name={min(names)}") if len(names) == 1 else EVERYTHING


def warn_of_the_controller(lease: LiveState, console: Console) -> None:
    if lease.controller_is_down or lease.lacks_lease:
        console.complain("warning", "no controller holds the Lease, and only one can act on this")
    elif lease.failing:
        console.complain("warning", "requests of the controller fail; `gpuctl doctor` names them")


async def _once_the_controller_has_said(
    client: Client, devices: list[GPUDevice]
) -> list[GPUDevice]:
    """Only it knows whether its classes and rules are in force."""
    devices = list(devices)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CONTROLLER_SECONDS):
            for position, device in enumerate(devices):
                while awaits_claims_blocked(devices[position]):
                    await asyncio.sleep(0.02)
                    found = await client.find(DEVICES, device.metadata.name)
                    devices[position] = found or device
    return devices


async def _warn(
    reader: ClusterReader, act: Act, devices: list[GPUDevice], console: Console
) -> None:
    """Say where the decision has no effect yet."""
    query = of_their_nodes(devices)
    nodes = {node.metadata.name: node for node in await reader.all(NODES, query)}
    states = {state.metadata.name: state for state in await reader.all(NODE_STATES, query)}
    pools = ranked(await reader.all(POOLS))
    # The agent reads a cordon or an acknowledgement itself, but has no say in claims.
    under_dra = any(device.status.dra_devices for device in devices)
    if act in APPROVALS or under_dra:
        lease = await read_lease(reader)
        warn_of_the_controller(lease, console)
        if under_dra and not lease.controller_is_down:
            devices = await _once_the_controller_has_said(reader.client, devices)
    if act is Act.RESET:
        policy = (await reader.settings()).device_approval
        devices = [with_status(d, approved=is_approved(d, policy)) for d in devices]
    for denial in reader.denied.values():
        console.complain("warning", f"cannot tell whether this has an effect: {denial}")
    found = (
        (caveat, device.metadata.name)
        for device in devices
        if (node := nodes.get(device.node_name))
        for caveat in caveats(
            act,
            device,
            node,
            states.get(node.metadata.name),
            None if POOLS.kind in reader.denied else pools,
        )
    )
    for caveat, cards in grouped(found).items():
        console.complain("warning", f"{some(cards)}: {caveat}")
