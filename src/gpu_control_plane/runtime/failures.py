"""Remembers the work of a process that keeps failing, until it succeeds or is no longer tried."""

import time
from collections.abc import Hashable, Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from gpu_control_plane.kube.errors import APIError
from gpu_control_plane.kube.failures import Failure
from gpu_control_plane.kube.objects import grouped

# Less than both of these is an ordinary retry.
_LASTING_ATTEMPTS = 3
_LASTING_SECONDS = 10
# Longer than any backoff or Retry-After. An Event is not tried again, so its failure ends this way.
_FORGET_SECONDS = 360
_MAX_MESSAGE = 600
_METRIC = "controller_failing_requests"


class _Streak(NamedTuple):
    request: tuple[str, str]
    message: str
    is_refusal: bool
    attempts: int
    since: datetime
    first: float
    last: float


class Failures:
    def __init__(self) -> None:
        self._streaks: dict[Hashable, _Streak] = {}
        self.listing: list[Failure] = []
        """The Lease tells of these too, so that nobody takes the record for current."""

    def failed(self, work: Hashable, verb: str, resource: str, error: Exception) -> None:
        """`work` names what is tried again and again, such as a watch or one key of a queue."""
        now, message = time.monotonic(), (str(error) or type(error).__name__)[:_MAX_MESSAGE]
        since = datetime.now(UTC).replace(microsecond=0)
        new = _Streak((verb, resource), message, _is_refusal(error), 1, since, now, now)
        if (old := self._streaks.get(work)) and now - old.last < _FORGET_SECONDS:
            new = new._replace(attempts=old.attempts + 1, since=old.since, first=old.first)
        self._streaks[work] = new

    def succeeded(self, work: Hashable) -> None:
        self._streaks.pop(work, None)

    def lasting(self, *, only_refusals: bool = False) -> list[Failure]:
        """One for each verb and resource."""
        now = time.monotonic()
        groups = grouped(
            (streak.request, streak)
            for streak in self._streaks.values()
            if streak.attempts >= _LASTING_ATTEMPTS
            and streak.last - streak.first >= _LASTING_SECONDS
            and now - streak.last < _FORGET_SECONDS
            and (streak.is_refusal or not only_refusals)
        )
        return [
            Failure(verb, resource, len(streaks), streaks[0].since, streaks[0].message)
            for (verb, resource), streaks in groups.items()
        ]

    def metric_lines(self) -> Iterator[str]:
        yield f"# HELP {_METRIC} Writes and watches that keep failing.\n# TYPE {_METRIC} gauge"
        for f in self.lasting():
            yield f'{_METRIC}{{verb="{f.verb}",resource="{f.resource}"}} {f.count}'


def _is_refusal(error: Exception) -> bool:
    """The server is neither down nor busy. A full etcd and a dead admission webhook give 500."""
    return (
        isinstance(error, APIError)
        and error.code <= HTTPStatus.INTERNAL_SERVER_ERROR
        and error.code != HTTPStatus.TOO_MANY_REQUESTS
    )
