"""What is to be done next about one card's layout, and what the report says of it."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from gpu_control_plane.agent.hardware.readings import CardReading, profile_names
from gpu_control_plane.agent.mig.attempts import MOST_TRIES, Attempt
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.hardware import MIG, MIGInstance
from gpu_control_plane.api.layout import Layout, LayoutReason, layout_text
from gpu_control_plane.api.names import REPAIR_KEY, REPAIR_RESETTING
from gpu_control_plane.api.report import LayoutAnswer, Report, ReportedCard
from gpu_control_plane.kube.conditions import Cause
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.objects import Value
from gpu_control_plane.pools.layouts import why_not_here
from gpu_control_plane.pools.placements import Cut, plan_cut

# As for a repair: kured looks once an hour by default, and then drains the node.
_REBOOT = timedelta(hours=4)
_BUDGET = "for a place in the repair budget (repair.maxNodes and repair.stopAbove)"


def _cause(reason: LayoutReason, message: str) -> Cause:
    return Cause(reason.value, message)


_CUTTING = _cause(LayoutReason.APPLYING, "The agent partitions the card.")
_CHANGING_MODE = _cause(
    LayoutReason.CHANGING_MODE,
    "NVIDIA's components leave the node, and the agent changes the MIG mode.",
)


def _as_cut(mig: MIG, reading: CardReading) -> MIG:
    """The card's instances by the names of its placements. One with no UUID is half made."""
    if mig.enabled and reading.gpu_instances is None:
        return MIG()
    names, instances = profile_names(reading), []
    is_whole = {uuid: slices == compute for uuid, _, slices, compute, _ in reading.instances}
    for id_, index, start in reading.gpu_instances or ():
        inside = [uuid for uuid, (parent, _) in reading.instance_ids.items() if parent == id_]
        for uuid in inside or [""]:
            profile = names.get(index, "") if is_whole.get(uuid, not uuid) else ""
            instances.append(MIGInstance(profile, uuid, start))
    # An instance that we cannot place might be destroyed while a pod holds it.
    is_complete = is_whole.keys() <= {instance.uuid for instance in instances}
    return replace(mig, instances=tuple(instances)) if is_complete else MIG()


class Job(Value):
    """A card that has been given a layout."""

    device: GPUDevice
    layout: Layout
    card: ReportedCard
    cut: Cut | Cause
    is_pending_wrongly: bool = False
    """A mode that is no longer wanted would take effect at the next reboot."""

    @property
    def uuid(self) -> str:
        return self.card.hardware.uuid or ""

    @property
    def goal(self) -> str:
        return f"{layout_text(self.layout)} {self.device.metadata.generation}"

    @property
    def switches_mode(self) -> bool:
        return isinstance(self.cut, Cut) and self.cut.switches_mode

    @property
    def changes(self) -> int:
        if isinstance(cut := self.cut, Cause):
            return 0
        half_made = sum(not instance.uuid for instance in cut.keep)
        mode = cut.switches_mode or self.is_pending_wrongly
        return mode + len(cut.remove) + 2 * len(cut.create) + half_made

    @property
    def in_the_way(self) -> frozenset[str]:
        """The UUIDs that nobody may be offered or hold during the cut."""
        if isinstance(cut := self.cut, Cause) or not cut.changes:
            return frozenset()
        return frozenset(filter(None, (self.uuid, *(instance.uuid for instance in cut.remove))))

    def last(self, attempt: Attempt | None) -> Attempt | None:
        is_same = attempt and attempt.goal == self.goal and attempt.changes <= self.changes
        return attempt if is_same else None


def job_of(
    device: GPUDevice, node: Node, report: Report, readings: Mapping[str, CardReading] | None = None
) -> Job | None:
    """Without `readings`, the report is taken to tell all."""
    layout, uuid = device.status.mig_layout, device.status.hardware.uuid
    card = next((card for card in report.cards if uuid and card.hardware.uuid == uuid), None)
    # The Node may have changed while the controller is down.
    if layout is None or card is None or why_not_here(node, managed=True):
        return None
    mig, pending = card.hardware.mig, None
    if readings is not None:
        reading = readings.get(card.hardware.pci.address or "", CardReading())
        mig, pending = _as_cut(mig, reading), reading.mig_pending
    if mig.capable is None:
        message = "The driver does not say how the card is partitioned."
        return Job(device, layout, card, _cause(LayoutReason.CARD_UNAVAILABLE, message))
    cut = plan_cut(layout, mig, {held.unit for held in report.holders or ()})
    is_pending_wrongly = pending is not None and bool(pending) != bool(layout) == mig.enabled
    return Job(device, layout, card, cut, is_pending_wrongly)


class Circumstances(NamedTuple):
    node: Node
    report: Report
    now: datetime
    why_not_free: Callable[[frozenset[str]], Cause | None]
    may_reset: bool = True
    may_reboot: bool = False


class Decision(NamedTuple):
    answer: LayoutAnswer
    cuts: bool = False
    asks_for_reboot: bool = False


def decide(job: Job, attempt: Attempt | None, here: Circumstances) -> Decision:
    mark, last = here.node.metadata.labels.get(REPAIR_KEY), job.last(attempt)
    cause = _why_not_now(job, here) or (_why_not_again(job, last, here) if last else None)
    if cause is None and job.switches_mode and mark != REPAIR_RESETTING:
        cause = _cause(LayoutReason.CHANGING_MODE, f"A change of MIG mode waits {_BUDGET}.")
    if cause:
        is_due = cause.reason == LayoutReason.REBOOTING and mark is not None
        return Decision(LayoutAnswer(layout_text(job.layout), *cause), asks_for_reboot=is_due)
    work = _CHANGING_MODE if job.switches_mode else _CUTTING
    return Decision(LayoutAnswer(layout_text(job.layout), *work), cuts=True)


def _why_not_now(job: Job, here: Circumstances) -> Cause | None:
    if isinstance(job.cut, Cause):
        return job.cut
    if not job.changes:
        has = f"has the layout {layout_text(job.layout)}" if job.layout else "is not in MIG mode"
        return _cause(LayoutReason.APPLIED, f"The card {has}.")
    if here.report.paused:
        return _cause(
            LayoutReason.CARD_UNAVAILABLE, "The node is paused. `gpuctl resume` ends that."
        )
    if job.card.fault:
        return _cause(
            LayoutReason.CARD_UNAVAILABLE, "The card is partitioned once its fault has ended."
        )
    return here.why_not_free(job.in_the_way)


def _why_not_again(job: Job, last: Attempt, here: Circumstances) -> Cause | None:
    if not last.counts_in(here.report.boot_id):
        return None
    if last.needs and not (last.needs == "Reset" and here.may_reset):
        if not _may_reboot(last, here):
            return _cause(LayoutReason.RESET_REQUIRED, _how_to_finish(job, last, here.node))
        waits = "for kured or its like" if REPAIR_KEY in here.node.metadata.labels else _BUDGET
        message = f"{last.message} The node needs a reboot, and waits {waits}."
        return _cause(LayoutReason.REBOOTING, message)
    if last.number >= MOST_TRIES:
        advice = "To try again, run `gpuctl partition` with --reset, and then with the layout."
        return _cause(
            LayoutReason.FAILED, f"{last.message} {last.number} tries have failed. {advice}"
        )
    if here.now < last.retry_at:
        message = f"{last.message} That was try {last.number} of {MOST_TRIES}."
        return _cause(LayoutReason.FAILED, message)
    return None


def _may_reboot(last: Attempt, here: Circumstances) -> bool:
    if last.reboot_asked_at is None:
        return here.may_reboot
    is_waiting = last.reboot_from == here.report.boot_id
    return here.may_reboot and is_waiting and here.now < last.reboot_asked_at + _REBOOT


def _how_to_finish(job: Job, last: Attempt, node: Node) -> str:
    name = node.metadata.name
    if last.needs == "Reboot":
        return f"{last.message} Reboot the node, after `kubectl drain {name} --ignore-daemonsets`."
    return (
        f"{last.message} Set repair.onRequest to true, and the agent resets the card. Or run "
        f"`gpuctl pause {name}`, then `nvidia-smi --gpu-reset -i {job.uuid}` on the node, then "
        f"`gpuctl resume {name}`."
    )
