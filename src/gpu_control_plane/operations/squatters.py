"""`gpuctl squatters`: ordinary pods on managed GPU nodes. A taint moves none of them."""

from collections.abc import Iterable

import msgspec

from gpu_control_plane.api.conditions import NodeCondition
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState
from gpu_control_plane.api.settings import Isolation, Settings
from gpu_control_plane.kube.claims import Claims
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.conditions import is_true
from gpu_control_plane.kube.objects import Query
from gpu_control_plane.operations.listings import Listing
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.pods.requests import STORED_PODS, StoredPod, asks_for_gpu

_PLACED = Query(fields="spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
# These pods belong to their node: a mirror pod is owned by it.
_NODE_BOUND_OWNERS = ("DaemonSet", "Node")


async def list_squatters(
    client: Client, namespace: str, given: Settings | None
) -> tuple[Listing[StoredPod], Isolation, list[str]]:
    """The pods, the settings that they were judged by, and why those are not the installed ones."""
    reader = ClusterReader(client, namespace)
    isolation = (given or await reader.settings()).isolation
    return await find_squatters(reader, isolation), isolation, list(reader.denied.values())


async def find_squatters(
    reader: ClusterReader, isolation: Isolation, states: Iterable[GPUNodeState] | None = None
) -> Listing[StoredPod]:
    """On the nodes of these `states`, or else of all. Our own pods may run there on purpose."""
    client = reader.client
    nodes = {
        state.metadata.name
        for state in (await client.list(NODE_STATES) if states is None else states)
        if state.status.known_devices
        and not is_true(state.status.conditions, NodeCondition.MANAGED_DISABLED)
    }
    claims = Claims(client, isolation.gpu_classes)
    found: Listing[StoredPod] = Listing([], [])
    async for page in client.pages(STORED_PODS, _PLACED):
        for raw in page.items or ():
            pod = STORED_PODS.decode(bytes(raw))
            if (
                pod.spec.node_name in nodes
                and pod.metadata.namespace != reader.namespace
                and not any(o.kind in _NODE_BOUND_OWNERS for o in pod.metadata.owner_references)
                and not asks_for_gpu(pod.spec, isolation)
                and not (await claims.look_up(pod.metadata.namespace, pod.claims())).matches
            ):
                found.objects.append(pod)
                found.manifests.append(STORED_PODS.manifest(msgspec.json.decode(raw)))
    return found
