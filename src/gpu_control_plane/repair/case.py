"""All that the repair of one card depends on, and where that repair leads."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from gpu_control_plane.api.conditions import CLAIM_NOT_JOINED, NODE_REBOOT_REQUIRED
from gpu_control_plane.api.device import (
    MAX_RESETS,
    Fault,
    GPUDevice,
    Remedy,
    Repair,
    ResetResult,
    Step,
)
from gpu_control_plane.api.durations import parse_duration
from gpu_control_plane.api.history import Entry, Happening
from gpu_control_plane.api.names import has_paused_label, serves_pools
from gpu_control_plane.api.node_state import NodeStateStatus
from gpu_control_plane.api.report import READY, Report
from gpu_control_plane.api.settings import RepairSettings
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.names import counted, some
from gpu_control_plane.kube.objects import Value, key_of
from gpu_control_plane.pods.requests import StoredPod

SETTINGS_FALL_SHORT = (
    "With these settings the chart does not grant what a reset needs. Set repair.onRequest to "
    "true, or repair.mode to Reset."
)
# A report may name a pod that has gone, and whose successor has the same name and another card.
REPORT_LAG = timedelta(seconds=30)


class Goal(NamedTuple):
    """What follows once no pod holds the card."""

    step: Step
    message: str
    hands_over: bool = False

    @property
    def disrupts(self) -> bool:
        return self.step is Step.RESETTING or self.hands_over


class Case(Value):
    device: GPUDevice
    fault: Fault
    node: Node
    report: Report | None
    """The agent's, if it is current."""
    pods: tuple[StoredPod, ...]
    """The holders that have been checked."""
    history: tuple[Entry, ...]
    settings: RepairSettings
    now: datetime
    neighbours_are_held: bool = False
    """Pods still hold another faulted card of the node, so a reboot would end them."""
    has_unjoined_claims: bool = False

    def on(self, node: NodeStateStatus) -> "Case":
        unjoined = any(condition.reason == CLAIM_NOT_JOINED for condition in node.conditions)
        return replace(self, has_unjoined_claims=unjoined)

    @property
    def is_outdated(self) -> bool:
        """The report has news of the fault that the device does not show yet."""
        cards = self.report.cards if self.report else ()
        address = self.device.status.hardware.pci.address
        here = (card for card in cards if card.hardware.pci.address == address)
        return any((card.fault and card.fault.id) != self.fault.id for card in here)

    @property
    def knows_the_holders(self) -> bool:
        is_stale = self.report is None or self.report.holders_are_stale
        return not (is_stale or self.has_unjoined_claims)

    @property
    def has_booted(self) -> bool:
        """Since a reboot was found necessary."""
        before = self.repair.reboot_from if self.repair else ""
        return before not in ("", self.node.status.node_info.boot_id)

    @property
    def repair(self) -> Repair | None:
        """That of this very fault."""
        repair = self.device.status.repair
        return repair if repair and repair.fault_id == self.fault.id else None

    @property
    def is_requested(self) -> bool:
        return is_requested(self.device)

    @property
    def may_act(self) -> bool:
        return may_act(self.device, self.settings)

    @property
    def can_withhold_the_card(self) -> bool:
        return serves_pools(self.node.metadata.labels) or self.device.status.blocks_claims

    def obstacle(self) -> str | None:
        """What keeps us from acting on this node at all."""
        is_evicting = self.pods and self.settings.may_evict
        if self.is_requested and not (self.settings.may_reset or is_evicting):
            return SETTINGS_FALL_SHORT
        if not self.device.status.managed:
            return "The node is not managed."
        if has_paused_label(self.node.metadata.labels):
            return "The node is paused. `gpuctl resume` ends that."
        if self.report is None:
            return "The agent does not report, so the card's holders are not known."
        if self.report.holders_are_stale:
            return "Kubelet does not answer the agent, so the card's holders are not known."
        if self.has_unjoined_claims:
            return "A claim holds a card that is not known. See the node's DRAReady condition."
        if kept := [f"{key_of(pod)} ({why})" for pod in self.pods if (why := why_kept(pod))]:
            return f"These pods are not evicted, so end them yourself: {some(kept)}."
        return None

    def to_evict(self) -> list[StoredPod]:
        surely_before = max(self.fault.since or self.now, self.now - REPORT_LAG)
        return [
            pod
            for pod in self.pods
            if not pod.metadata.deletion_timestamp
            and (pod.metadata.creation_timestamp or self.now) < surely_before
        ]

    def goal(self) -> Goal:
        fault, mode = self.fault, self.settings.mode
        if self.has_booted and not self._has_outlasted_a_reboot():
            return Goal(Step.BLOCKED, "The node has rebooted, but its driver or agent is not back.")
        if hopeless := self._hopeless():
            if fault.reason == NODE_REBOOT_REQUIRED:  # No card is to blame.
                return Goal(Step.DRAINED, f"{hopeless} A person must look at the node.")
            advice = "Replace the card; `gpuctl support-bundle` helps with an RMA."
            return Goal(Step.REPLACEMENT_REQUIRED, f"{hopeless} {advice}")
        if fault.remedy == Remedy.INSPECT:
            return Goal(Step.DRAINED, "A person must look at it. Then run `gpuctl acknowledge`.")
        may_reset = self.is_requested or mode in ("Reset", "Reboot")
        if fault.remedy != Remedy.REBOOT and not may_reset:
            return Goal(Step.DRAINED, "No pod holds it. `gpuctl repair` resets it.")
        if why := self._why_no_reset():
            return self._reboot(f"{why} The node needs a reboot.")
        message = "NVIDIA's components leave the node, and the agent resets the card."
        return Goal(Step.RESETTING, message)

    def _reboot(self, why: str) -> Goal:
        if self.settings.mode != "Reboot":
            return Goal(Step.REBOOT_REQUIRED, f"{why} Drain and reboot it.")
        if self.neighbours_are_held:
            return Goal(Step.REBOOT_REQUIRED, f"{why} That waits for another faulted card's pods.")
        message = f"{why} That is handed to kured or its like."
        return Goal(Step.REBOOT_REQUIRED, message, hands_over=True)

    def _hopeless(self) -> str | None:
        fault, settings = self.fault, self.settings
        if fault.remedy == Remedy.REPLACE:
            return "Nothing fixes this fault."
        if self.has_booted:
            return "The fault has outlasted a reboot; try a power cycle first."
        # The node's faults and the card's own are counted apart.
        since, is_nodes = fault.since or self.now, fault.reason == NODE_REBOOT_REQUIRED
        faults = 1 + sum(
            entry.event is Happening.FAULTED
            and (entry.reason == NODE_REBOOT_REQUIRED) == is_nodes
            and timedelta(0) < since - entry.time <= parse_duration(settings.window)
            for entry in self.history
        )
        # Whoever asks for this repair knows better.
        if faults >= settings.max_faults and not self.is_requested:
            return f"It has had {counted(faults, 'fault')} within {settings.window}."
        return None

    def _has_outlasted_a_reboot(self) -> bool:
        """Until the driver is back, the agent cannot see that the fault has ended."""
        ends = (Step.REPLACEMENT_REQUIRED, Step.DRAINED)
        is_settled = self.repair is not None and self.repair.step in ends
        return is_settled or (self.report is not None and self.report.driver == READY)

    def _why_no_reset(self) -> str | None:
        fault = self.fault
        said = fault.reset_message.rstrip(".")
        if fault.remedy == Remedy.REBOOT:
            return "A reset does not fix this fault."
        if fault.reset_result == ResetResult.UNSUPPORTED:
            return f"The card cannot be reset: {said}."
        if fault.reset_result == ResetResult.NOT_MENDED:
            return f"{said or 'The reset did not fix the card'}."
        if fault.resets >= MAX_RESETS:
            return f"{fault.resets} resets have failed: {said or 'the agent gave no answer'}."
        return None


def is_requested(device: GPUDevice) -> bool:
    fault, asked = device.status.fault, device.spec.repair_fault
    return bool(fault and asked and asked == fault.id and not device.means_another_card)


def may_act(device: GPUDevice, settings: RepairSettings) -> bool:
    return bool(device.status.fault) and (settings.mode != "Report" or is_requested(device))


def why_kept(pod: StoredPod) -> str | None:
    """The Eviction API protects no kind of pod. `kubectl drain` protects these."""
    if pod.metadata.deletion_timestamp:
        return None
    owner = next((ref.kind for ref in pod.metadata.owner_references if ref.controller), None)
    kept = {
        None: "no controller would recreate it",
        "DaemonSet": "a DaemonSet's",
        "Node": "a static pod",
    }
    return kept.get(owner)
