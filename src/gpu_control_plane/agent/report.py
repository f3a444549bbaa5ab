"""The report, as a NodeFeature. `inventory/sources/report.py` reads it."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gpu_control_plane.api.device import Fault, Holder
from gpu_control_plane.api.hardware import Hardware
from gpu_control_plane.api.names import report_name
from gpu_control_plane.api.nfd import NODE_FEATURES, NODE_NAME_LABEL, Attributes
from gpu_control_plane.api.node_state import Driver
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.objects import JSON, Value


class CardReport(Value, frozen=True):
    hardware: Hardware
    fault: Fault | None = None


class OfferReport(Value, frozen=True, order=True):
    unit: str
    resource: str
    slices: int
    waiting: str = ""


class NodeReport(Value, frozen=True):
    """Nothing here moves by itself, so an idle node's report never changes."""

    boot_id: str
    cards: tuple[CardReport, ...]
    driver: str | None = None
    toolkit: str | None = None
    cuda: str | None = None
    versions: Driver = Driver()
    holders: tuple[tuple[str, Holder], ...] | None = ()
    """Each with the UUID of what it holds. None while kubelet has not said."""
    paused: bool = False
    offers: tuple[OfferReport, ...] = ()


def manifest(report: NodeReport, node: str, namespace: str) -> JSON:
    attributes = {
        "bootID": report.boot_id,
        "driver": report.driver,
        "toolkit": report.toolkit,
        "cuda": report.cuda,
        "driverVersion": report.versions.version,
        "cudaVersion": report.versions.cuda_version,
        "paused": "true" if report.paused else None,
    }
    instances = (
        {"parent": card.hardware.uuid, "uuid": instance.uuid, "profile": instance.profile}
        for card in report.cards
        for instance in card.hardware.mig.instances
    )
    holders = (
        {
            "uuid": uuid,
            "namespace": holder.namespace,
            "pod": holder.pod,
            "container": holder.container,
            "resource": holder.resource,
            "slices": slices if slices > 1 else None,
        }
        for (uuid, holder), slices in Counter(report.holders).items()
    )
    offers = (
        {"uuid": o.unit, "resource": o.resource, "slices": o.slices, "waiting": o.waiting}
        for o in report.offers
    )
    features = {
        "attributes": {"gpu.node": {"elements": _strings(attributes)}},
        "instances": {
            "gpu.device": instance_set(map(_device, report.cards)),
            "gpu.mig": instance_set(instances),
            "gpu.holder": instance_set(holders),
            "gpu.offer": instance_set(offers),
        },
    }
    labels = {NODE_NAME_LABEL: label_value(node)}
    metadata = {"name": report_name(node), "namespace": namespace, "labels": labels}
    return NODE_FEATURES.manifest({"metadata": metadata, "spec": {"features": features}})


def instance_set(rows: Iterable[Mapping[str, object]]) -> JSON:
    return {"elements": [{"attributes": _strings(row)} for row in rows]}


def _device(card: CardReport) -> dict[str, object]:
    hardware, pci, mig = card.hardware, card.hardware.pci, card.hardware.mig
    fault = card.fault or Fault()
    mode = "enabled" if mig.enabled else "disabled" if mig.capable else "unsupported"
    return {
        "address": pci.address,
        "vendor": pci.vendor,
        "device": pci.device,
        "class": pci.class_,
        "numaNode": pci.numa_node,
        "boundDriver": pci.driver,
        "uuid": hardware.uuid,
        "serial": hardware.serial,
        "product": hardware.product,
        "memoryMiB": hardware.memory_mib,
        "computeCapability": hardware.compute_capability,
        "migMode": None if mig.capable is None else mode,
        "migProfiles": ",".join(mig.profiles_supported),
        "fault": fault.reason,
        "faultID": fault.id,
        "faultMessage": fault.message,
    }


def _strings(values: Mapping[str, object]) -> Attributes:
    return {key: str(value) for key, value in values.items() if value not in (None, "")}
