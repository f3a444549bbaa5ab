"""What a GPU pod gains, as JSON Patch. It only ever adds, so no unknown field can be lost.

The chart's mutating-policy.yaml does the same inside the API server.
"""

from collections.abc import Callable, Iterable

from gpu_control_plane.api.settings import Isolation, Settings
from gpu_control_plane.kube.objects import JSON
from gpu_control_plane.kube.scheduling import NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint, tolerated
from gpu_control_plane.kube.writes import add
from gpu_control_plane.pods.requests import PodRequests, missing_runtime_class

# Never NoExecute: whoever adds that means to empty the node.
_EFFECTS = (NO_SCHEDULE, PREFER_NO_SCHEDULE)


def mutate_gpu_pod(spec: PodRequests, settings: Settings) -> list[JSON]:
    patch = add_tolerations(spec, missing_tolerations(spec, settings.isolation))
    if runtime_class := missing_runtime_class(spec, settings):
        patch.append(add("/spec/runtimeClassName", runtime_class))
    return patch


def missing_tolerations(
    spec: PodRequests, isolation: Isolation, other_values: Callable[[], Iterable[str]] = tuple
) -> list[JSON]:
    """`other_values` are those that others gave the taint. Few pods make it worth asking."""
    key = isolation.taint.key
    for_any_value = [t for t in spec.tolerations or () if t.operator == "Exists"]

    def is_covered(effect: str) -> bool:
        taint = Taint(key, effect, isolation.taint.value)
        return tolerated(taint, for_any_value) or (
            tolerated(taint, spec.tolerations)
            and all(tolerated(Taint(key, effect, v), spec.tolerations) for v in other_values())
        )

    effects = [effect for effect in _EFFECTS if isolation.enabled and not is_covered(effect)]
    return [{"key": key, "operator": "Exists", "effect": effect} for effect in effects]


def add_tolerations(spec: PodRequests, tolerations: list[JSON]) -> list[JSON]:
    if spec.tolerations:
        return [add("/spec/tolerations/-", toleration) for toleration in tolerations]
    return [add("/spec/tolerations", tolerations)] if tolerations else []
