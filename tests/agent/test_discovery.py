"""What the agent finds, on healthy nodes and broken ones."""

import json
import shutil
from dataclasses import replace

import msgspec
import pytest
from structlog.testing import capture_logs

from gpu_control_plane.agent.hardware.sysfs import ScanFailed, scan_bus
from gpu_control_plane.agent.host import Host
from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.hardware import MIG, PCI, Hardware, MIGInstance
from gpu_control_plane.api.node_state import Driver
from gpu_control_plane.api.report import encode_report
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.sandbox.machines import A100, RTX_4090, T4, machine
from tests.support.commands import error_of, gpuctl
from tests.support.node import LIBRARIES, NodeFiles, build_stub
from tests.support.world import with_card

HOST = machine("n", A100, T4, RTX_4090)
FIRST, SECOND, THIRD = (card.address for card in HOST.cards)
UUIDS = [card.uuid for card in HOST.cards]
PLACEMENTS = (
    "1g.10gb 0:1 1:1 2:1 3:1 4:1 5:1 6:1",
    "1g.10gb+me 0:1 1:1 2:1 3:1 4:1 5:1 6:1",
    "1g.20gb 0:2 2:2 4:2 6:2",
    "2g.20gb 0:2 2:2 4:2",
    "3g.40gb 0:4 4:4",
    "4g.40gb 0:4",
    "7g.80gb 0:8",
)


def uuids(report):
    return [card.hardware.uuid for card in report.cards]


def faults(report):
    return [card.fault and card.fault.reason for card in report.cards]


async def test_unlike_cards_each_get_their_own_facts(node, start):
    node.build(HOST).driver(FIRST, serial="1650")
    report = await (await start()).poll()
    assert (report.driver, report.toolkit, report.cuda) == ("ready",) * 3
    assert report.versions == Driver("580.95.05", "13.0")
    assert (uuids(report), faults(report)) == (UUIDS, [None] * 3)
    assert report.cards[0].hardware == Hardware(
        uuid=UUIDS[0],
        serial="1650",
        product="NVIDIA A100-SXM4-80GB",
        memory_mib=81920,
        compute_capability="8.0",
        pci=PCI(FIRST, "10de", "20b2", "0302", 0, "nvidia"),
        mig=MIG(True, False, A100.mig_profiles, placements=PLACEMENTS),
    )
    assert (report.cards[2].hardware.memory_mib, report.cards[2].hardware.mig) == (
        24564,
        MIG(False),
    )


def test_once_prints_a_report_that_inspect_reads_and_writes_nothing(node):
    node.build(with_card(HOST, 2, address="10001:00:00.0"))
    before = set(node.root.rglob("*"))
    output = gpuctl("agent", "--node=n", "--once", "--host-root", node.root).stdout
    items = json.loads(gpuctl("inspect", "-f", "-", "-o", "json", stdin=output).stdout)["items"]
    assert [item["status"]["hardware"]["uuid"] for item in items[1:]] == UUIDS
    assert items[3]["status"]["hardware"]["pci"]["address"] == "10001:00:00.0"
    assert set(node.root.rglob("*")) == before


def test_a_wrong_host_root_is_one_line(tmp_path):
    assert "check --host-root" in error_of("agent", "--node=n", "--once", "--host-root", tmp_path)


async def test_mig_instances_follow_the_card(node, start):
    node.build(HOST)
    agent = await start()
    await agent.poll()
    node.driver(FIRST, mig=1)
    node.driver(f"{FIRST}/0", uuid="MIG-a", size="1 1 9728", name=f"{A100.product} MIG 1g.10gb+me")
    node.driver(f"{FIRST}/3", uuid="MIG-b", size="3 1 40192")
    mig = (await agent.poll()).cards[0].hardware.mig
    assert mig.enabled
    assert mig.instances == (MIGInstance("1c.3g.40gb", "MIG-b"), MIGInstance("1g.10gb+me", "MIG-a"))

    node.driver(f"{FIRST}/3", size="error 4")
    assert (await agent.poll()).cards[0].hardware.mig == MIG(), "unknown, not emptied"


async def test_an_old_driver_is_joined_by_address_not_by_index(node, start, tmp_path):
    old = NodeFiles(node.root.parent, build_stub(tmp_path / "old.so", "-DOLD_DRIVER")).build(HOST)
    report = await (await start()).poll()
    assert (uuids(report), faults(report)) == (UUIDS, [None] * 3)
    assert (report.cards[0].hardware.mig, report.cuda) == (MIG(), "ready")

    old.driver(**{"index-1": "error 15"})
    assert faults(await (await start()).poll()) == [None, "Lost", None]


async def test_unified_memory_is_unknown_not_zero(node, start):
    node.build(HOST).driver(FIRST, memory=None)
    card = (await (await start()).poll()).cards[0]
    assert (card.hardware.uuid, card.hardware.memory_mib, card.fault) == (UUIDS[0], None, None)


async def test_a_driver_containers_libraries_are_found(node, start):
    node.build(replace(HOST, has_driver=False)).install_driver("run/nvidia/driver")
    assert uuids(await (await start()).poll()) == UUIDS


@pytest.mark.parametrize(
    ("init", "reason"),
    [("error 9", "DriverNotLoaded"), ("error 18", "VersionMismatch"), ("crash", "DriverCrashed")],
)
async def test_a_broken_driver_is_named_faults_no_card_and_turns_back(node, start, init, reason):
    node.build(HOST).driver(init=init)
    agent = await start(interval=0)
    for _ in range(2):
        report = await agent.poll()
        assert (report.driver, report.cuda) == (reason, None)
        assert (uuids(report), faults(report)) == ([None] * 3, [None] * 3)
    node.driver(init=None)
    assert uuids(await agent.poll()) == UUIDS


async def test_with_no_driver_the_bus_is_still_reported(node, start):
    node.build(replace(HOST, has_driver=False)).driver(init="error 9")
    agent = await start()
    report = await agent.poll()
    assert report.driver == "DriverNotLoaded"
    assert report.cards[1].hardware == Hardware(pci=PCI(SECOND, "10de", "1eb8", "0302", 0))

    node.install_driver()
    node.bind(FIRST, "nouveau")
    assert (await agent.poll()).driver == "NouveauLoaded"
    node.bind(FIRST, "nvidia")
    node.driver(init=None)
    assert (await agent.poll()).driver == "ready"


@pytest.mark.usefixtures("no_driver_of_our_own")
async def test_a_loaded_module_without_its_library(node, start):
    shutil.rmtree(node.build(HOST).root / LIBRARIES)
    assert (await (await start()).poll()).driver == "LibraryNotFound"


@pytest.mark.parametrize(
    ("answers", "uuid", "fault"),
    [
        ({"uuid": "error 15"}, None, "Lost"),
        ({"uuid": "hang"}, None, "Unresponsive"),
        ({"uuid": "crash"}, None, "Unresponsive"),
        ({"ecc": "hang"}, UUIDS[1], "Unresponsive"),
        ({"serial": "crash"}, UUIDS[1], None),
    ],
)
async def test_one_bad_card_costs_none_of_the_others(node, start, answers, uuid, fault):
    node.build(HOST).driver(SECOND, **answers)
    agent = await start(deadline=2)
    report = await agent.poll()
    assert (uuids(report), faults(report)) == ([UUIDS[0], uuid, UUIDS[2]], [None, fault, None])
    assert report.driver == "ready"
    assert report.cards[1].hardware.memory_mib == (uuid and 15360)

    [child] = node.processes_with_the_driver()
    assert await agent.poll() == report
    assert node.processes_with_the_driver() == [child], "the bad call is not made again at once"


async def test_a_driver_that_hangs_for_every_card_faults_none(node, start):
    node.build(machine("n", T4)).driver(FIRST, uuid="hang")
    report = await (await start(deadline=2)).poll()
    assert (report.driver, faults(report)) == ("DriverHung", [None])


@pytest.mark.parametrize(
    ("init", "reason"), [("error 18", "VersionMismatch"), (None, "DriverHung")]
)
async def test_a_driver_that_stalls_in_the_middle_of_a_look_faults_no_card(
    node, start, init, reason
):
    node.build(machine("n", T4, T4))
    agent = await start(deadline=2)
    await agent.poll()
    node.driver(init=init)
    node.driver(FIRST, ecc="hang")
    node.driver(SECOND, uuid="hang")
    report = await agent.poll()
    assert (report.driver, faults(report)) == (reason, [None, None])


@pytest.mark.parametrize(
    ("file", "lost"),
    [("numa_node", "numa_node"), ("device", "device"), ("class", "class_"), ("vendor", None)],
)
async def test_a_garbled_file_costs_that_one_fact_and_one_log_line(node, start, file, lost):
    node.build(HOST).write(f"sys/bus/pci/devices/{SECOND}/{file}", "\0junk")
    node.write("sys/bus/pci/devices/0000:00:00.0/vendor", "")
    agent = await start()
    with capture_logs() as logs:
        await agent.poll()
        report = await agent.poll()
    facts = {"device": "1eb8", "class_": "0302", "numa_node": 0} | ({lost: None} if lost else {})
    assert report.cards[1].hardware.pci == PCI(SECOND, "10de", driver="nvidia", **facts)
    assert uuids(report) == UUIDS
    assert len([line for line in logs if f"{SECOND}/{file}" in line["problem"]]) == 1


@pytest.mark.parametrize("digit", ["f", "0"])
async def test_a_card_that_does_not_answer_stays_in_a_valid_report(node, start, digit):
    node.build(HOST)
    agent = await start()
    await agent.poll()
    for file, digits in (("vendor", 4), ("device", 4), ("class", 6)):
        node.write(f"sys/bus/pci/devices/{SECOND}/{file}", f"0x{digit * digits}\n")
    (node.root / f"sys/bus/pci/devices/{SECOND}/driver").unlink()
    published = encode_report(await agent.poll(), "n", "namespace")
    feature = FEATURES.decode(msgspec.json.encode(published))
    assert feature.problem == ""
    assert feature.report.cards[1].hardware.pci == PCI(SECOND, "10de", numa_node=0)


async def test_an_empty_bus_is_a_failed_scan(node, start):
    (node.root / "sys/bus/pci/devices").mkdir(parents=True)
    with pytest.raises(ScanFailed):
        await (await start()).poll()


def test_a_bus_that_goes_during_the_scan_is_a_failed_scan(node):
    class Vanishing(Host):
        def read_bytes(self, *args):
            shutil.rmtree(node.root / "sys/bus/pci", ignore_errors=True)
            return super().read_bytes(*args)

    with pytest.raises(ScanFailed):
        scan_bus(Vanishing(node.build(HOST).root), known=())


async def test_holders_of_any_resource_and_id_scheme(node, start):
    node.build(HOST)
    node.allocations = [
        ("whole", "nvidia.com/gpu", UUIDS[0]),
        ("slice", "nvidia.com/gpu.shared", f"{UUIDS[1]}::0"),
        ("slice", "nvidia.com/gpu.shared", f"{UUIDS[1]}::1"),
        ("mig", "example.com/renamed", "MIG-a"),
        ("old-mig", "nvidia.com/mig-1g.5gb", f"MIG-{UUIDS[0]}/7/0"),
        ("index", "nvidia.com/gpu", "0"),
        ("gke", "nvidia.com/gpu", "nvidia1"),
        ("other", "example.com/nic", "0"),
    ]
    agent = await start()
    with node.kubelet():
        holders = (await agent.poll()).holders
    assert sorted((held.holder.pod, held.unit, held.slices) for held in holders) == [
        ("gke", UUIDS[1], 1),
        ("index", UUIDS[2], 1),
        ("mig", "MIG-a", 1),
        ("old-mig", UUIDS[0], 1),
        ("slice", UUIDS[1], 2),
        ("whole", UUIDS[0], 1),
    ]
    assert Holder("ml", "whole", "main", "nvidia.com/gpu") in [held.holder for held in holders]
    assert (await agent.poll()).holders == holders, "they stand while kubelet is down"


async def test_virtual_functions_belong_to_their_card_however_many_there_are(node, start):
    node.build(HOST)
    for number in range(300):
        address = f"0001:{number // 8:02x}:00.{number % 8}"
        node.function(address, "10de", "20b2", "0302", "nvidia")
        node.link(f"sys/bus/pci/devices/{address}/physfn", f"../{(FIRST, SECOND)[number % 2]}")
    report = await (await start()).poll()
    assert (uuids(report), faults(report)) == (UUIDS, [None] * 3)
    assert [card.hardware.pci.virtual_functions for card in report.cards] == [150, 150, None]


@pytest.mark.parametrize(
    ("class_", "was_seen", "fault"),
    [("0300", False, None), ("0300", True, "SkippedByDriver"), ("0302", False, "SkippedByDriver")],
)
async def test_only_a_display_card_that_was_never_used_may_be_unbound(
    node, start, class_, was_seen, fault
):
    node.build(HOST).function(THIRD, "10de", "2684", class_, "nvidia")
    agent = await start()
    if was_seen:
        await agent.poll()
    node.bind(THIRD, None)
    node.driver(THIRD, uuid=None)
    await agent.poll()
    assert faults(await agent.poll()) == [None, None, fault]
