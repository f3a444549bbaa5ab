"""`gpuctl devices`, `nodes` and `pools`."""

import contextlib
import re
from collections.abc import Callable
from typing import NamedTuple, Self

import msgspec
import typer

from gpu_control_plane.api.device import DEVICES, DeviceState, GPUDevice
from gpu_control_plane.api.names import PAUSED_LABEL
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.cli.documents import print_list
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.tables import device_table, node_table, pool_table
from gpu_control_plane.cli.terminal import say
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import EVERYTHING, Client, Query
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import KubeError, NotFound
from gpu_control_plane.kube.objects import ObjectT, Resource

PAUSED = Query(labels=f"{PAUSED_LABEL}=true")

_STATES = {state.lower(): state for state in DeviceState}
_NONE_MATCHES = "Nothing matches."


class Filter(NamedTuple):
    """Every part that is set must hold."""

    nodes: frozenset[str]
    states: frozenset[DeviceState]
    pools: frozenset[str]
    labels: str

    @classmethod
    def of(
        cls,
        nodes: list[str] | None,
        states: list[str] | None,
        pools: list[str] | None,
        labels: str | None,
    ) -> Self:
        def each(values: list[str] | None) -> frozenset[str]:
            return frozenset(part for value in values or () for part in value.split(","))

        try:
            chosen = frozenset(
                _STATES[re.sub("[-_ ]", "", state).lower()] for state in each(states)
            )
        except KeyError as error:
            problem = f"{error} is not one of {', '.join(DeviceState)}"
            if error.args == ("missing",):
                problem += "; a missing card has no GPUDevice, so see `gpuctl nodes`"
            raise typer.BadParameter(problem, param_hint="--state") from error
        return cls(each(nodes), chosen, each(pools), labels or "")

    def takes(self, device: GPUDevice) -> bool:
        status = device.status
        return (
            (not self.nodes or status.node_name in self.nodes)
            and (not self.states or status.state in self.states)
            and (not self.pools or any(pool.name in self.pools for pool in status.pools))
        )


async def devices(client: Client, chosen: Filter, output: Format) -> None:
    found = await _fetch(client, DEVICES, output, chosen.takes, Query(labels=chosen.labels))
    if found:
        typer.echo(device_table(found, wide=output is Format.WIDE))
    elif found is not None:
        say(_NONE_MATCHES if any(chosen) else _none(DEVICES.kind))


async def nodes(client: Client, chosen: Filter, output: Format) -> None:
    by_cards, as_table = chosen.states or chosen.pools, output in (Format.TABLE, Format.WIDE)
    cards = (
        await _fetch(client, DEVICES, Format.TABLE, chosen.takes) if by_cards or as_table else None
    )
    required = [chosen.nodes] if chosen.nodes else []
    if by_cards:
        required.append(frozenset(device.status.node_name for device in cards or ()))
    if chosen.labels:
        labelled = await client.list(NODES, Query(labels=chosen.labels))
        required.append(frozenset(node.metadata.name for node in labelled))

    def takes(state: GPUNodeState) -> bool:
        return all(state.metadata.name in names for names in required)

    found = await _fetch(client, NODE_STATES, output, takes)
    if found:
        paused = set(await node_names(client, PAUSED))
        typer.echo(node_table(found, cards or (), paused, wide=output is Format.WIDE))
    elif found is not None:
        say(_NONE_MATCHES if any(chosen) else _none(NODE_STATES.kind))


async def node_names(client: Client, query: Query) -> list[str]:
    """For a remark that a listing can do without, so none if they cannot be read."""
    with contextlib.suppress(KubeError):
        return [node.metadata.name for node in await client.list(NODES, query)]
    return []


async def pools(client: Client, output: Format) -> None:
    found = await _fetch(client, POOLS, output, lambda _: True)
    if found:
        typer.echo(pool_table(found, wide=output is Format.WIDE))
    elif found is not None:
        say("No GPUPools. `kubectl explain gpupool.spec` says how to write one.")


def _none(kind: str) -> str:
    return f"No {kind}s. `gpuctl inspect` shows what the controller should find."


async def _fetch(
    client: Client,
    resource: Resource[ObjectT],
    output: Format,
    takes: Callable[[ObjectT], bool],
    query: Query = EVERYTHING,
) -> list[ObjectT] | None:
    """The objects for a table. For JSON or YAML they are printed here, with every field."""
    try:
        if output in (Format.TABLE, Format.WIDE):
            return list(filter(takes, await client.list(resource, query)))
        manifests = await client.list(resource.untyped(), query)
    except NotFound as error:
        raise Error(f"{error}, or try `gpuctl inspect`, which needs nothing installed") from error
    print_list((m for m in manifests if takes(resource.decode(msgspec.json.encode(m)))), output)
    return None
