"""Whether DRA claims ask for certain device classes, in any version of resource.k8s.io.

Claims are read when they are needed. A cache would miss the claim that is applied with its pod.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import msgspec

from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.core import ClaimReference
from gpu_control_plane.kube.discovery import served
from gpu_control_plane.kube.dra import CLAIM_TEMPLATES, RESOURCE_CLAIMS, ClaimSpec
from gpu_control_plane.kube.objects import JSON, Resource

# Kubernetes 1.30 has v1alpha2, of which we can read nothing but a claim's class.
_CLAIMS, _TEMPLATES = (
    replace(resource.untyped(), versions=(*resource.versions, "v1alpha2"))
    for resource in (RESOURCE_CLAIMS, CLAIM_TEMPLATES)
)


class Lookup(NamedTuple):
    matches: bool = False
    absent: tuple[str, ...] = ()
    """Claims and templates that do not exist yet, and may turn out to match."""


def device_classes(spec: JSON) -> set[str]:
    """The classes in a claim's spec: v1alpha2 has one, and later versions a list of requests."""
    if name := spec.get("resourceClassName"):
        return {name}
    requests = msgspec.convert(spec, ClaimSpec).devices.requests
    return {option.device_class_name for request in requests for option in request.options()}


class Claims:
    def __init__(self, client: Client, classes: Collection[str]) -> None:
        self._client = client
        self._classes = frozenset(classes)
        self._served: dict[Resource[JSON], Resource[JSON] | None] = {}

    async def look_up(self, namespace: str, references: Iterable[ClaimReference]) -> Lookup:
        absent = []
        for reference in references:
            spec = await self._spec(namespace, reference)
            if spec is None:
                absent.append(reference.name)
            elif not self._classes.isdisjoint(device_classes(spec)):
                return Lookup(matches=True)
        return Lookup(absent=tuple(absent))

    async def _spec(self, namespace: str, reference: ClaimReference) -> JSON | None:
        kind = _TEMPLATES if reference.is_template else _CLAIMS
        known = self._served.get(kind)
        if known and (spec := await self._read(known, namespace, reference)) is not None:
            return spec
        # An upgrade of the cluster can take away the version that we knew.
        self._served[kind] = latest = await served(self._client, kind)
        return (
            await self._read(latest, namespace, reference) if latest and latest != known else None
        )

    async def _read(
        self, resource: Resource[JSON], namespace: str, reference: ClaimReference
    ) -> JSON | None:
        found = await self._client.find(resource, reference.name, namespace)
        return found and (found["spec"]["spec"] if reference.is_template else found["spec"])
