"""Status conditions, by the API conventions."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from gpu_control_plane.kube.objects import Time, Value, doc

REASON = "[A-Z][A-Za-z0-9]{0,127}"

Status = Literal["True", "False", "Unknown"]


class Condition(Value):
    type: Annotated[str, doc("What the condition is about.")]
    status: Annotated[Status, doc("Unknown means that nothing has reported.")]
    reason: Annotated[str, doc("The cause, in CamelCase.")] = ""
    message: Annotated[str, doc("The cause and the remedy, for people.")] = ""
    last_transition_time: Annotated[Time | None, doc("When status last changed.")] = None
    observed_generation: Annotated[int, doc("The metadata.generation that was judged.")] = 0


Conditions = Annotated[
    tuple[Condition, ...],
    doc(
        "What holds now, and why. Conditions that others add are kept.",
        **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    ),
]


class Verdict(NamedTuple):
    """A condition without its bookkeeping."""

    status: Status
    reason: str
    message: str


class Cause(NamedTuple):
    reason: str
    message: str


def find(conditions: Conditions, type_: str) -> Condition | None:
    for condition in conditions:  # Twice as quick as next(), in a plan's most frequent call.
        if condition.type == type_:
            return condition
    return None


def is_true(conditions: Conditions, type_: str) -> bool:
    found = find(conditions, type_)
    return found is not None and found.status == "True"


def with_verdict(
    conditions: Conditions, type_: str, verdict: Verdict, generation: int, now: datetime
) -> Conditions:
    """Set one condition in place. Its transition time moves only when its status does."""
    old = find(conditions, type_)
    since = old.last_transition_time if old and old.status == verdict.status else None
    new = Condition(type_, *verdict, since or now, generation)
    if old is None:
        return (*conditions, new)
    if old == new:
        return conditions
    return tuple(new if condition is old else condition for condition in conditions)
