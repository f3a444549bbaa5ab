"""A card's facts as they stand in its device's metadata."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.hardware import PCI, Hardware
from gpu_control_plane.api.names import DEVICE_LABELS, IDENTITY_ANNOTATION, DeviceLabel
from gpu_control_plane.inventory.catalog import described
from gpu_control_plane.kube.names import label_value


def fact_labels(measured: Hardware) -> dict[str, str]:
    model = replace(measured, uuid=None, serial=None, pci=PCI(device=measured.pci.device))
    own = {DeviceLabel.UUID.value: label_value(measured.uuid)} if measured.uuid else {}
    return _model_labels(model) | own


@lru_cache(maxsize=256)
def _model_labels(measured: Hardware) -> dict[str, str]:
    capable = measured.mig.capable
    values = {
        DeviceLabel.PRODUCT: measured.product,
        DeviceLabel.PCI_DEVICE: measured.pci.device,
        DeviceLabel.ARCHITECTURE: described(measured).architecture,
        DeviceLabel.MEMORY_MIB: measured.memory_mib,
        DeviceLabel.COMPUTE_CAPABILITY: measured.compute_capability,
        DeviceLabel.MIG_CAPABLE: None if capable is None else str(capable).lower(),
    }
    return {key.value: label_value(str(value)) for key, value in values.items() if value}


def identity_annotation(measured: Hardware) -> str:
    """Creation drops the status, so who a device is must also stand in its metadata."""
    return msgspec.json.encode(measured.identity()).decode()


def annotated_identity(device: GPUDevice) -> Hardware | None:
    try:
        text = device.metadata.annotations.get(IDENTITY_ANNOTATION, "")
        return msgspec.json.decode(text, type=Hardware)
    except (msgspec.DecodeError, RecursionError):
        return None


def metadata_matches(device: GPUDevice, measured: Hardware) -> bool:
    """Whether the device's metadata is what we would write for these facts."""
    facts = DEVICE_LABELS - {DeviceLabel.NODE}
    labels = {key: value for key, value in device.metadata.labels.items() if key in facts}
    annotation = device.metadata.annotations.get(IDENTITY_ANNOTATION)
    return (labels, annotation) == (fact_labels(measured), identity_annotation(measured))
