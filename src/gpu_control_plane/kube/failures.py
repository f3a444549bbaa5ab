"""The requests that keep failing, as the leader notes them on its Lease.

They travel with each renewal, so they cost no write, and arrive while every other write is refused.
"""

from collections.abc import Sequence

import msgspec

from gpu_control_plane.kube.objects import Time, Value
from gpu_control_plane.kube.resources import Lease

FAILURES_ANNOTATION = "gpu.deckhouse.io/failing-requests"
WATCH = "watch"
LIST = "list"
"""For a first list that has not failed, but that the leader has begun without."""
RECONCILE = "reconcile"
"""In place of a verb, for a failure that is no write. The resource is then a queue's name."""


class Failure(Value):
    verb: str
    resource: str
    count: int
    since: Time
    message: str
    """The API server's words about the oldest."""


class _Note(Value):
    # An older release would take the Lease over, and leave the annotation on it.
    holder: str
    failures: Sequence[Failure]


def encode_failures(holder: str, failures: Sequence[Failure]) -> str | None:
    return msgspec.json.encode(_Note(holder, failures)).decode() if failures else None


def failures_on(lease: Lease) -> Sequence[Failure]:
    """Raises msgspec.DecodeError for an annotation that is not ours."""
    if not (text := lease.metadata.annotations.get(FAILURES_ANNOTATION)):
        return ()
    note = msgspec.json.decode(text, type=_Note)
    return note.failures if note.holder == lease.spec.holder_identity else ()
