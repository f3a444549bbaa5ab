"""Keeps what `gpuctl status` would say now, so that no request waits for it."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NoReturn

from gpu_control_plane.diagnosis.live import LiveState
from gpu_control_plane.diagnosis.overview import Overview, ShownCard, overview, shown_cards
from gpu_control_plane.kube.errors import KubeError, NotFound, Refused, Unreachable
from gpu_control_plane.kube.objects import grouped
from gpu_control_plane.operations.live import read_lease, read_live_state
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.operations.status import read_inventory
from gpu_control_plane.web.cache import CachingClient

_TICK_SECONDS = 0.1
_ANSWER_SECONDS = 5
_WATCHED_SECONDS = 10
_QUIET_SECONDS = 5
# As multiples of the time that the last one took: the rest after a change while a page is open,
# and while none is, and the rest before a look at what no watch tells of.
_BUSY, _UNWATCHED, _QUIET = 0.5, 10, 30


@dataclass(frozen=True, eq=False)
class Snapshot:
    fleet: Overview
    cards: Sequence[ShownCard]
    live_state: LiveState
    pages: dict[object, tuple[bytes, str]] = field(default_factory=dict)
    """The last page that was rendered from it, by what else went into that."""

    @cached_property
    def by_node(self) -> dict[str, list[ShownCard]]:
        """The worst nodes first."""
        cards = grouped((card.node, card) for card in self.cards)
        return {node: cards.get(node, []) for node in self.fleet.worst_first()}


class FleetFollower:
    def __init__(self, client: CachingClient, namespace: str) -> None:
        self.snapshot: Snapshot | None = None
        self.refusal: NotFound | Refused | None = None
        """Why there is none, although the cluster answers."""
        self.outage: str | None = None
        self.heard_at: datetime | None = None
        """When all was last known to be current."""
        self.has_tried = asyncio.Event()
        self._client = client
        self._namespace = namespace
        self._wanted_at = time.monotonic()
        self._read_at, self._cost = 0.0, 0.0
        self._read_with: object = None
        self._was_cut_off = False

    def is_wanted(self) -> None:
        self._wanted_at = time.monotonic()

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._follow()
                self.outage = next(self._client.problems(), None)
            except KubeError as error:
                self.outage = str(error)
            if not self.outage:
                self.heard_at = datetime.now(UTC)
            self.has_tried.set()
            self._client.sweep()
            await asyncio.sleep(_TICK_SECONDS if self._is_watched() else _UNWATCHED * _TICK_SECONDS)

    def _is_watched(self) -> bool:
        return time.monotonic() - self._wanted_at < _WATCHED_SECONDS

    async def _follow(self) -> None:
        inputs = (await self._lease(), self._client.changes)
        rested = time.monotonic() - self._read_at
        if inputs == self._read_with:
            may_wait = self._client.is_watching or isinstance(self.refusal, Refused)
            is_due = rested > max(_QUIET_SECONDS if may_wait else 1, _QUIET * self._cost)
        else:
            is_due = rested > self._cost * (_BUSY if self._is_watched() else _UNWATCHED)
        if is_due:
            started = time.process_time()
            try:
                snapshot, self.refusal = await self._read(), None
            except (NotFound, Refused) as error:
                snapshot, self.refusal = None, error
            # The first also reads the lists, and that says nothing of the next.
            self._cost = time.process_time() - started if self.snapshot else 0
            self.snapshot, self._read_at, self._read_with = snapshot, time.monotonic(), inputs

    async def _lease(self) -> LiveState:
        """A watch can be silent for minutes after its network has gone, but a request cannot."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                lease = await read_lease(ClusterReader(self._client, self._namespace))
        except (TimeoutError, Unreachable) as error:
            self._client.forget()
            self._was_cut_off = True
            if isinstance(error, Unreachable):
                raise
            raise Unreachable(
                f"the cluster has not answered for {_ANSWER_SECONDS} seconds"
            ) from None
        if self._was_cut_off:
            self._was_cut_off = False
            self._client.reconnect()
        return lease

    async def _read(self) -> Snapshot:
        states, devices, pools = await read_inventory(self._client)
        reader = ClusterReader(self._client, self._namespace)
        live_state = await read_live_state(reader, states, devices)
        cards = shown_cards(states, devices)
        await asyncio.sleep(0)
        return Snapshot(overview(states, devices, pools, live_state, cards), cards, live_state)
