"""The cards on the PCI bus. This needs no driver."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from gpu_control_plane.agent.hardware.readings import PCIeLink
from gpu_control_plane.agent.host import Host, Unreadable
from gpu_control_plane.api.hardware import CARD_CLASSES, NO_ANSWER, NVIDIA, PCI, PCI_ADDRESS
from gpu_control_plane.errors import Error

_DEVICES = "/sys/bus/pci/devices"
_ADDRESS = re.compile(PCI_ADDRESS)
_GPU_DRIVERS = ("nvidia", "nouveau")
_NVSWITCH_CLASS = "0680"
# A link that is down or gone has 0, 63 or 255 lanes, and the speed "Unknown".
_LINK_FIGURE = re.compile(rb"(1|2|4|8|12|16|32)\s*$|([0-9]{1,3}(?:\.[0-9])?) GT/s")
_FORMATS = {
    "vendor": re.compile(r"0x([0-9a-f]{4})"),
    "device": re.compile(r"0x([0-9a-f]{4})"),
    "class": re.compile(r"0x([0-9a-f]{4})[0-9a-f]{2}"),
    "numa_node": re.compile(r"(-1|[0-9]{1,4})"),
}


class ScanFailed(Error):
    """A report removes the cards that it lacks, so none may be made from such a scan."""


def scan_bus(host: Host, known: Collection[str]) -> list[PCI]:
    """`known` are the addresses that held cards before."""
    functions = filter(None, (_function(host, a, a in known) for a in _addresses(host)))
    parents = {function: _link(host, function.address, "physfn") for function in functions}
    _addresses(host)  # If the whole bus has gone meanwhile, its cards only seemed unplugged.
    # A virtual function is a part of its card. In a virtual machine it has no parent, and is one.
    virtual = Counter(parents.values())
    return [
        replace(card, virtual_functions=virtual.get(card.address))
        for card, parent in parents.items()
        if parent is None
    ]


def _addresses(host: Host) -> list[str]:
    where = f"{str(host.root).rstrip('/')}{_DEVICES}"
    try:
        names = host.listdir(_DEVICES)
    except Unreadable as error:
        raise ScanFailed(f"cannot list {error}; check --host-root") from error
    if names is None:
        raise ScanFailed(f"cannot list {where}: No such file or directory; check --host-root")
    if not (addresses := list(filter(_ADDRESS.fullmatch, names))):
        raise ScanFailed(f"{where} lists no PCI device at all; check --host-root")
    return addresses


def has_nvswitch(host: Host) -> bool:
    with contextlib.suppress(Unreadable):
        return any(
            _read(host, address, "vendor") == NVIDIA
            and _read(host, address, "class") == _NVSWITCH_CLASS
            for address in host.listdir(_DEVICES) or ()
        )
    return False


def pcie_link(host: Host, address: str) -> PCIeLink:
    def figure(name: str) -> float:
        with contextlib.suppress(Unreadable):
            if match := _LINK_FIGURE.match(
                host.read_bytes(f"{_DEVICES}/{address}/{name}", 64) or b""
            ):
                return float(match[1] or match[2])
        return 0

    def link() -> PCIeLink:
        # The folder above a card's is that of the port which it is plugged into.
        prefixes = ("current", "max", "../max")
        return PCIeLink(*(figure(f"{p}_link_{of}") for p in prefixes for of in ("width", "speed")))

    return host.ask(f"PCIe link of {address}", PCIeLink, link) or PCIeLink()


def _function(host: Host, address: str, known: bool) -> PCI | None:
    vendor = _read(host, address, "vendor")
    if vendor not in (NVIDIA, None):
        return None
    class_, driver = _read(host, address, "class"), _link(host, address, "driver")
    if class_ not in (*CARD_CLASSES, None) or not host.exists(f"{_DEVICES}/{address}"):
        return None
    # With an id unreadable, something else must show that this is a card.
    if not (vendor and class_) and not known and driver not in _GPU_DRIVERS:
        return None
    numa = _read(host, address, "numa_node")  # A kernel without NUMA has no such file.
    numa_node = None if numa in (None, "-1") else int(numa or 0)
    return PCI(address, NVIDIA, _read(host, address, "device"), class_, numa_node, driver)


def _read(host: Host, address: str, name: str) -> str | None:
    file = f"{_DEVICES}/{address}/{name}"

    def value() -> str | None:
        if (data := host.read_bytes(file, 64)) is None:
            return None
        text = data.decode(errors="replace").strip().lower()
        # A card that has fallen off the bus is still a card, but such an id would void the report.
        if (match := _FORMATS[name].fullmatch(text)) and match[1] not in NO_ANSWER:
            return match[1]
        raise Unreadable(f"{file}: garbled, as {text!r}")

    with contextlib.suppress(Unreadable):
        return host.ask(f"read {file}", str, value)
    return None


def _link(host: Host, address: str | None, name: str) -> str | None:
    with contextlib.suppress(Unreadable):
        return host.link(f"{_DEVICES}/{address}/{name}")
    return None
