"""`gpuctl pause` and `gpuctl resume`."""

import asyncio
import time

import msgspec
import typer

from gpu_control_plane.api.names import PAUSED_LABEL, report_name
from gpu_control_plane.api.nfd import NODE_FEATURES, NodeFeature
from gpu_control_plane.cli.terminal import complain
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import NotFound

_POLL_SECONDS = 0.3


async def pause(client: Client, node: str, namespace: str, seconds: float) -> None:
    await client.patch(NODES, node, {"metadata": {"labels": {PAUSED_LABEL: "true"}}})
    deadline = time.monotonic() + seconds
    try:
        while seconds and not await _has_let_go(client, node, namespace):
            if time.monotonic() > deadline:
                raise Error(
                    f"{node} is labelled {PAUSED_LABEL}=true, but its agent has not confirmed "
                    "that it let go of the driver; see the agent's log"
                )
            await asyncio.sleep(_POLL_SECONDS)
    except NotFound:
        complain("note", f"no agent has reported from {node}, so none was waited for")
    typer.echo(f"{node} paused")


async def resume(client: Client, node: str) -> None:
    await client.patch(NODES, node, {"metadata": {"labels": {PAUSED_LABEL: None}}})
    typer.echo(f"{node} resumed")


async def _has_let_go(client: Client, node: str, namespace: str) -> bool:
    stored = await client.get(NODE_FEATURES, report_name(node), namespace)
    attributes = msgspec.convert(stored, NodeFeature).spec.features.attributes.gpu_node
    return attributes is not None and attributes.elements.get("paused") == "true"
