"""GPUDevice: one physical card."""

import re
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec.structs import astuple, replace

from gpu_control_plane.api.attributes import NO_ATTRIBUTE, Attribute
from gpu_control_plane.api.conditions import FABRIC_MANAGER_NOT_READY, DeviceCondition
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.layout import Layout
from gpu_control_plane.api.names import API_VERSION, split_device_name
from gpu_control_plane.kube.appliers import Applier, ManagedMeta
from gpu_control_plane.kube.conditions import REASON, Conditions, is_true
from gpu_control_plane.kube.objects import Object, ObjectMeta, Resource, Time, Value, doc, reducer
from gpu_control_plane.kube.sharing import shared, shared_conditions, shared_fields, shared_map

_REASON = Attribute("fault", re.compile(REASON), "a CamelCase reason")


class DeviceState(StrEnum):
    FAULTED = "Faulted"
    CORDONED = "Cordoned"
    IN_USE = "InUse"
    ASSIGNED = "Assigned"
    READY = "Ready"
    DISCOVERED = "Discovered"


class DeviceSpec(Value):
    approved: Annotated[
        bool | None, doc("Whether pools may use the card. Unset: the approval policy decides.")
    ] = None
    cordoned: Annotated[bool, doc("Marks the card as out of service.")] = False
    acknowledged_fault: Annotated[
        str, doc("The status.fault.id of one fault that has been dealt with.", maxLength=253)
    ] = ""
    cordon_reason: Annotated[str, doc("Why the card is cordoned.", maxLength=253)] = ""
    repair_fault: Annotated[
        str, doc("The status.fault.id of one fault to repair, in any mode.", maxLength=253)
    ] = ""
    uuid: Annotated[
        str | None,
        doc(
            "For a manifest: the decisions apply only to this card.",
            pattern="^GPU-[-0-9A-Za-z]{1,59}$",
        ),
    ] = None
    mig_layout: Annotated[
        Layout | None,
        doc("The MIG instances that the card is to have. []: MIG off. Unset: a pool decides."),
    ] = None


WITHHELD = "The pool's namespaceSelector is not in force. See its condition AccessEnforced."


class PoolMembership(Value):
    name: Annotated[str, doc("The pool.")]
    resource_name: Annotated[str, doc("The resource that pods request.")]
    slices_per_unit: Annotated[int, doc("How many pods may share a unit.")]
    phase: Annotated[Literal["Offered", "Waiting"], doc("Whether pods can get the card yet.")]
    message: Annotated[str, doc("What the card waits for.")] = ""
    mig_profile: Annotated[str | None, doc("The instances that it takes. Unset: the card.")] = None
    offered: Annotated[int, doc("How many units of the resource the agent offers here.")] = 0
    used: Annotated[int, doc("How many of those pods hold.")] = 0
    withheld: Annotated[
        bool, doc("The pool's namespaceSelector is not in force, so the agent may not offer it.")
    ] = False

    def terms(self) -> tuple[object, ...]:
        return self.name, self.resource_name, self.slices_per_unit, self.mig_profile, self.withheld


class Holder(Value, order=True):
    namespace: Annotated[str, doc("The pod's namespace.")]
    pod: Annotated[str, doc("The pod's name.")]
    container: Annotated[str, doc("The container that was given the card.")] = ""
    resource: Annotated[str, doc("The resource that it asked for.")] = ""
    share: Annotated[
        str, doc("Its part of the card, such as 1/4. Unset: the whole card."), NO_ATTRIBUTE
    ] = ""
    claim: Annotated[
        str, doc("Under DRA, the ResourceClaim that it holds the card through."), NO_ATTRIBUTE
    ] = ""
    mig_profile: Annotated[
        str, doc("Under DRA, the profile of the MIG instance that it holds."), NO_ATTRIBUTE
    ] = ""


class DRADevice(Value, order=True):
    name: Annotated[str, doc("Its name in the node's ResourceSlices.")]
    mig_profile: Annotated[str, doc("The profile of a MIG instance. Unset: the whole card.")] = ""


class Remedy(StrEnum):
    """The mildest first."""

    RESET = "Reset"
    REBOOT = "Reboot"
    INSPECT = "Inspect"
    REPLACE = "Replace"


class ResetResult(StrEnum):
    UNSUPPORTED = "Unsupported"
    """This card may not be reset, or the agent has no way to. It is known before any attempt."""
    BUSY = "Busy"
    """A process holds the card. No attempt has begun for that."""
    RUNNING = "Running"
    VERIFYING = "Verifying"
    FAILED = "Failed"
    """The reset failed, hung or was interrupted. Another may succeed."""
    NOT_MENDED = "NotMended"
    """The reset worked, and the card is still broken."""


class Step(StrEnum):
    WAITING = "Waiting"
    DRAINING = "Draining"
    DRAINED = "Drained"
    RESETTING = "Resetting"
    VERIFYING = "Verifying"
    REBOOT_REQUIRED = "RebootRequired"
    REPLACEMENT_REQUIRED = "ReplacementRequired"
    BLOCKED = "Blocked"


MAX_RESETS = 3
"""For one fault."""


def _one_of(key: str, values: type[StrEnum]) -> Attribute:
    return Attribute(key, re.compile("|".join(values)), f"one of {', '.join(values)}")


class Fault(Value):
    id: Annotated[str, doc("Names this one occurrence."), Attribute("faultID")] = ""
    reason: Annotated[str, doc("The kind of fault, in CamelCase."), _REASON] = ""
    message: Annotated[str, doc("What the agent saw."), Attribute("faultMessage")] = ""
    since: Annotated[Time | None, doc("When the controller first saw it."), NO_ATTRIBUTE] = None
    remedy: Annotated[
        str, doc("What fixes it: Reset, Reboot, Inspect or Replace."), _one_of("remedy", Remedy)
    ] = ""
    resets: Annotated[int, doc("How many resets the agent has begun for this fault.")] = 0
    reset_result: Annotated[
        str, doc("How the last reset stands, or why none can begin."), _one_of("", ResetResult)
    ] = ""
    reset_message: Annotated[str, doc("What the agent says of that.")] = ""


class Repair(Value):
    step: Annotated[Step, doc("How far the repair has come.")]
    fault_id: Annotated[str, doc("The fault that is being repaired.")] = msgspec.field(
        name="faultID"
    )
    since: Annotated[Time, doc("When this step began.")]
    message: Annotated[str, doc("What the step does, or what it waits for.")] = ""
    attempts: Annotated[int, doc("How many resets have been asked for.")] = 0
    started: Annotated[bool, doc("Whether the budget has admitted it.")] = False
    retry_at: Annotated[
        Time | None, doc("When a step that missed its deadline is tried again.")
    ] = None
    reboot_from: Annotated[str, doc("The Node's boot id when a reboot was found necessary.")] = ""
    handed_over: Annotated[bool, doc("Whether that reboot is handed to kured or its like.")] = False

    @property
    def asks_for_reboot(self) -> bool:
        return self.step is Step.REBOOT_REQUIRED and self.handed_over


class DeviceStatus(Value):
    node_name: Annotated[str, doc("The node that holds the card.")] = ""
    managed: Annotated[bool | None, doc("Whether the node is managed.")] = None
    approved: Annotated[bool | None, doc("spec.approved, or else the policy's answer.")] = None
    state: Annotated[
        DeviceState | None,
        doc("The first that applies of Faulted, Cordoned, InUse, Assigned, Ready, Discovered."),
    ] = None
    pools: Annotated[tuple[PoolMembership, ...], doc("The pools that the card is in.")] = ()
    holders: Annotated[tuple[Holder, ...], doc("The containers that hold the card.")] = ()
    dra_devices: Annotated[
        tuple[DRADevice, ...], doc("What NVIDIA's DRA driver last published of the card.")
    ] = ()
    fault: Annotated[Fault | None, doc("Why the card is Faulted.")] = None
    repair: Annotated[Repair | None, doc("The repair of that fault.")] = None
    mig_layout: Annotated[
        Layout | None, doc("The layout that the agent is to keep: the spec's, or a pool's.")
    ] = None
    hardware: Annotated[Hardware, doc("What is known of the card.")] = Hardware()
    conditions: Conditions = ()

    @property
    def plugin_holders(self) -> tuple[Holder, ...]:
        """Those that a device plugin gave the card to."""
        return tuple(holder for holder in self.holders if not holder.claim)

    @property
    def blocks_claims(self) -> bool:
        return is_true(self.conditions, DeviceCondition.CLAIMS_BLOCKED)

    @property
    def lacks_fabric_manager(self) -> bool:
        """That is no fault of the card's: it ends by itself once the service runs."""
        return any(c.reason == FABRIC_MANAGER_NOT_READY for c in self.conditions)


_NO_STATUS = DeviceStatus()


class GPUDevice(Object):
    """One physical NVIDIA card. The controller creates it; its spec is the administrator's."""

    spec: Annotated[
        DeviceSpec,
        doc("The administrator's decisions. The controller only restores them.", default={}),
    ] = msgspec.field(default_factory=DeviceSpec)
    status: Annotated[DeviceStatus, doc("What the controller found.")] = DeviceStatus()
    appliers: tuple[Applier, ...] = msgspec.field(default=(), name="_appliers")

    @property
    def has_card(self) -> bool:
        """If not, someone has applied or restored it, and no card has adopted it yet."""
        return self.status != _NO_STATUS

    @property
    def node_name(self) -> str:
        return self.status.node_name or split_device_name(self.metadata.name)[0]

    @property
    def means_another_card(self) -> bool:
        return self.spec.uuid not in (None, self.status.hardware.uuid)

    @property
    def is_cordoned(self) -> bool:
        return self.spec.cordoned and not self.means_another_card

    @property
    def is_out_of_service(self) -> bool:
        return bool(self.status.fault or self.is_cordoned)


class _Whole(GPUDevice):
    metadata: ManagedMeta


def _reduce(device: _Whole) -> GPUDevice:
    metadata, status = ObjectMeta(*astuple(device.metadata)[:-1]), device.status
    metadata = replace(
        metadata,
        creation_timestamp=shared(metadata.creation_timestamp),
        labels=shared_map(metadata.labels),
        owner_references=shared(metadata.owner_references),
    )
    status = replace(
        status,
        node_name=shared(status.node_name),
        pools=shared(status.pools),
        mig_layout=shared(status.mig_layout),
        dra_devices=shared(status.dra_devices),
        holders=tuple(map(shared_fields, status.holders)),
        hardware=shared_fields(status.hardware),
        conditions=shared_conditions(status.conditions),
    )
    return GPUDevice(metadata, shared(device.spec), status, shared(device.metadata.appliers()))


DEVICES = Resource(API_VERSION, "GPUDevice", "gpudevices", reducer(_Whole, _reduce))
