"""A NodeFeature, reduced on arrival from some 130 kB to what it says about cards."""

import zlib
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from gpu_control_plane.api.attributes import summary
from gpu_control_plane.api.hardware import PCI
from gpu_control_plane.api.names import REPORT_PREFIX
from gpu_control_plane.api.nfd import NODE_FEATURES, NODE_NAME_LABEL, NodeFeature
from gpu_control_plane.api.report import Report, decode_report
from gpu_control_plane.inventory.sources import gfd
from gpu_control_plane.inventory.sources.pci import parse_pci
from gpu_control_plane.kube.objects import Object, ObjectMeta, bare, decoder
from gpu_control_plane.kube.sharing import shared

_decode_whole = decoder(NodeFeature)
_decode_metadata = decoder(Object)


class Feature(Object):
    node: str = ""
    pci: tuple[PCI, ...] | None = None
    packed_report: bytes = b""
    """Only a plan reads it, and as objects it would take five times the memory."""
    has_fault: bool = False
    gfd_labels: dict[str, str] | None = None
    problem: str = ""

    @property
    def is_report(self) -> bool:
        # NFD's worker names its object after the node, whatever that name starts with.
        return self.metadata.name.startswith(REPORT_PREFIX) and self.metadata.name != self.node

    @property
    def report(self) -> Report | None:
        return _unpack(self.packed_report) if self.packed_report else None

    @property
    def title(self) -> str:
        return f"NodeFeature {self.metadata.namespace}/{self.metadata.name}".replace(" /", " ")


@lru_cache(maxsize=32)
def _unpack(packed: bytes) -> Report:
    return msgspec.msgpack.decode(zlib.decompress(packed), type=Report)


def _reduce(data: bytes) -> Feature:
    try:
        whole = _decode_whole(data)
    except msgspec.ValidationError as error:
        return _bare(_decode_metadata(data).metadata, problem=str(error))

    problems: list[str] = []
    named, features = _bare(whole.metadata), whole.spec.features
    if named.is_report:
        if report := decode_report(features, problems):
            packed = zlib.compress(msgspec.msgpack.encode(report), level=1)
            has_fault = any(card.fault for card in report.cards)
            named = replace(named, packed_report=packed, has_fault=has_fault)
        return replace(named, problem=summary(problems))
    devices = features.instances.pci_device
    pci = parse_pci(devices, problems) if devices else None
    labels = {k: v for k, v in (whole.spec.labels or {}).items() if k.startswith(gfd.PREFIX)}
    gfd_labels = labels if gfd.describes_cards(labels) else None
    return replace(named, pci=pci, gfd_labels=gfd_labels, problem=summary(problems))


def _bare(metadata: ObjectMeta, problem: str = "") -> Feature:
    name, namespace = shared(metadata.name), shared(metadata.namespace)
    kept = replace(bare(metadata), name=name, namespace=namespace, uid=metadata.uid)
    return Feature(kept, shared(metadata.labels.get(NODE_NAME_LABEL, "")), problem=problem)


FEATURES = NODE_FEATURES.read_as(_reduce)
