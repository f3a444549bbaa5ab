"""Reads for someone who has rights in one namespace, and may not read the record of the cards."""

from gpu_control_plane.api.device import DEVICES
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.diagnosis.claims import NO_CLAIMS
from gpu_control_plane.diagnosis.events import WarningEvent, refused_gpu_pods
from gpu_control_plane.diagnosis.findings import Finding, note, unknown
from gpu_control_plane.diagnosis.owner import OwnersView, explain_own_pod
from gpu_control_plane.diagnosis.pods import ExplainedPod
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import NotFound, Refused
from gpu_control_plane.kube.objects import EVERYTHING, Object, Query, decoder
from gpu_control_plane.kube.quotas import QUOTAS
from gpu_control_plane.kube.resources import EVENTS, NAMESPACES
from gpu_control_plane.operations.claims import claims_of
from gpu_control_plane.operations.live import read_controller_doubts
from gpu_control_plane.operations.reader import ClusterReader

QUOTED_EVENTS = EVENTS.read_as(decoder(WarningEvent))
NAMESPACE_METADATA = NAMESPACES.read_as(decoder(Object))


async def is_job_owner(client: Client) -> bool:
    """Someone who may read half of the record has a broken role, and is told of the denial."""
    for resource in (DEVICES, NODE_STATES):
        try:
            await client.current_version(resource, EVERYTHING)
        except Refused:
            continue
        except NotFound:
            pass
        return False
    return True


def pods_denied(namespace: str, error: Refused) -> Error:
    where = f"in the namespace {namespace}" if namespace else "in every namespace"
    return Error(f"you may not read the pods {where}; name your own namespace with -n ({error})")


async def namespace_labels(reader: ClusterReader, name: str) -> dict[str, str] | None:
    found = await reader.one(NAMESPACE_METADATA, name)
    return found.metadata.labels if found else None


async def refusals(reader: ClusterReader, namespace: str) -> list[str]:
    """A pod that was refused does not exist. Only an Event on its workload tells of it."""
    query = Query(namespace, fields="reason=FailedCreate")
    return refused_gpu_pods(await reader.aside().all(QUOTED_EVENTS, query))


async def explain_to_owner(reader: ClusterReader, pod: ExplainedPod) -> list[Finding]:
    namespace, waits = pod.metadata.namespace, not pod.spec.node_name
    doubts = await read_controller_doubts(reader)
    # These only add notes, so a denial of one leaves the verdict as it is.
    extra = reader.aside()
    warnings = Query(namespace, fields=f"involvedObject.uid={pod.metadata.uid},type=Warning")
    pools = await reader.all(POOLS) if waits else []
    claims = await claims_of(reader, pod) if pod.claims() else NO_CLAIMS
    has_quotas = claims.templates and QUOTAS.kind not in claims.denied
    view = OwnersView(
        pools=None if POOLS.kind in reader.denied else pools,
        namespace_labels=await namespace_labels(extra, namespace) if waits else None,
        quotas=await extra.all(QUOTAS, Query(namespace))
        if waits and not has_quotas
        else claims.quotas,
        events=await extra.all(QUOTED_EVENTS, warnings),
        doubt=doubts[0].reason if doubts else "",
        claims=claims,
    )
    return [
        *explain_own_pod(pod, view),
        *(unknown("controller", doubt.reason, doubt.message) for doubt in doubts),
        *(note("access", "Denied", f"{kind}s cannot be read.") for kind in extra.denied),
    ]
