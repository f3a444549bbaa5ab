"""Reads the DRA claims that pods refer to."""

from gpu_control_plane.diagnosis.claims import PodClaims
from gpu_control_plane.kube.dra import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    ResourceClaim,
)
from gpu_control_plane.kube.objects import Query, bare, grouped, reducer
from gpu_control_plane.kube.quotas import QUOTAS
from gpu_control_plane.kube.sharing import shared
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.pods.requests import StoredPod

CLAIM_SPECS = RESOURCE_CLAIMS.read_as(
    reducer(ResourceClaim, lambda claim: ResourceClaim(bare(claim.metadata), shared(claim.spec)))
)


async def claims_of(reader: ClusterReader, pod: StoredPod) -> PodClaims:
    """Each finding says for itself what it could not read, so `reader` hears of no denial."""
    own, namespace = reader.aside(), pod.metadata.namespace
    claims, templates = {}, {}
    for name, is_template in pod.claims():
        if is_template and (template := await own.one(CLAIM_TEMPLATES, name, namespace)):
            templates[name] = template
        elif not is_template and (claim := await own.one(RESOURCE_CLAIMS, name, namespace)):
            claims[name] = claim
    classes = [] if pod.spec.node_name else await own.all(DEVICE_CLASSES)
    quotas = await own.all(QUOTAS, Query(namespace)) if templates else []
    return PodClaims(claims, templates, classes, quotas, list(own.denied))


async def claims_by_namespace(reader: ClusterReader, namespace: str) -> dict[str, PodClaims]:
    """Two lists, in place of a request for each pod. The namespace "" means all of them."""
    claims = await reader.all(CLAIM_SPECS, Query(namespace))
    templates = await reader.all(CLAIM_TEMPLATES, Query(namespace))
    claims_in = grouped((c.metadata.namespace, (c.metadata.name, c)) for c in claims)
    templates_in = grouped((t.metadata.namespace, (t.metadata.name, t)) for t in templates)
    return {
        name: PodClaims(dict(claims_in.get(name, ())), dict(templates_in.get(name, ())))
        for name in claims_in.keys() | templates_in.keys()
    }
