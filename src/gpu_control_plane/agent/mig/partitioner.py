"""Cuts at most one card after each poll. The next poll waits for it, so none sees half a cut."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from gpu_control_plane.agent.allocation.allocator import Allocator
from gpu_control_plane.agent.allocation.offers_file import OffersFile
from gpu_control_plane.agent.count_file import CountFile
from gpu_control_plane.agent.hardware import cutter
from gpu_control_plane.agent.hardware.child import stuck_children
from gpu_control_plane.agent.hardware.readings import CardReading, profile_names
from gpu_control_plane.agent.hardware.smi import find_smi
from gpu_control_plane.agent.host import Host
from gpu_control_plane.agent.mig.attempts import Attempt, Attempts, begun
from gpu_control_plane.agent.mig.decisions import Circumstances, Decision, Job, decide, job_of
from gpu_control_plane.agent.mig.mode import ModeChange, Outcome
from gpu_control_plane.agent.observer import Observer
from gpu_control_plane.agent.options import Timing
from gpu_control_plane.agent.repair.decisions import why_held_by_processes
from gpu_control_plane.agent.repair.processes import card_users
from gpu_control_plane.agent.repair.resets_file import ResetsFile
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.layout import LayoutReason, layout_text
from gpu_control_plane.api.names import REPAIR_KEY, REPAIR_RESETTING
from gpu_control_plane.api.report import LayoutAnswer, Report
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.core import Node
from gpu_control_plane.pools.placements import Cut

log = structlog.get_logger()

# How long NVIDIA's pods get to leave: three minutes, as in a repair.
_LETTING_GO_POLLS = 36


class Parts(NamedTuple):
    """What the partitioner shares with the rest of the agent."""

    host: Host
    observer: Observer
    allocator: Allocator
    offers: OffersFile
    resets: ResetsFile
    timing: Timing
    wake: Callable[[], None]


class Partitioner:
    def __init__(
        self, parts: Parts, file: CountFile[Attempts], *, may_reset: bool, may_reboot: bool
    ) -> None:
        self.wants_reboot = False
        self._parts = parts
        self._file = file
        self._may_reset, self._may_reboot = may_reset, may_reboot
        self._readings: Mapping[str, CardReading] = {}
        self._cut_since_the_poll: list[frozenset[str]] = []
        self._letting_go_since: float | None = None

    def in_the_way(
        self, node: Node | None, devices: Iterable[GPUDevice], report: Report
    ) -> list[frozenset[str]]:
        """For each cut, what may not be offered. A UUID that was cut may be another's by now."""
        jobs = self._jobs(node, devices, report)
        return [*self._cut_since_the_poll, *(job.in_the_way for job in jobs)]

    def answered(self, node: Node | None, devices: Iterable[GPUDevice], report: Report) -> Report:
        """Take the report of a poll that has just ended, and put our answers into it."""
        self._readings = self._parts.observer.readings
        if not self._parts.observer.has_let_go:
            self._cut_since_the_poll = []
        decisions = self._decide(node, devices, report)
        answers = {job.uuid: decision.answer for job, decision in decisions}
        cards = (
            replace(card, layout=answers.get(card.hardware.uuid or "", LayoutAnswer()))
            for card in report.cards
        )
        return replace(report, cards=tuple(cards))

    async def act(
        self,
        current: Callable[[], Node | None],
        devices: Iterable[GPUDevice],
        report: Report,
        *,
        may_cut: bool,
    ) -> None:
        """The Node and `devices` may change meanwhile."""
        node = current()
        is_letting_go = node and node.metadata.labels.get(REPAIR_KEY) == REPAIR_RESETTING
        self._letting_go_since = (
            (self._letting_go_since or time.monotonic()) if is_letting_go else None
        )
        decisions = self._decide(node, devices, report)
        self._forget(decisions, devices)
        noted = [self._note_reboot(job) for job, decision in decisions if decision.asks_for_reboot]
        self.wants_reboot = any(noted)
        may_cut &= not self._parts.observer.has_let_go
        for job in (job for job, decision in decisions if decision.cuts and may_cut):
            users = await self._users(job)
            patience = _LETTING_GO_POLLS * self._parts.timing.interval
            if users and time.monotonic() < (self._letting_go_since or 0) + patience:
                continue
            if any(
                d.cuts and again == job for again, d in self._decide(current(), devices, report)
            ):
                await self._cut(job, report.boot_id, users)
            return

    def _jobs(self, node: Node | None, devices: Iterable[GPUDevice], report: Report) -> list[Job]:
        jobs = (job_of(device, node, report, self._readings) for device in devices if node)
        return list(filter(None, jobs))

    def _decide(
        self, node: Node | None, devices: Iterable[GPUDevice], report: Report
    ) -> list[tuple[Job, Decision]]:
        if node is None:
            return []
        now, why_not_free = datetime.now(UTC), self._parts.allocator.why_not_free
        here = Circumstances(node, report, now, why_not_free, self._may_reset, self._may_reboot)
        decisions = []
        for job in self._jobs(node, devices, report):
            decision = decide(job, self._file.value.cards.get(job.uuid), here)
            if (decision.cuts or decision.asks_for_reboot) and (why := self._why_not()):
                decision = Decision(
                    LayoutAnswer(decision.answer.layout, LayoutReason.FAILED.value, why)
                )
            decisions.append((job, decision))
        return decisions

    def _why_not(self) -> str | None:
        if stuck_children():
            return "A process of the agent hangs in the driver, and cannot be ended."
        if problem := self._file.problem:
            return f"{problem} It begins no attempt that it cannot count."
        # A restart without the API server would offer an old UUID, perhaps another profile's now.
        return self._parts.offers.problem

    def _forget(self, decisions: list[tuple[Job, Decision]], devices: Iterable[GPUDevice]) -> None:
        over = {job.uuid for job, d in decisions if d.answer.reason == LayoutReason.APPLIED}
        over |= {d.status.hardware.uuid or "" for d in devices if d.status.mig_layout is None}
        cards = {uuid: a for uuid, a in self._file.value.cards.items() if uuid not in over}
        self._file.keep(Attempts(cards=cards), again=bool(self._file.problem))

    def _with(self, job: Job, attempt: Attempt) -> Attempts:
        return Attempts(cards=self._file.value.cards | {job.uuid: attempt})

    def _note_reboot(self, job: Job) -> bool:
        last = self._file.value.cards[job.uuid]
        asked_at = last.reboot_asked_at or datetime.now(UTC)
        noted = replace(last, reboot_asked_at=asked_at, reboot_from=last.boot_id)
        return not self._file.commit(self._with(job, noted))

    async def _users(self, job: Job) -> str | None:
        if not job.switches_mode:
            return None
        address = job.card.hardware.pci.address or ""
        minor = self._readings[address].minor
        return why_held_by_processes(
            await asyncio.to_thread(card_users, self._parts.host, address, minor)
        )

    async def _cut(self, job: Job, boot_id: str, users: str | None) -> None:
        host, observer, _, _, resets, timing, wake = self._parts
        address = job.card.hardware.pci.address or ""
        reading, rest = self._readings[address], timedelta(seconds=timing.retry)
        last = job.last(self._file.value.cards.get(job.uuid))
        attempt = begun(last, job.goal, job.changes, boot_id, datetime.now(UTC), rest)
        if self._file.commit(self._with(job, attempt)):
            return
        log.warning(
            "cutting", card=job.uuid, layout=layout_text(job.layout), attempt=attempt.number
        )
        self._cut_since_the_poll.append(job.in_the_way)
        steps = _steps(job, reading)
        cut = partial(
            cutter.cut, observer.library_paths(), address, job.uuid, steps, timing.deadline
        )
        # The next poll then asks a new child, and makes the CDI spec again.
        await observer.let_go()
        try:
            if job.switches_mode:
                smi = find_smi(host, observer.libraries)
                change = ModeChange(
                    host, smi, resets, job.card, reading, timing.deadline, self._may_reset, users
                )
                outcome = await change.run(cut)
            else:
                refusal = await cut()
                outcome = Outcome(cutter.explained(refusal)) if refusal else Outcome()
        except (Error, OSError) as error:
            outcome = Outcome(f"The card could not be partitioned: {str(error).rstrip('.')}.")
        if outcome != Outcome():
            log.error(outcome.message, card=job.uuid)
        ended = begun(last, job.goal, job.changes, boot_id, datetime.now(UTC), rest)
        self._file.keep(self._with(job, replace(ended, **outcome._asdict())))
        wake()


def unfinished(report: Report) -> set[str]:
    """The instances of the cards that are about to be cut."""
    cards = (card for card in report.cards if card.layout.reason == LayoutReason.APPLYING)
    return {instance.uuid for card in cards for instance in card.hardware.mig.instances}


def _steps(job: Job, reading: CardReading) -> list[cutter.Step]:
    """After a change of mode the card is read again, so nothing follows that."""
    cut = job.cut
    assert isinstance(cut, Cut)
    mode = cutter.SetMode(bool(job.layout))
    starts = sorted({instance.start or 0 for instance in cut.remove})
    removals: list[cutter.Step] = list(map(cutter.Destroy, starts))
    if cut.switches_mode:
        return [*removals, mode]
    indexes = {name: index for index, name in profile_names(reading).items()}
    to_make = [(half.profile, half.start or 0) for half in cut.keep if not half.uuid]
    to_make += [(place.profile, place.start) for place in cut.create]
    creations = [cutter.Create(indexes[profile], start) for profile, start in to_make]
    return [*[mode] * job.is_pending_wrongly, *removals, *creations]
