"""The facts about one card. Each is measured or absent.

A field here is also a field of the CRDs and an attribute of the agent's report.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

import msgspec

from gpu_control_plane.api.attributes import NO_ATTRIBUTE, Attribute, Fields
from gpu_control_plane.kube.objects import Value, doc

NVIDIA = "10de"
CARD_CLASSES = ("0300", "0302")
# More than any machine holds, so that a wild count cannot flood the cluster with objects.
MAX_CARDS = 256
PCI_ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"

NO_ANSWER = ("ffff", "0000")
"""What a PCI function that does not answer reads as. No card has either as an id or a class."""

_ID = re.compile(r"(0x)?[0-9a-f]{4}", re.IGNORECASE)
_CLASS = re.compile(r"(0x)?[0-9a-f]{4}([0-9a-f]{2})?", re.IGNORECASE)
_MAJOR_MINOR = r"[1-9][0-9]?\.[0-9]{1,2}"
_CAPABILITY = Attribute(pattern=re.compile(_MAJOR_MINOR), expected="major.minor")

ComputeCapability = Annotated[
    str, msgspec.Meta(pattern=f"^{_MAJOR_MINOR}$", title='a compute capability, such as "8.0"')
]
MIGProfile = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^([0-9]+c\.)?[0-9]+g\.[0-9]+gb([-+][.a-z]+)?$",
        title="a MIG profile, such as 1g.10gb",
    ),
]


class PCI(Value):
    address: Annotated[str | None, doc("The address with its domain, as in sysfs.")] = None
    vendor: Annotated[str | None, doc("The vendor id: 10de.")] = None
    device: Annotated[str | None, doc("The device id, in four hexadecimal digits.")] = None
    class_: Annotated[str | None, doc("0300 (VGA) or 0302 (3D controller).")] = msgspec.field(
        default=None, name="class"
    )
    numa_node: Annotated[int | None, doc("The NUMA node that the card is attached to.")] = None
    driver: Annotated[
        str | None, doc("The bound kernel driver: nvidia, vfio-pci, ..."), Attribute("boundDriver")
    ] = None
    virtual_functions: Annotated[
        int | None, doc("The SR-IOV virtual functions that are enabled.")
    ] = None


class MIGInstance(Value):
    profile: Annotated[str, doc("The instance's profile, such as 1g.10gb.")]
    uuid: Annotated[str, doc("The instance's UUID.")]
    start: Annotated[int | None, doc("The first of its memory slices.")] = None


class MIG(Value):
    capable: Annotated[bool | None, doc("Whether the card can be partitioned."), NO_ATTRIBUTE] = (
        None
    )
    enabled: Annotated[bool | None, doc("Whether MIG mode is on."), NO_ATTRIBUTE] = None
    profiles_supported: Annotated[
        tuple[str, ...],
        doc("The profiles that the card supports. Without the agent, only those in use."),
        Attribute("migProfiles"),
    ] = ()
    instances: Annotated[
        tuple[MIGInstance, ...], doc("The instances that exist now."), NO_ATTRIBUTE
    ] = ()
    placements: Annotated[
        tuple[str, ...],
        doc("Each profile, and the memory slices where it can be, as start:size."),
        Attribute("migPlacements"),
    ] = ()


class Hardware(Value):
    uuid: Annotated[str | None, doc("The UUID that the driver gives the card.")] = None
    serial: Annotated[str | None, doc("The serial number of the board.")] = None
    product: Annotated[str | None, doc("The product name.")] = None
    architecture: Annotated[str | None, doc("The architecture, such as Hopper."), NO_ATTRIBUTE] = (
        None
    )
    memory_mib: Annotated[int | None, doc("The card's memory in MiB.")] = msgspec.field(
        default=None, name="memoryMiB"
    )
    compute_capability: Annotated[str | None, doc("The CUDA compute capability."), _CAPABILITY] = (
        None
    )
    precision: Annotated[
        tuple[str, ...], doc("The number formats that it computes in."), NO_ATTRIBUTE
    ] = ()
    pci: Annotated[PCI, doc("Where and what the card is on the PCI bus.")] = PCI()
    mig: Annotated[MIG, doc("Multi-Instance GPU support and use.")] = MIG()

    @property
    def is_passthrough(self) -> bool:
        """Grace's cards have a variant of that driver, nvgrace_gpu_vfio_pci."""
        return (self.pci.driver or "").endswith(("vfio-pci", "vfio_pci"))

    def identity(self) -> "Hardware":
        """The facts that say which card this is. A change to this list rewrites every device."""
        pci = self.pci
        return Hardware(
            uuid=self.uuid,
            pci=PCI(address=pci.address, vendor=pci.vendor, device=pci.device, class_=pci.class_),
        )

    def units(self, mig_profile: str | None) -> list[str]:
        """The UUIDs that a pool of this profile can offer. A card in MIG mode is never whole."""
        if self.mig.enabled:
            return [i.uuid for i in self.mig.instances if i.profile == mig_profile]
        return [self.uuid] if self.uuid and mig_profile is None else []


@lru_cache(maxsize=64)
def is_other_vendor(vendor: str) -> bool:
    """False for a text that is no id, or that of a function which does not answer."""
    return bool(_ID.fullmatch(vendor)) and vendor.lower()[-4:] not in (NVIDIA, *NO_ANSWER)


def card_ids(fields: Fields, *, required: bool = True) -> PCI | None:
    """The ids of a PCI function, if it is a card and not a bridge, a sound chip or a BMC.

    The agent lists only cards, so of its entries nothing but the vendor is required.
    """

    def id_of(key: str, pattern: re.Pattern[str], *, required: bool) -> str | None:
        value = fields.matching(key, pattern, "four hexadecimal digits", required=required)
        return value and value.lower().removeprefix("0x")[:4]

    vendor = id_of("vendor", _ID, required=True)
    if vendor not in (NVIDIA, *NO_ANSWER):
        return None
    class_ = id_of("class", _CLASS, required=required)
    # Among all of a machine's functions, the class may clear one whose vendor is unreadable.
    if class_ not in (*CARD_CLASSES, *NO_ANSWER, None) and (required or vendor == NVIDIA):
        return None
    ids = {"vendor": vendor, "class": class_, "device": id_of("device", _ID, required=required)}
    if silent := next((key for key, value in ids.items() if value in NO_ANSWER), None):
        fields.refuse(silent, "the id of a function that answers")
        return None
    return PCI(vendor=NVIDIA, device=ids["device"], class_=class_)


def sorted_instances(instances: Iterable[MIGInstance]) -> tuple[MIGInstance, ...]:
    return tuple(sorted(set(instances), key=lambda i: (i.profile, i.uuid, i.start or 0)))


def sorted_profiles(profiles: set[str]) -> tuple[str, ...]:
    return tuple(sorted(profiles, key=_by_size))


@lru_cache(maxsize=256)
def _by_size(profile: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall("[0-9]+", profile)], profile
