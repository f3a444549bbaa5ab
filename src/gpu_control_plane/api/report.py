"""The agent's report, and its form as a NodeFeature. It is the only source that knows single cards.

A report removes the cards that it lacks, so any doubt about who is who voids all of it. Any
other bad value costs only that fact.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from gpu_control_plane.api.attributes import NO_ATTRIBUTE, Attribute, Fields, to_attributes
from gpu_control_plane.api.device import Fault, Holder
from gpu_control_plane.api.hardware import (
    MAX_CARDS,
    MIG,
    PCI,
    PCI_ADDRESS,
    Hardware,
    MIGInstance,
    card_ids,
    sorted_instances,
    sorted_profiles,
)
from gpu_control_plane.api.names import report_name
from gpu_control_plane.api.nfd import (
    NODE_FEATURES,
    NODE_NAME_LABEL,
    Attributes,
    Features,
    InstanceSet,
    instance_set,
    rows,
)
from gpu_control_plane.api.node_state import Driver
from gpu_control_plane.kube.conditions import REASON
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.objects import JSON, Value

READY = "ready"

_V = TypeVar("_V", bound=Value)

_ADDRESS = re.compile(PCI_ADDRESS, re.IGNORECASE)
_UUID = re.compile(r"GPU-[-0-9A-Za-z]{0,58}[0-9A-Za-z]")
_MIG_MODE = re.compile(r"enabled|disabled|unsupported")
_REASON = re.compile(REASON)
_MOST_DEGRADED = 8
_CHECKS = ("driver", "toolkit", "cuda")

_Check = Annotated[
    str | None, Attribute("", re.compile(f"{READY}|{REASON}"), f"{READY} or a CamelCase reason")
]
"""READY, a reason, or None for a check that has no result."""
_Unit = Annotated[str, Attribute("uuid")]
"""The UUID of a card or a MIG instance."""


class LayoutAnswer(Value):
    """How the card stands with the layout that it was last given."""

    layout: Annotated[str, Attribute("migLayout")] = ""
    reason: Annotated[str, Attribute("migReason", _REASON, "a CamelCase reason")] = ""
    message: Annotated[str, Attribute("migMessage")] = ""


class ReportedCard(Value):
    hardware: Hardware
    fault: Fault | None = None
    degraded: tuple[str, ...] = ()
    """Why it works worse than it should, as CamelCase reasons."""
    layout: LayoutAnswer = LayoutAnswer()
    links: tuple[str, ...] = ()
    """How it is connected to each card of the report, in their order."""


class ReportedHolder(Value, order=True):
    unit: _Unit
    holder: Holder
    slices: int = 1


class ReportedOffer(Value, order=True):
    unit: _Unit
    resource: str
    slices: int | None = None
    waiting: str = ""


class Report(Value):
    """Nothing here moves by itself, so an idle node's report never changes."""

    boot_id: str = msgspec.field(name="bootID")
    cards: Annotated[tuple[ReportedCard, ...], NO_ATTRIBUTE] = ()
    """In address order."""
    driver: _Check = None
    toolkit: _Check = None
    cuda: _Check = None
    versions: Driver = Driver()
    holders: Annotated[tuple[ReportedHolder, ...] | None, NO_ATTRIBUTE] = ()
    """None while kubelet has not told the agent. That is published as no holders."""
    paused: bool = False
    offers: Annotated[tuple[ReportedOffer, ...], NO_ATTRIBUTE] = ()
    route: str = ""
    """The device list strategy that `toolkit` judges."""
    toolkit_message: str = ""
    toolkit_command: str = ""
    """What mends it, to be run on the node."""
    holders_are_stale: bool = False
    """Kubelet does not answer, so `holders` are those that it last named, if any."""

    def holders_of(self, card: ReportedCard) -> list[ReportedHolder]:
        """Those of its MIG instances too."""
        units = {card.hardware.uuid, *(i.uuid for i in card.hardware.mig.instances)}
        return [held for held in self.holders or () if held.unit in units]


class _Instance(Value):
    parent: str
    instance: MIGInstance


def encode_report(report: Report, node: str, namespace: str) -> JSON:
    instances = (
        _Instance(card.hardware.uuid or "", instance)
        for card in report.cards
        for instance in card.hardware.mig.instances
    )
    features = {
        "attributes": {"gpu.node": {"elements": to_attributes(report)}},
        "instances": {
            "gpu.device": instance_set(map(_encode_card, report.cards)),
            "gpu.mig": instance_set(map(to_attributes, instances)),
            "gpu.holder": instance_set(map(to_attributes, report.holders or ())),
            "gpu.offer": instance_set(map(to_attributes, report.offers)),
        },
    }
    labels = {NODE_NAME_LABEL: label_value(node)}
    metadata = {"name": report_name(node), "namespace": namespace, "labels": labels}
    return NODE_FEATURES.manifest({"metadata": metadata, "spec": {"features": features}})


def decode_node(features: Features, problems: list[str]) -> Report | None:
    """Only what the report says of the node as a whole."""
    node = features.attributes.gpu_node
    return Fields(node.elements if node else {}, "gpu.node.", problems).read(Report)


def decode_report(features: Features, problems: list[str]) -> Report | None:
    minor: list[str] = []
    report, sets = decode_node(features, minor), features.instances
    fatal = [] if report else ["gpu.node.bootID is missing"]
    identities = _identities(sets.gpu_device, fatal)
    if fatal or report is None:
        problems += fatal
        return None

    problems += minor
    instances = _read_rows(_Instance, rows(sets.gpu_mig, "gpu.mig", problems))
    holders = _read_rows(ReportedHolder, rows(sets.gpu_holder, "gpu.holder", problems))
    return replace(
        report,
        cards=tuple(_decode_card(row, known, instances, problems) for known, row in identities),
        # A time slice is <uuid>::<n>.
        holders=tuple(
            replace(held, unit=held.unit.partition("::")[0], slices=held.slices or 1)
            for held in holders
        ),
        offers=_read_rows(ReportedOffer, rows(sets.gpu_offer, "gpu.offer", problems)),
        **{check: None for check in _CHECKS if getattr(report, check) == "Unknown"},
    )


def _encode_card(card: ReportedCard) -> Attributes:
    mig = card.hardware.mig
    mode = "enabled" if mig.enabled else "disabled" if mig.capable else "unsupported"
    return to_attributes(card) | ({} if mig.capable is None else {"migMode": mode})


def _decode_card(
    row: Attributes, identity: Hardware, instances: Iterable[_Instance], problems: list[str]
) -> ReportedCard:
    fields = Fields(row | to_attributes(identity), f"gpu.device[{identity.pci.address}].", problems)
    card = fields.read(ReportedCard) or ReportedCard(identity)
    mode = fields.matching("migMode", _MIG_MODE, "enabled, disabled or unsupported")
    mig = MIG(
        capable=mode != "unsupported" if mode else None,
        enabled=mode == "enabled" if mode else None,
        profiles_supported=sorted_profiles(set(card.hardware.mig.profiles_supported)),
        instances=sorted_instances(i.instance for i in instances if i.parent == identity.uuid),
        placements=card.hardware.mig.placements,
    )
    hardware = replace(card.hardware, memory_mib=card.hardware.memory_mib or None, mig=mig)
    # A fault that is spelt badly is still a fault.
    fault = card.fault and replace(card.fault, reason=card.fault.reason or "Fault")
    degraded = tuple(dict.fromkeys(filter(_REASON.fullmatch, card.degraded)))[:_MOST_DEGRADED]
    if not all(map(_REASON.fullmatch, card.degraded)):
        fields.refuse("degraded", "CamelCase reasons with commas between them")
    fault = fault if fields.text("fault") else None
    return ReportedCard(hardware, fault, degraded, card.layout, card.links)


def _identities(devices: InstanceSet | None, fatal: list[str]) -> list[tuple[Hardware, Attributes]]:
    if devices is None:
        fatal.append("gpu.device is missing")
    found = []
    for fields in rows(devices, "gpu.device", fatal):
        if ids := card_ids(fields, required=False):
            address = fields.matching("address", _ADDRESS, "a PCI address", required=True)
            uuid = fields.matching("uuid", _UUID, "a UUID such as GPU-5f0a...")
            pci = replace(ids, address=address and _as_in_sysfs(address))
            found.append((Hardware(uuid=uuid, pci=pci), dict(fields.values)))
    names = Counter(name for card, _ in found for name in (card.pci.address, card.uuid) if name)
    fatal += [f"gpu.device lists {name} twice" for name, times in names.items() if times > 1]
    if len(found) > MAX_CARDS:
        fatal.append(f"gpu.device lists more than {MAX_CARDS} cards")
    return sorted(found, key=lambda card: address_order(card[0].pci))


def address_order(card: PCI) -> str:
    """A domain can have more than four digits."""
    return (card.address or "").zfill(16)


def _as_in_sysfs(address: str) -> str:
    """NVML pads the domain to eight digits and sysfs to four. Virtual machines use all of it."""
    domain, rest = address.lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def _read_rows(shape: type[_V], entries: Iterable[Fields]) -> tuple[_V, ...]:
    return tuple(value for entry in entries if (value := entry.read(shape)))
