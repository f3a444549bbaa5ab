"""GPUNodeState: one node's summary, and the record that outlives its GPUDevices."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import msgspec
from msgspec.structs import replace

from gpu_control_plane.api.attributes import Attribute
from gpu_control_plane.api.conditions import NodeCondition
from gpu_control_plane.api.device import DeviceSpec, DeviceState, Holder
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.names import API_VERSION
from gpu_control_plane.kube.appliers import Applier
from gpu_control_plane.kube.conditions import Conditions, find
from gpu_control_plane.kube.objects import Object, Resource, Time, Value, doc, reducer
from gpu_control_plane.kube.sharing import shared_conditions, shared_fields


class Source(StrEnum):
    """Who can say which cards a node has, best first."""

    AGENT = "Agent"
    NFD = "NFD"
    RULE_LABELS = "RuleLabels"
    GFD = "GFD"

    def outranks(self, other: "Source") -> bool:
        return list(Source).index(self) < list(Source).index(other)


class Driver(Value):
    version: Annotated[
        str | None, doc("The NVIDIA driver's version."), Attribute("driverVersion")
    ] = None
    cuda_version: Annotated[str | None, doc("The newest CUDA version that it supports.")] = None


class DeviceCounts(Value, omit_defaults=False):
    total: Annotated[int, doc("All GPUDevices of the node. Missing cards do not count.")] = 0
    discovered: Annotated[int, doc("Cards in the state Discovered.")] = 0
    ready: Annotated[int, doc("Cards in the state Ready.")] = 0
    assigned: Annotated[int, doc("Cards in the state Assigned.")] = 0
    in_use: Annotated[int, doc("Cards in the state InUse.")] = 0
    cordoned: Annotated[int, doc("Cards in the state Cordoned.")] = 0
    faulted: Annotated[int, doc("Cards in the state Faulted.")] = 0

    def by_state(self) -> dict[DeviceState, int]:
        return {state: getattr(self, state.name.lower()) for state in DeviceState}


class KnownDevice(Value):
    name: Annotated[str, doc("The name of the card's GPUDevice.")]
    hardware: Annotated[Hardware, doc("What was last measured.")] = Hardware()


class MissingDevice(KnownDevice):
    since: Annotated[Time | None, doc("When the card was found to be gone.")] = None
    holders: Annotated[tuple[Holder, ...], doc("The containers that held it then.")] = ()
    node_replaced_at: Annotated[
        Time | None, doc("When its Node registered again; inventory.retention starts here.")
    ] = None

    def held_before(self, holder: Holder) -> datetime | None:
        """A pod of that name that was created later is another one. A claim's is always current."""
        return None if holder.claim else self.since


class ReservedName(Value):
    name: Annotated[str, doc("The name of a GPUDevice that a manifest applies to.")]
    uuid: Annotated[str | None, doc("The card that had it. Unset: one with no UUID.")] = None
    unused_since: Annotated[
        Time | None, doc("Since when no GPUDevice has the name; inventory.retention starts here.")
    ] = None


class Decision(Value):
    uuid: Annotated[str | None, doc("The card that the decisions are about.")] = None
    name: Annotated[
        str | None, doc("For a card with no UUID, its entry in knownDevices or missingDevices.")
    ] = None
    spec: Annotated[DeviceSpec, doc("The spec of the card's GPUDevice.")] = msgspec.field(
        default_factory=DeviceSpec
    )
    labels: Annotated[dict[str, str], doc("The labels that others gave it.")] = msgspec.field(
        default_factory=dict
    )
    replaced_at: Annotated[
        Time | None, doc("When another card took its place; inventory.retention starts here.")
    ] = None
    unseen_since: Annotated[
        Time | None, doc("Since when a new Node lacks the card; inventory.retention starts here.")
    ] = None
    appliers: Annotated[
        tuple[Applier, ...], doc("Who applies these decisions from a manifest.")
    ] = ()


_NAMES_ITS_CARD = {
    "x-kubernetes-validations": [
        {"rule": "has(self.uuid) || has(self.name)", "message": "needs a uuid or a name"}
    ]
}


class NodeStateStatus(Value):
    driver: Annotated[Driver, doc("The driver, as last reported.")] = Driver()
    devices: Annotated[DeviceCounts | None, doc("How many cards are in each state.")] = None
    source: Annotated[Source | None, doc("The best source that has listed the cards.")] = None
    known_devices: Annotated[
        tuple[KnownDevice, ...],
        doc("The cards that are present. A deleted or edited GPUDevice is restored from here."),
    ] = ()
    missing_devices: Annotated[
        tuple[MissingDevice, ...],
        doc("Cards that are gone, until they return, are replaced or are forgotten."),
    ] = ()
    decisions: Annotated[
        tuple[Annotated[Decision, msgspec.Meta(extra_json_schema=_NAMES_ITS_CARD)], ...],
        doc("A copy of the decisions about cards, for those that have any.", maxItems=4096),
    ] = ()
    reserved_names: Annotated[
        tuple[ReservedName, ...],
        doc("Names that pass to no other card, because a manifest has decisions for them."),
    ] = ()
    node_uid: Annotated[str, doc("The Node object that knownDevices belongs to.")] = msgspec.field(
        default="", name="nodeUID"
    )
    node_gone_since: Annotated[
        Time | None, doc("When the Node was found deleted; inventory.retention starts here.")
    ] = None
    conditions: Conditions = ()

    @property
    def is_under_dra(self) -> bool:
        return find(self.conditions, NodeCondition.DRA_READY) is not None


class GPUNodeState(Object):
    """The GPU inventory of the Node of the same name. The controller writes all of it."""

    status: Annotated[NodeStateStatus, doc("What the controller found.")] = NodeStateStatus()


def _reduce(state: GPUNodeState) -> GPUNodeState:
    status = state.status
    known = tuple(
        KnownDevice(entry.name, shared_fields(entry.hardware)) for entry in status.known_devices
    )
    conditions = shared_conditions(status.conditions)
    return GPUNodeState(state.metadata, replace(status, known_devices=known, conditions=conditions))


NODE_STATES = Resource(API_VERSION, "GPUNodeState", "gpunodestates", reducer(GPUNodeState, _reduce))
