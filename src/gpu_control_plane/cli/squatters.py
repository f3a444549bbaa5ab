"""`gpuctl squatters`: ordinary pods on managed GPU nodes. A taint moves none of them."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import typer

from gpu_control_plane.admission.claims import Claims
from gpu_control_plane.admission.pods import STORED_PODS, StoredPod, asks_for_gpu
from gpu_control_plane.api.names import NodeCondition
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.settings import Isolation
from gpu_control_plane.cli.documents import print_list
from gpu_control_plane.cli.options import Format
from gpu_control_plane.cli.runtime import with_client
from gpu_control_plane.cli.terminal import say, table
from gpu_control_plane.kube.client import Client, Query
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.scheduling import tolerated

_PLACED = Query(fields="spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
# These pods belong to their node: a mirror pod is owned by it.
_NODE_BOUND_OWNERS = ("DaemonSet", "Node")


async def find_squatters(
    client: Client, isolation: Isolation, states: Iterable[GPUNodeState]
) -> list[tuple[StoredPod, JSON]]:
    nodes = {
        state.metadata.name
        for state in states
        if state.status.known_devices
        and not is_true(state.status.conditions, NodeCondition.MANAGED_DISABLED)
    }
    claims, found = Claims(client, isolation.device_classes), []
    async for page in client.pages(STORED_PODS, _PLACED):
        for raw in page.items or ():
            pod = STORED_PODS.decode(bytes(raw))
            if (
                pod.spec.node_name in nodes
                and not any(o.kind in _NODE_BOUND_OWNERS for o in pod.metadata.owner_references)
                and not asks_for_gpu(pod.spec, isolation)
                and not (await claims.look_up(pod.metadata.namespace, pod.claims())).gpu
            ):
                found.append((pod, STORED_PODS.manifest(msgspec.json.decode(raw))))
    return found


def show(
    isolation: Isolation, output: Format, kubeconfig: Path | None, context: str | None
) -> None:
    async def find(client: Client) -> list[tuple[StoredPod, JSON]]:
        return await find_squatters(client, isolation, await client.list(NODE_STATES))

    found = with_client(kubeconfig, context, find)
    if output in (Format.JSON, Format.YAML):
        print_list((manifest for _, manifest in found), output)
    elif found:
        taint = isolation.taint.as_taint()
        rows = sorted(
            (
                pod.spec.node_name,
                pod.metadata.namespace,
                pod.metadata.name,
                "yes" if tolerated(taint, pod.spec.tolerations) else "no",
            )
            for pod, _ in found
        )
        typer.echo(table(["NODE", "NAMESPACE", "POD", "TOLERATES"], rows))
    else:
        say("No ordinary pod is on a managed GPU node.")
