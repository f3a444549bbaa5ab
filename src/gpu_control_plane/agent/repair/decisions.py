"""Whether a card may be reset, when a reset begins, and what the report says of it."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from gpu_control_plane.agent.hardware.readings import CardReading
from gpu_control_plane.api.device import MAX_RESETS, GPUDevice, ResetResult, Step
from gpu_control_plane.api.hardware import MAX_CARDS
from gpu_control_plane.api.report import Report, ReportedCard
from gpu_control_plane.kube.objects import Value

# The kernel keeps 15 characters of a name.
FABRIC_MANAGER = "nv-fabricmanage"
# One lets go when persistence mode is switched off, and the other takes part in a reset.
_DAEMONS = ("nvidia-persiste", FABRIC_MANAGER)
_AMPERE = 8
_VGPU = {2: "The card is a vGPU of a virtual machine.", 3: "The card serves vGPUs."}
_MOST_NAMED = 5
_EXITS = {
    2: "it does not accept the arguments",
    3: "this card or machine does not support a reset",
    4: "it has no permission",
    6: "it does not find the card",
    8: "a power cable of the card is not attached",
    9: "the driver is not loaded",
    10: "the kernel has a problem with the card's interrupts",
    12: "it does not find NVML",
    13: "NVML lacks a function that it needs",
    14: "the card's InfoROM is corrupted",
    15: "the card has fallen off the bus",
}


class Outcome(NamedTuple):
    result: ResetResult
    message: str


RUNNING = Outcome(ResetResult.RUNNING, "nvidia-smi is resetting the card.")
VERIFYING = Outcome(ResetResult.VERIFYING, "The card was reset, and is being checked.")
INTERRUPTED = Outcome(ResetResult.FAILED, "The agent stopped during the reset.")


class Attempt(Value):
    """The last reset of a card."""

    fault_id: str
    number: int
    result: ResetResult
    message: str
    mended: bool = False
    """It has passed verification, so its fault counts as acknowledged."""


class Resets(Value, omit_defaults=False):
    version: Literal[1] = 1
    attempts: dict[str, Attempt] = msgspec.field(default_factory=dict)
    """By UUID."""
    persistence: dict[str, str] = msgspec.field(default_factory=dict)
    """By UUID, the boot in which we switched persistence mode off and have not put it back."""

    def of(self, card: ReportedCard) -> Attempt | None:
        """For its present fault. Until the driver has started, a card has no UUID."""
        ours = (a for uuid, a in self.attempts.items() if card.hardware.uuid in (uuid, None))
        return next((a for a in ours if card.fault and a.fault_id == card.fault.id), None)

    def count(self, card: ReportedCard) -> int:
        return attempt.number if (attempt := self.of(card)) else 0

    def begun(self, card: ReportedCard) -> "Resets":
        assert card.fault
        attempt = Attempt(card.fault.id, self.count(card) + 1, *RUNNING)
        others = [(uuid, a) for uuid, a in self.attempts.items() if uuid != card.hardware.uuid]
        return replace(
            self, attempts=dict([*others, (card.hardware.uuid or "", attempt)][-MAX_CARDS:])
        )

    def ended(self, uuid: str, outcome: Outcome, *, mended: bool = False) -> "Resets":
        attempt = replace(self.attempts[uuid], **outcome._asdict(), mended=mended)
        return replace(self, attempts=self.attempts | {uuid: attempt})

    def after_restart(self) -> "Resets":
        for uuid in [u for u, a in self.attempts.items() if a.result is ResetResult.RUNNING]:
            self = self.ended(uuid, INTERRUPTED)
        return self

    def pruned(self, report: Report) -> "Resets":
        """A card that is absent keeps its count, because it may come back with its fault."""
        over = {card.hardware.uuid for card in report.cards if self.of(card) is None}
        return Resets(
            attempts={uuid: a for uuid, a in self.attempts.items() if uuid not in over},
            persistence={u: boot for u, boot in self.persistence.items() if boot == report.boot_id},
        )


class Means(NamedTuple):
    """What the node has for a reset."""

    has_smi: bool = True
    has_driver: bool = True
    """Without one, as just after a boot, it is too early to tell what else is lacking."""
    lacks_fabric_manager: bool = False
    """It has an NVSwitch, and no fabric manager runs."""


def why_unsupported(card: ReportedCard, reading: CardReading, means: Means) -> str | None:
    is_old = reading.capability is not None and reading.capability[0] < _AMPERE
    causes = {
        "The card is passed through to a virtual machine.": card.hardware.is_passthrough,
        "The driver has not given the card's UUID.": means.has_driver and not card.hardware.uuid,
        **{text: reading.virtualization == mode for mode, text in _VGPU.items()},
        "The card is older than Ampere, so it cannot be reset without its NVLink peers.": (
            reading.nvlinks and is_old
        ),
        "The card is linked to an NVSwitch, and the fabric manager is not running.": (
            reading.nvlinks and means.lacks_fabric_manager
        ),
        "The node has no nvidia-smi.": means.has_driver and not means.has_smi,
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def is_asked_for(card: ReportedCard, resets: Resets, devices: Iterable[GPUDevice]) -> bool:
    attempt, count = resets.of(card), resets.count(card)
    if card.fault is None or count >= MAX_RESETS:
        return False
    if attempt and attempt.result not in (ResetResult.FAILED, ResetResult.NOT_MENDED):
        return False
    return any(
        (repair.step, repair.fault_id) == (Step.RESETTING, card.fault.id)
        and repair.attempts > count
        and device.status.hardware.uuid in (card.hardware.uuid, None)
        for device in devices
        if (repair := device.status.repair)
    )


def has_driver(report: Report) -> bool:
    return report.driver not in (None, "DriverNotLoaded", "LibraryNotFound")


def why_wait(card: ReportedCard, report: Report) -> str | None:
    if not has_driver(report):
        return "The driver is not loaded."
    if report.holders is None:
        return "Kubelet has not said which pods hold the card."
    pods = {f"{held.holder.namespace}/{held.holder.pod}" for held in report.holders_of(card)}
    return _held_by("Pods", sorted(pods))


def why_held_by_processes(names: Mapping[int, str]) -> str | None:
    others = (f"{pid} ({name})" for pid, name in sorted(names.items()) if name not in _DAEMONS)
    return _held_by("Processes", list(others))


def _held_by(kind: str, names: list[str]) -> str | None:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"{kind} hold the card: {', '.join(names[:_MOST_NAMED])}{more}." if names else None


def outcome_of(status: int, output: str) -> Outcome:
    """Of `nvidia-smi --gpu-reset`."""
    if status == 0:
        return VERIFYING
    printed = " ".join(output.split())[:200].rstrip(".") or "it printed nothing"
    cause = _EXITS.get(status, printed)
    if status < 0:
        cause = f"signal {-status} ended it"
    elif "in use by" in output.lower():
        cause = "another process uses the card"
    result = ResetResult.UNSUPPORTED if status == 3 else ResetResult.FAILED
    return Outcome(result, f"nvidia-smi did not reset the card: {cause}.")


def not_mended(cause: str) -> Outcome:
    return Outcome(ResetResult.NOT_MENDED, f"The reset did not fix the card. {cause.rstrip('.')}.")


def answered(card: ReportedCard, resets: Resets, obstacle: Outcome | None) -> ReportedCard:
    """`obstacle` is why no reset can begin. One that has begun comes first."""
    attempt = resets.of(card)
    outcome = Outcome(attempt.result, attempt.message) if attempt else None
    if outcome is None or outcome.result not in (ResetResult.RUNNING, ResetResult.VERIFYING):
        outcome = obstacle or outcome
    if card.fault is None or outcome is None:
        return card
    fault = replace(
        card.fault,
        resets=resets.count(card),
        reset_result=outcome.result.value,
        reset_message=outcome.message,
    )
    return replace(card, fault=fault)


def wants_reboot(devices: Iterable[GPUDevice], boot_id: str) -> bool:
    repairs = filter(None, (device.status.repair for device in devices))
    return any(repair.asks_for_reboot and repair.reboot_from == boot_id for repair in repairs)
