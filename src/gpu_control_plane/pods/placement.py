"""What a pool's pod gains beside its tolerations: a label, and a soft hint that selects it.

The chart's mutating-policy.yaml does the same, where a resource's name tells its pool.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpu_control_plane.api.names import POOL_LABEL, POOL_RESOURCE_PREFIX
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.api.settings import Scheduling, Settings
from gpu_control_plane.kube.names import label_value, some
from gpu_control_plane.kube.objects import JSON, Value
from gpu_control_plane.kube.writes import add
from gpu_control_plane.pods.requests import PodRequests, requested_gpus

_HOSTNAME = "kubernetes.io/hostname"


class Rules(Value):
    """The parts of a pod's spec with which its author has placed it already."""

    node_name: str | None = None
    affinity: JSON | None = None
    topology_spread_constraints: tuple[JSON, ...] | None = None

    def are_set(self) -> bool:
        affinities = (self.affinity or {}).values()
        return bool(self.node_name or any(affinities) or self.topology_spread_constraints)


class Requested(NamedTuple):
    pool: str | None = None
    warning: str | None = None


def requested_pool(
    spec: PodRequests, settings: Settings, pools: Sequence[GPUPool] | None
) -> Requested:
    """`pools` is None while they are unknown. A pool may be created after its pods."""
    known = {pool.resource: pool.metadata.name for pool in pools or ()}
    resources = [
        resource
        for resource in sorted(requested_gpus(spec, settings.isolation))
        if resource in known
        or (
            resource.startswith(POOL_RESOURCE_PREFIX)
            and resource not in settings.isolation.extra_resources
        )
    ]
    if not resources:
        return Requested()
    name = known.get(resources[0]) or label_value(resources[0].removeprefix(POOL_RESOURCE_PREFIX))
    absent = [resource for resource in resources if resource not in known]
    if pools is None or not absent:
        return Requested(name)
    others = sorted(
        pool if resource.startswith(POOL_RESOURCE_PREFIX) else f"{pool} (as {resource})"
        for resource, pool in known.items()
    )
    return Requested(
        name, f"no GPUPool offers {absent[0]}. The pools are: {some(others, 8) or 'none'}"
    )


def place(
    pool: str, labels: Mapping[str, object] | None, rules: Rules, scheduling: Scheduling
) -> list[JSON]:
    patch = []
    if not labels:
        patch.append(add("/metadata/labels", {POOL_LABEL: pool}))
    elif labels.get(POOL_LABEL) != pool:
        patch.append(add(f"/metadata/labels/{POOL_LABEL.replace('/', '~1')}", pool))
    if rules.are_set():
        return patch

    peers: JSON = {"labelSelector": {"matchLabels": {POOL_LABEL: pool}}}
    if scheduling.default_strategy == "Spread":
        # Not topologySpreadConstraints: with those, a node that lacks one of the keys gets the
        # lowest score. An anti-affinity counts each key that a node has.
        kind, weights = "podAntiAffinity", {scheduling.topology_key: 50, _HOSTNAME: 100}
    else:
        kind, weights = "podAffinity", {_HOSTNAME: 100}
        peers["namespaceSelector"] = {}
    terms = [
        {"weight": weight, "podAffinityTerm": {"topologyKey": key, **peers}}
        for key, weight in weights.items()
    ]
    affinity = {kind: {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    return [*patch, add("/spec/affinity", affinity)]
