"""What makes a pod a GPU pod. The webhook and the tolerations controller share this.

The chart's _admission.tpl says the same in CEL, for its policy and to spare other pods the call.
"""

import re
from functools import partial

from gpu_control_plane.api.names import DEVICE_CLASS_PREFIX
from gpu_control_plane.api.settings import Isolation, Settings
from gpu_control_plane.kube.core import PODS, ClaimReference
from gpu_control_plane.kube.objects import Object, Value, reducer, with_metadata
from gpu_control_plane.kube.scheduling import Toleration
from gpu_control_plane.pods.resources import is_for_virtual_machines, is_gpu_resource

_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<digits>[0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?"
)

Quantities = dict[str, str | int | float | None]


class Resources(Value):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Container(Value):
    resources: Resources | None = None


class ClaimSource(Value):
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodClaim(ClaimSource):
    name: str = ""
    source: ClaimSource | None = None
    """Where Kubernetes 1.30 keeps the two names."""


class PodRequests(Value):
    """The part of a pod's spec that we read. Sidecars are among the init containers."""

    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] | None = None
    resource_claims: tuple[PodClaim, ...] | None = None
    tolerations: tuple[Toleration, ...] | None = None
    runtime_class_name: str | None = None
    node_name: str | None = None

    def claims(self, generated: dict[str, str] | None = None) -> list[ClaimReference]:
        references = []
        for claim in self.resource_claims or ():
            source = claim.source or claim
            if name := source.resource_claim_name or (generated or {}).get(claim.name):
                references.append(ClaimReference(name, is_template=False))
            elif name := source.resource_claim_template_name:
                references.append(ClaimReference(name, is_template=True))
        return references


class ClaimStatuses(Value):
    """The claims that Kubernetes has made for a pod."""

    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: ClaimSource | None = None


class StoredPod(Object):
    spec: PodRequests
    status: ClaimStatuses = ClaimStatuses()

    def claims(self) -> list[ClaimReference]:
        """A claim that was made from a template outlives it."""
        statuses = self.status.resource_claim_statuses
        return self.spec.claims({s.name: s.resource_claim_name or "" for s in statuses})

    def uses_claim(self, name: str) -> bool:
        extended = self.status.extended_resource_claim_status
        return ClaimReference(name, is_template=False) in self.claims() or (
            extended is not None and extended.resource_claim_name == name
        )


STORED_PODS = PODS.read_as(reducer(StoredPod, partial(with_metadata, labels={}, annotations={})))


def _configured_resources(isolation: Isolation) -> tuple[str, ...]:
    classes = (DEVICE_CLASS_PREFIX + name for name in isolation.gpu_classes)
    return (*isolation.extra_resources, *classes)


def missing_runtime_class(spec: PodRequests, settings: Settings) -> str | None:
    """Of a GPU pod. A virtual machine's needs none, and its node may lack NVIDIA's runtime."""
    if spec.runtime_class_name or not settings.runtime_class_name:
        return None
    gpus = requested_gpus(spec, settings.isolation)
    is_machine = gpus and all(map(is_for_virtual_machines, gpus))
    if is_machine and gpus.isdisjoint(settings.isolation.extra_resources):
        return None
    return settings.runtime_class_name


def asks_for_gpu(spec: PodRequests, isolation: Isolation) -> bool:
    return bool(requested_gpus(spec, isolation))


def requested_gpus(spec: PodRequests, isolation: Isolation) -> set[str]:
    """Claims aside. Raises ValueError for an amount of GPUs that is no quantity."""
    names = _configured_resources(isolation)
    return {
        name
        for container in (*spec.containers, *(spec.init_containers or ()))
        if container.resources
        for amounts in (container.resources.requests, container.resources.limits)
        for name, amount in (amounts or {}).items()
        if name in names or is_gpu_resource(name)
        if _is_positive(name, amount)
    }


def _is_positive(name: str, amount: str | float | None) -> bool:
    # No suffix makes a zero positive or rounds anything else down to zero, so the digits decide.
    match = _QUANTITY.fullmatch(str(0 if amount is None else amount).strip())
    if match is None:
        raise ValueError(f"the amount of {name} is not a quantity")
    return match["sign"] != "-" and bool(match["digits"].strip("0."))
