"""Stands in for the agent's resets of a simulated card."""

import dataclasses
import uuid
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from gpu_control_plane.api.device import Fault, GPUDevice, Remedy, ResetResult, Step
from gpu_control_plane.api.names import SimulatedFault
from gpu_control_plane.sandbox.machines import Machine, SimulatedCard

MENDED_BY_RESET = "Xid119"
_REASONS = {SimulatedFault.RESETTABLE: MENDED_BY_RESET, SimulatedFault.UNMENDABLE: "Xid95"}


def new_fault(reason: str) -> Fault:
    fault_id = f"{reason}-{uuid.uuid4().hex[:8]}"
    return Fault(fault_id, reason, "A simulated fault", remedy=Remedy.RESET.value)


def injected(card: SimulatedCard, faults: Collection[str]) -> SimulatedCard:
    reasons = [reason for fault, reason in _REASONS.items() if fault in faults]
    return dataclasses.replace(card, repairable=new_fault(reasons[-1])) if reasons else card


def with_resets(machine: Machine, devices: Sequence[GPUDevice]) -> Machine:
    repairs = {r.fault_id: r for device in devices if (r := device.status.repair)}

    def after(fault: Fault | None) -> Fault | None:
        if not (fault and (repair := repairs.get(fault.id))):
            return fault
        if repair.step is Step.RESETTING and repair.attempts > fault.resets:
            return replace(fault, resets=fault.resets + 1, reset_result=ResetResult.VERIFYING.value)
        if repair.step is not Step.VERIFYING:
            return fault
        message = f"The reset did not fix the card. {fault.reason} came again."
        unmended = replace(fault, reset_result=ResetResult.NOT_MENDED.value, reset_message=message)
        return None if fault.reason == MENDED_BY_RESET else unmended

    cards = (dataclasses.replace(card, repairable=after(card.repairable)) for card in machine.cards)
    return dataclasses.replace(machine, cards=tuple(cards))
