"""Writes Events in the background. They are a courtesy: under pressure they are dropped."""

import asyncio
import contextlib
import time
import uuid
from collections import Counter, OrderedDict
from collections.abc import Sized
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, NoReturn

import structlog

from gpu_control_plane.kube.client import Client
from gpu_control_plane.kube.errors import Conflict, KubeError, NotFound, Refused
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.resources import EVENTS
from gpu_control_plane.kube.writes import Event, Subject
from gpu_control_plane.runtime import metrics
from gpu_control_plane.runtime.backoff import Backoff
from gpu_control_plane.runtime.failures import Failures

log = structlog.get_logger()

_BURST = 25
_REFILL_SECONDS = 300
# So that one subject with many parts cannot fill the queue.
_MAX_PENDING_PER_SUBJECT = 256
_ATTEMPTS = 3
_BACKOFF = Backoff(first=0.5, longest=5)
_MAX_MESSAGE = 1024
_YIELD_SECONDS = 1


class _Pending(NamedTuple):
    repeats: int
    # Events are not written in order, so each keeps the time at which it happened.
    at: datetime


@dataclass
class _Series:
    """The Event object that stands for one message, however often it was recorded."""

    name: str
    count: int = 0


@dataclass
class _History:
    """What was written for one part of a subject and one reason, and how much more may be."""

    tokens: float = _BURST
    refilled: float = field(default_factory=time.monotonic)
    series: dict[int, _Series] = field(default_factory=dict)
    """By the hash of the message, which may be long."""

    def spend(self) -> bool:
        now = time.monotonic()
        self.tokens = min(_BURST, self.tokens + (now - self.refilled) / _REFILL_SECONDS)
        self.refilled = now
        if self.tokens < 1:
            return False
        self.tokens -= 1
        return True

    def series_of(self, event: Event) -> _Series:
        if (key := hash(event.message)) not in self.series:
            if len(self.series) >= _BURST:
                del self.series[next(iter(self.series))]
            name = f"{label_value(event.subject.name)}.{uuid.uuid4().hex[:16]}"
            self.series[key] = _Series(name)
        return self.series[key]


class Recorder:
    def __init__(
        self, client: Client, component: str, capacity: int = 4096, failures: Failures | None = None
    ) -> None:
        self._failures = failures or Failures()
        self._client = client
        self._component = component
        self._capacity = capacity
        self._pending: OrderedDict[Event, _Pending] = OrderedDict()
        self._pending_per_subject = Counter[Subject]()
        self._wake = asyncio.Event()
        self._histories: OrderedDict[tuple[Subject, str, str], _History] = OrderedDict()
        self.yields_to: Sized = ()
        """While this queue has work, only one Normal Event is written each second."""

    def record(self, event: Event) -> None:
        """Return at once. Repeats raise a count; warnings go first and push out the rest."""
        earlier = self._pending[event].repeats if event in self._pending else 0
        if not earlier:
            # Both limits apply before the queue, where a flood would push out the others.
            is_full = self._pending_per_subject[event.subject] >= _MAX_PENDING_PER_SUBJECT
            if is_full or not self._history(event).spend():
                metrics.EVENTS_DROPPED.labels("rate").inc()
                return
            self._pending_per_subject[event.subject] += 1
        self._pending[event] = _Pending(earlier + 1, datetime.now(UTC).replace(microsecond=0))
        if event.type == "Warning":
            self._pending.move_to_end(event, last=False)
        if len(self._pending) > self._capacity:
            metrics.EVENTS_DROPPED.labels("overflow").inc(self._take(last=True)[1].repeats)
        if len(self._pending) == 1 or not self._can_wait():
            self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            await self._wake.wait()
            while self._pending:
                self._wake.clear()
                if self._can_wait():
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_YIELD_SECONDS):
                            await self._wake.wait()
                await self._deliver_next()
            self._wake.clear()

    async def flush(self) -> None:
        while self._pending:
            await self._deliver_next()

    def _can_wait(self) -> bool:
        """Waiting must not fill the queue, which would drop Events."""
        has_room = len(self._pending) < self._capacity // 2
        return bool(self.yields_to) and has_room and next(iter(self._pending)).type == "Normal"

    async def _deliver_next(self) -> None:
        event, pending = self._take(last=False)
        await self._deliver(event, self._history(event).series_of(event), pending)

    def _take(self, *, last: bool) -> tuple[Event, _Pending]:
        event, pending = self._pending.popitem(last)
        self._pending_per_subject[event.subject] -= 1
        if not self._pending_per_subject[event.subject]:
            del self._pending_per_subject[event.subject]
        return event, pending

    def _history(self, event: Event) -> _History:
        key = (event.subject, event.part, event.reason)
        history = self._histories[key] = self._histories.pop(key, _History())
        if len(self._histories) > self._capacity:
            self._histories.popitem(last=False)
        return history

    async def _deliver(self, event: Event, series: _Series, pending: _Pending) -> None:
        for attempt in range(_ATTEMPTS):
            try:
                await self._write(event, series, pending)
            except Conflict:
                pass  # An earlier attempt arrived; only its answer was lost.
            except KubeError as error:
                log.warning("cannot write an Event", reason=event.reason, error=str(error))
                self._failures.failed(self, "create", EVENTS.full_name, error)
                if isinstance(error, Refused | NotFound):
                    break
                await asyncio.sleep(_BACKOFF.delay(attempt, error.retry_after))
                continue
            self._failures.succeeded(self)
            series.count += pending.repeats
            return
        metrics.EVENTS_DROPPED.labels("error").inc(pending.repeats)

    async def _write(self, event: Event, series: _Series, pending: _Pending) -> None:
        namespace = event.subject.namespace or "default"
        latest = {"count": series.count + pending.repeats, "lastTimestamp": pending.at}
        if series.count:
            try:
                await self._client.patch(EVENTS, series.name, latest, namespace)
            except NotFound:
                pass  # The server keeps Events for an hour.
            else:
                return
        manifest = {
            "metadata": {"name": series.name},
            "involvedObject": event.subject,
            "type": event.type,
            "reason": event.reason,
            "message": event.message[:_MAX_MESSAGE],
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": pending.at,
        }
        await self._client.create(EVENTS, manifest | latest, namespace)
