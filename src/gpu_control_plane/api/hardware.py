"""The facts about one card. Each is measured or absent."""

import re
from typing import Annotated

import msgspec
from msgspec.structs import astuple

from gpu_control_plane.kube.objects import Value, doc
from gpu_control_plane.kube.sharing import shared

NVIDIA = "10de"
CARD_CLASSES = ("0300", "0302")

MIGProfile = Annotated[
    str,
    msgspec.Meta(
        pattern=r"^([0-9]+c\.)?[0-9]+g\.[0-9]+gb([-+][.a-z]+)?$",
        title="a MIG profile, such as 1g.10gb",
    ),
]


class PCI(Value, frozen=True):
    address: Annotated[str | None, doc("The address with its domain, as in sysfs.")] = None
    vendor: Annotated[str | None, doc("The vendor id: 10de.")] = None
    device: Annotated[str | None, doc("The device id, in four hexadecimal digits.")] = None
    class_: Annotated[str | None, doc("0300 (VGA) or 0302 (3D controller).")] = msgspec.field(
        default=None, name="class"
    )
    numa_node: Annotated[int | None, doc("The NUMA node that the card is attached to.")] = None
    driver: Annotated[str | None, doc("The bound kernel driver: nvidia, vfio-pci, ...")] = None


class MIGInstance(Value, frozen=True, order=True):
    profile: Annotated[str, doc("The instance's profile, such as 1g.10gb.")]
    uuid: Annotated[str, doc("The instance's UUID.")]


class MIG(Value, frozen=True):
    capable: Annotated[bool | None, doc("Whether the card can be partitioned.")] = None
    enabled: Annotated[bool | None, doc("Whether MIG mode is on.")] = None
    profiles_supported: Annotated[
        tuple[str, ...],
        doc("The profiles that the card supports. Without the agent, only those in use."),
    ] = ()
    instances: Annotated[tuple[MIGInstance, ...], doc("The instances that exist now.")] = ()


class Hardware(Value, frozen=True):
    uuid: Annotated[str | None, doc("The UUID that the driver gives the card.")] = None
    serial: Annotated[str | None, doc("The serial number of the board.")] = None
    product: Annotated[str | None, doc("The product name.")] = None
    architecture: Annotated[str | None, doc("The architecture, such as Hopper.")] = None
    memory_mib: Annotated[int | None, doc("The card's memory in MiB.")] = msgspec.field(
        default=None, name="memoryMiB"
    )
    compute_capability: Annotated[str | None, doc("The CUDA compute capability.")] = None
    precision: Annotated[tuple[str, ...], doc("The number formats that it computes in.")] = ()
    pci: Annotated[PCI, doc("Where and what the card is on the PCI bus.")] = PCI()
    mig: Annotated[MIG, doc("Multi-Instance GPU support and use.")] = MIG()

    def sharing(self) -> "Hardware":
        """The same, in the memory of the fleet's other cards wherever they are alike."""
        return Hardware(*map(shared, astuple(self)))

    def units(self, mig_profile: str | None) -> list[str]:
        """The UUIDs that a pool of this profile can offer. A card in MIG mode is never whole."""
        if self.mig.enabled:
            return [i.uuid for i in self.mig.instances if i.profile == mig_profile]
        return [self.uuid] if self.uuid and mig_profile is None else []


def sorted_profiles(profiles: set[str]) -> tuple[str, ...]:
    return tuple(sorted(profiles, key=lambda p: ([int(n) for n in re.findall("[0-9]+", p)], p)))
