"""Faults and holders, as the agent reports them. Its silence ends neither."""

from datetime import datetime

from msgspec.structs import replace

from gpu_control_plane.api.conditions import (
    CUDA_SYSTEM_NOT_READY,
    FABRIC_MANAGER_NOT_READY,
    NOT_SEEN_BY_DRIVER,
    PASSTHROUGH,
    DeviceCondition,
)
from gpu_control_plane.api.degraded import why_degraded
from gpu_control_plane.api.device import Fault, GPUDevice
from gpu_control_plane.api.remedies import remedy_for
from gpu_control_plane.api.report import Report, ReportedCard
from gpu_control_plane.inventory.draft import Draft, with_condition, with_status
from gpu_control_plane.inventory.shares import holders_with_shares
from gpu_control_plane.inventory.snapshot import REPORT_MISSING, Snapshot
from gpu_control_plane.inventory.steps.software import NO_FABRIC_MANAGER
from gpu_control_plane.kube.conditions import Cause, Verdict, find


def assess_health(draft: Draft) -> Draft:
    def step(device: GPUDevice) -> GPUDevice:
        report, card = draft.snapshot.report, draft.snapshot.reported(device.status.hardware)
        if report and card:
            fault = _dated(card.fault, device.status.fault, draft.now)
            # Kubelet still names a card that the driver has lost, by the UUID that we remember.
            known = card if card.hardware.uuid else replace(card, hardware=device.status.hardware)
            holders = holders_with_shares(known, report, draft.node, device.status.holders)
            device = with_status(device, fault=fault, holders=holders)
        if (fault := device.status.fault) and not fault.remedy:  # An older agent gives none.
            device = with_status(
                device, fault=replace(fault, remedy=remedy_for(fault.reason).value)
            )
        verdict = _healthy(device, card, draft.snapshot)
        device = with_condition(device, DeviceCondition.HEALTHY, verdict, draft.now)
        return _with_degraded(device, card, draft.now) if report and card else device

    return draft.with_devices(step)


def same_occurrence(one: Fault, other: Fault | None) -> bool:
    return other is not None and (one.id, one.reason) == (other.id, other.reason)


def _dated(fault: Fault | None, old: Fault | None, now: datetime) -> Fault | None:
    if fault is None:
        return None
    return replace(fault, since=(old.since if old and same_occurrence(fault, old) else None) or now)


def _with_degraded(device: GPUDevice, card: ReportedCard, now: datetime) -> GPUDevice:
    if card.degraded:
        verdict = Verdict("True", *why_degraded(card.degraded))
        return with_condition(device, DeviceCondition.DEGRADED, verdict, now)
    if find(conditions := device.status.conditions, DeviceCondition.DEGRADED) is None:
        return device
    others = tuple(c for c in conditions if c.type != DeviceCondition.DEGRADED)
    return with_status(device, conditions=others)


def _healthy(device: GPUDevice, card: ReportedCard | None, snapshot: Snapshot) -> Verdict:
    if fault := device.status.fault:
        remedy = f"Fix it, then reboot the node or run: gpuctl acknowledge {device.metadata.name}"
        return Verdict(
            "False", fault.reason, f"{fault.message.rstrip('.') or fault.reason}. {remedy}"
        )
    if card and snapshot.report:
        return judged_by_driver(card, snapshot.report)
    if not isinstance(snapshot.agent, Cause):
        return Verdict("Unknown", "NotIdentified", "See the node's InventoryComplete condition.")
    last = find(device.status.conditions, DeviceCondition.HEALTHY)
    if last and device.status.hardware.pci.address and snapshot.agent.reason == REPORT_MISSING:
        # Reports vanish all at once with NFD's CRD, and a running agent puts its own back. The
        # node's conditions tell of the gap; rewriting every device would add nothing.
        return Verdict(last.status, last.reason, last.message)
    return Verdict("Unknown", *snapshot.agent)


def judged_by_driver(card: ReportedCard, report: Report) -> Verdict:
    if card.hardware.is_passthrough:
        message = "The card is bound to vfio-pci, for a virtual machine. The host cannot check it."
        return Verdict("Unknown", PASSTHROUGH, message)
    if card.hardware.uuid is None:
        message = "NVIDIA's driver does not see the card. See the node's DriverMissing condition."
        return Verdict("Unknown", NOT_SEEN_BY_DRIVER, message)
    if report.cuda == CUDA_SYSTEM_NOT_READY:
        return Verdict("False", FABRIC_MANAGER_NOT_READY, NO_FABRIC_MANAGER)
    return Verdict("True", "NoFault", "The agent reports no fault.")
