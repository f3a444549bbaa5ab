"""What follows from a card's compute capability or PCI id. A card missing here is still a card."""

from msgspec.structs import replace

from gpu_control_plane.api.hardware import Hardware

# By the major version, or by the whole one where that differs. Every card computes in FP64 and
# FP32, if slowly; the rest are the formats that it accelerates. Support does not only grow.
_GENERATIONS: dict[str, tuple[str, str | None]] = {
    "3": ("Kepler", ""),
    "5": ("Maxwell", ""),
    "6": ("Pascal", "FP16"),
    "6.1": ("Pascal", "INT8"),
    "7": ("Volta", "FP16"),
    "7.5": ("Turing", "FP16 INT8 INT4"),
    "8": ("Ampere", "TF32 BF16 FP16 INT8 INT4"),
    "8.9": ("Ada", "TF32 BF16 FP16 FP8 INT8 INT4"),
    "9": ("Hopper", "TF32 BF16 FP16 FP8 INT8"),
    "10": ("Blackwell", "TF32 BF16 FP16 FP8 FP6 FP4 INT8"),
    "11": ("Blackwell", "TF32 BF16 FP16 FP8 FP6 FP4 INT8"),
    "12": ("Blackwell", "TF32 BF16 FP16 FP8 FP6 FP4 INT8"),
    "13": ("Rubin", None),
}

_PRODUCTS = {
    "1db1": "Tesla V100-SXM2-16GB",
    "1db4": "Tesla V100-PCIE-16GB",
    "1db5": "Tesla V100-SXM2-32GB",
    "1db6": "Tesla V100-PCIE-32GB",
    "1eb8": "Tesla T4",
    "20b0": "NVIDIA A100-SXM4-40GB",
    "20b2": "NVIDIA A100-SXM4-80GB",
    "20b5": "NVIDIA A100 80GB PCIe",
    "20b7": "NVIDIA A30",
    "20f1": "NVIDIA A100-PCIE-40GB",
    "2204": "NVIDIA GeForce RTX 3090",
    "2230": "NVIDIA RTX A6000",
    "2235": "NVIDIA A40",
    "2236": "NVIDIA A10",
    "2237": "NVIDIA A10G",
    "2321": "NVIDIA H100 NVL",
    "2330": "NVIDIA H100 80GB HBM3",
    "2331": "NVIDIA H100 PCIe",
    "2335": "NVIDIA H200",
    "233b": "NVIDIA H200 NVL",
    "2684": "NVIDIA GeForce RTX 4090",
    "26b5": "NVIDIA L40",
    "26b9": "NVIDIA L40S",
    "27b8": "NVIDIA L4",
    "2901": "NVIDIA B200",
    "2bb5": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
}


def described(measured: Hardware) -> Hardware:
    """Add what follows from the measured facts, and a name to show if no source gave one."""
    capability = measured.compute_capability or ""
    generation = _GENERATIONS.get(capability) or _GENERATIONS.get(capability.partition(".")[0])
    architecture, formats = generation or (None, None)
    return replace(
        measured,
        product=measured.product or _PRODUCTS.get(measured.pci.device or ""),
        architecture=architecture,
        precision=() if formats is None else ("FP64", "FP32", *formats.split()),
    )


def title(hardware: Hardware) -> str:
    """Enough to find the card in a machine."""
    model = hardware.pci.device and f"PCI device {hardware.pci.device}"
    parts = (described(hardware).product or model, hardware.pci.address, hardware.uuid)
    return ", ".join(filter(None, parts)) or "unknown model"
