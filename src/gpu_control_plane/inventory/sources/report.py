"""The agent's report: the only source that knows single cards.

A report removes the cards that it lacks, so any doubt about who is who voids all of it. Any
other bad value costs only that fact.
"""

import re
from collections import Counter
from collections.abc import Iterator

from gpu_control_plane.api.device import Fault, Holder
from gpu_control_plane.api.hardware import MIG, PCI, Hardware, MIGInstance, sorted_profiles
from gpu_control_plane.api.nfd import Attributes, Features, rows
from gpu_control_plane.api.node_state import Driver
from gpu_control_plane.inventory.sources.fields import MAX_CARDS, Fields
from gpu_control_plane.kube.objects import Value

READY = "ready"

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", re.IGNORECASE)
_UUID = re.compile(r"GPU-[-0-9A-Za-z]{0,58}[0-9A-Za-z]")
_REASON = re.compile(r"[A-Z][A-Za-z0-9]{0,127}")
_CHECK = re.compile(rf"{READY}|{_REASON.pattern}")
_CAPABILITY = re.compile(r"[1-9][0-9]?\.[0-9]{1,2}")
_MIG_MODE = re.compile(r"enabled|disabled|unsupported")
_ANYTHING = re.compile(r".+", re.DOTALL)


class Claim(Value, frozen=True, order=True):
    """How much of a card or an instance one container holds."""

    unit: str
    holder: Holder
    slices: int = 1

    @property
    def resource(self) -> str:
        return self.holder.resource


class ReportedOffer(Value, frozen=True):
    unit: str
    resource: str
    slices: int | None
    waiting: str | None


class ReportedCard(Value, frozen=True):
    hardware: Hardware
    fault: Fault | None = None
    claims: tuple[Claim, ...] = ()
    offers: tuple[ReportedOffer, ...] = ()

    @property
    def holders(self) -> tuple[Holder, ...]:
        return tuple(sorted({claim.holder for claim in self.claims}))


class Report(Value, frozen=True):
    boot_id: str
    versions: Driver
    # Each is READY, a reason, or None for a check that has no result.
    driver: str | None
    toolkit: str | None
    cuda: str | None
    cards: tuple[ReportedCard, ...]
    """In address order."""


def parse_report(features: Features, problems: list[str]) -> Report | None:
    fatal: list[str] = []
    attributes = features.attributes.gpu_node.elements if features.attributes.gpu_node else {}
    boot_id = Fields(attributes, "gpu.node.", fatal).matching(
        "bootID", _ANYTHING, "", required=True
    )
    identities = _identities(features, fatal)
    if fatal or not boot_id:
        problems += fatal
        return None

    instances = _mig_instances(features, problems)
    claims, offers = list(_claims(features, problems)), list(_offers(features, problems))
    cards = []
    for row, pci, uuid in identities:
        fields = Fields(row, f"gpu.device[{pci.address}].", problems)
        own = tuple(sorted(instances.get(uuid, ())))
        units = {uuid, *(instance.uuid for instance in own)}
        cards.append(
            ReportedCard(
                _hardware(fields, pci, uuid, own).sharing(),
                _fault(fields),
                tuple(claim for claim in claims if claim.unit in units),
                tuple(offer for offer in offers if offer.unit in units),
            )
        )

    node = Fields(attributes, "gpu.node.", problems)
    versions = Driver(node.text("driverVersion"), node.text("cudaVersion"))
    driver, toolkit, cuda = (_check(node, name) for name in ("driver", "toolkit", "cuda"))
    return Report(boot_id, versions, driver, toolkit, cuda, tuple(cards))


def _identities(features: Features, fatal: list[str]) -> list[tuple[Attributes, PCI, str | None]]:
    if features.instances.gpu_device is None:
        fatal.append("gpu.device is missing")
    found = []
    for index, row in enumerate(rows(features.instances.gpu_device)):
        fields = Fields(row, f"gpu.device[{index}].", fatal)
        if ids := fields.card(vouched=True):
            address = fields.matching("address", _ADDRESS, "a PCI address", required=True)
            pci = PCI(address and _as_in_sysfs(address), ids.vendor, ids.device, ids.class_)
            found.append((row, pci, fields.matching("uuid", _UUID, "a UUID such as GPU-5f0a...")))
    names = Counter(name for _, pci, uuid in found for name in (pci.address, uuid) if name)
    fatal += [f"gpu.device lists {name} twice" for name, times in names.items() if times > 1]
    if len(found) > MAX_CARDS:
        fatal.append(f"gpu.device lists more than {MAX_CARDS} cards")
    return sorted(found, key=lambda card: (len(card[1].address or ""), card[1].address or ""))


def _as_in_sysfs(address: str) -> str:
    """NVML pads the domain to eight digits and sysfs to four. Virtual machines use all of it."""
    domain, rest = address.lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def _hardware(
    fields: Fields, pci: PCI, uuid: str | None, instances: tuple[MIGInstance, ...]
) -> Hardware:
    mode = fields.matching("migMode", _MIG_MODE, "enabled, disabled or unsupported")
    profiles = {name.strip() for name in (fields.text("migProfiles") or "").split(",")} - {""}
    return Hardware(
        uuid=uuid,
        serial=fields.text("serial"),
        product=fields.text("product"),
        memory_mib=fields.number("memoryMiB") or None,
        compute_capability=fields.matching("computeCapability", _CAPABILITY, "major.minor"),
        pci=PCI(
            pci.address,
            pci.vendor,
            pci.device,
            pci.class_,
            numa_node=fields.number("numaNode"),
            driver=fields.text("boundDriver"),
        ),
        mig=MIG(
            capable=mode != "unsupported" if mode else None,
            enabled=mode == "enabled" if mode else None,
            profiles_supported=sorted_profiles(profiles),
            instances=instances,
        ),
    )


def _fault(fields: Fields) -> Fault | None:
    if not fields.text("fault"):
        return None
    # A fault that is spelt badly is still a fault.
    reason = fields.matching("fault", _REASON, "a CamelCase reason") or "Fault"
    return Fault(fields.text("faultID") or "", reason, fields.text("faultMessage") or "")


def _check(node: Fields, name: str) -> str | None:
    result = node.matching(name, _CHECK, f"{READY} or a CamelCase reason")
    return None if result == "Unknown" else result


def _required(fields: Fields, *keys: str) -> list[str] | None:
    values = [fields.matching(key, _ANYTHING, "", required=True) or "" for key in keys]
    return values if all(values) else None


def _mig_instances(features: Features, problems: list[str]) -> dict[str | None, set[MIGInstance]]:
    by_parent: dict[str | None, set[MIGInstance]] = {}
    for index, row in enumerate(rows(features.instances.gpu_mig)):
        fields = Fields(row, f"gpu.mig[{index}].", problems)
        if values := _required(fields, "parent", "profile", "uuid"):
            by_parent.setdefault(values[0], set()).add(MIGInstance(*values[1:]))
    return by_parent


def _claims(features: Features, problems: list[str]) -> Iterator[Claim]:
    for index, row in enumerate(rows(features.instances.gpu_holder)):
        fields = Fields(row, f"gpu.holder[{index}].", problems)
        if values := _required(fields, "uuid", "namespace", "pod"):
            unit, namespace, pod = values
            holder = Holder(
                namespace, pod, fields.text("container") or "", fields.text("resource") or ""
            )
            # A time slice is <uuid>::<n>.
            yield Claim(unit.partition("::")[0], holder, fields.number("slices") or 1)


def _offers(features: Features, problems: list[str]) -> Iterator[ReportedOffer]:
    for index, row in enumerate(rows(features.instances.gpu_offer)):
        fields = Fields(row, f"gpu.offer[{index}].", problems)
        if values := _required(fields, "uuid", "resource"):
            yield ReportedOffer(
                values[0], values[1], fields.number("slices"), fields.text("waiting")
            )
