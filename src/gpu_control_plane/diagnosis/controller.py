"""Whether the controller can do its work, by what its Lease says."""

from datetime import datetime

import msgspec

from gpu_control_plane.api.names import CONTROLLER
from gpu_control_plane.diagnosis.findings import Finding, broken
from gpu_control_plane.diagnosis.problems import Problem
from gpu_control_plane.kube.failures import (
    FAILURES_ANNOTATION,
    LIST,
    RECONCILE,
    WATCH,
    Failure,
    failures_on,
)
from gpu_control_plane.kube.resources import LEASES, Lease

DOWN = "ControllerDown"
WRITES_REFUSED = "WritesRefused"
_BY_VERB = {WATCH: "WatchFailing", LIST: "StillListing", RECONCILE: "ReconcileFailing"}
FAILING = (WRITES_REFUSED, *_BY_VERB.values())


def controller_problems(lease: Lease, now: datetime, renewal_refusal: str = "") -> list[Problem]:
    """The cause comes first."""
    logs = f"kubectl --namespace {lease.metadata.namespace} logs deployment/{CONTROLLER}"
    if lease.looks_abandoned(now):
        subject = f"update {LEASES.full_name}"
        refused = [Problem(WRITES_REFUSED, (subject,), renewal_refusal, logs)]
        message = "No replica holds its lease. It is down, or cannot watch, or cannot write at all."
        return [*(refused if renewal_refusal else ()), Problem(DOWN, (CONTROLLER,), message, logs)]
    try:
        failures = failures_on(lease)
    except msgspec.DecodeError as error:
        message = f"Cannot read {FAILURES_ANNOTATION} on the controller's Lease: {error}"
        return [Problem(_BY_VERB[RECONCILE], (CONTROLLER,), message, logs)]
    return [
        Problem(_BY_VERB.get(f.verb, WRITES_REFUSED), (_subject(f),), f.message, logs)
        for f in sorted(failures, key=lambda f: (f.verb != WATCH, f.since))
    ]


def as_finding(problem: Problem) -> Finding:
    message = f"{', '.join(problem.subjects)}: {problem.message}"
    return broken("controller", problem.reason, message, problem.command)


def _subject(failure: Failure) -> str:
    return f"{failure.verb} {failure.resource} since {failure.since:%Y-%m-%d %H:%M} UTC"
