"""A node under NVIDIA's DRA driver: its holders, its condition, and promise 7."""

import copy
import dataclasses

import msgspec
import pytest

from gpu_control_plane.agent.allocation.handover import Handover, next_handover
from gpu_control_plane.agent.allocation.offers import Offer
from gpu_control_plane.agent.kubelet.pod_resources import Allocation, PodResources
from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.names import DRA_LABEL
from gpu_control_plane.api.settings import Isolation
from gpu_control_plane.controllers.series import device_lines
from gpu_control_plane.diagnosis.holdings import cards_of, holdings
from gpu_control_plane.inventory.steps.dra import GRACE
from gpu_control_plane.inventory.uninstall import uninstalled
from gpu_control_plane.kube.objects import Object, ObjectMeta
from gpu_control_plane.pods.holders import can_hold
from gpu_control_plane.pods.requests import StoredPod
from gpu_control_plane.repair.notices import notices
from tests.support.admission import pod_with
from tests.support.dra import (
    LARGE,
    OURS,
    SMALL,
    allocated,
    claimant,
    dra_host,
    dra_world,
    renamed,
    slice_of,
)
from tests.support.pools import PoolWorld
from tests.support.world import World, daemon_set

HOST = dra_host()
WHOLE = slice_of(HOST)


def held(world):
    """By slot: the pods, with their shares."""
    holders = {slot: world.device(slot).status.holders for slot in world.slots}
    return {slot: {h.pod: h.share for h in own} for slot, own in holders.items() if own}


def edited(edit):
    entry = copy.deepcopy(WHOLE)
    for device in entry["spec"]["devices"]:
        edit(device["attributes"])
    return entry


def without_uuids(attributes):
    for name in ("uuid", "parentUUID"):
        attributes.pop(name, None)


def with_other_uuids(attributes):
    attributes |= {name: {"string": "GPU-other"} for name in ("uuid", "parentUUID")}


BAD_SLICES = {
    "no UUID": edited(without_uuids),
    "unknown UUID": edited(with_other_uuids),
    "incomplete": slice_of(HOST, pool={"name": "n", "generation": 9, "resourceSliceCount": 2}),
    "another driver": slice_of(HOST, driver="compute-domain.nvidia.com"),
    "another node": slice_of(HOST, nodeName="m", pool={"name": "m", "resourceSliceCount": 1}),
    "another node's pool": slice_of(HOST, pool={"name": "m", "resourceSliceCount": 1}),
    "another node in our pool": slice_of(HOST, nodeName="m"),
}


def test_a_claim_makes_its_pods_the_holders():
    world = dra_world(allocated("c", "gpu-1"))
    resource = f"deviceclass.resource.kubernetes.io/{OURS}"
    assert world.device(1).status.holders == (Holder("default", "p", "", resource, claim="c"),)
    assert [world.device(slot).status.state for slot in (0, 1)] == ["Discovered", "InUse"]
    assert (world.verdict("DRAReady"), world.dra) == (("True", "Published"), "true")
    world.claims = []
    assert held(world.settle()) == {}


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ([allocated("c", "gpu-0", "gpu-1")], {0: {"p": ""}, 1: {"p": ""}}),
        ([allocated("c", "gpu-0", pods="ab")], {0: {"a": "1/2", "b": "1/2"}}),
        (
            [allocated("c", "gpu-0"), allocated("d", "gpu-0", pods="q")],
            {0: {"p": "1/2", "q": "1/2"}},
        ),
        (
            [allocated("c", SMALL), allocated("d", LARGE, pods="ab")],
            {2: {"p": "1/7", "a": "3/14", "b": "3/14"}},
        ),
        ([allocated("c", "gpu-0", adminAccess=True)], {}),
        ([allocated("c", "gpu-0", driver="dra.net")], {}),
        ([allocated("c", "gpu-0", node="m")], {}),
        ([allocated("c", "gpu-0", pods="")], {}),
    ],
)
def test_who_holds_what(claims, expected):
    assert held(dra_world(*claims)) == expected


def test_the_beta_versions_keep_a_devices_facts_under_basic():
    world = dra_world(allocated("c", SMALL))
    before = world.devices
    devices = [{"name": d["name"], "basic": d} for d in WHOLE["spec"]["devices"]]
    fresh = World(HOST)
    fresh.slices, fresh.claims = [slice_of(HOST, devices=devices)], world.claims
    assert fresh.settle().devices == before


def test_a_card_that_is_passed_through_is_found_by_its_address():
    address = {"resource.kubernetes.io/pciBusID": {"string": HOST.cards[1].address}}
    facts = {"type": {"string": "vfio"}, "uuid": {"string": "made-up"}} | address
    world = dra_world(allocated("c", "gpu-vfio-0"))
    world.slices = [slice_of(HOST, devices=[{"name": "gpu-vfio-0", "attributes": facts}])]
    assert held(world.settle()) == {1: {"p": ""}}


def test_a_name_means_the_card_that_has_it_now():
    world = dra_world(allocated("c", "gpu-0"))
    world.slices.append(renamed(WHOLE, {"gpu-0": "gpu-1", "gpu-1": "gpu-0"}))
    assert held(world.settle()) == {1: {"p": ""}}


def test_a_name_that_passes_to_a_stranger_takes_no_holder_and_gives_none():
    world = dra_world(allocated("c", "gpu-0"))
    world.slices = [BAD_SLICES["unknown UUID"]]
    world.claims.append(allocated("d", "gpu-1", pods="q"))
    assert (held(world.settle()), world.verdict("DRAReady")[1]) == ({0: {"p": ""}}, "SlicesMissing")
    world.claims = []
    assert held(world.settle()) == {}


@pytest.mark.parametrize(("node", "expected"), [("n", {0: {"p": ""}}), ("m", {})])
def test_a_claim_counts_only_on_the_node_that_the_scheduler_gave_it(node, expected):
    entry = allocated("c", "gpu-0")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    entry["status"]["allocation"]["nodeSelector"] = {"nodeSelectorTerms": [term]}
    assert held(dra_world(entry)) == expected


def test_a_pod_that_is_given_a_card_that_left_the_bus_is_its_holder_and_is_told():
    world = dra_world(allocated("c", "gpu-0")).show(HOST.without(0)).settle()
    world.claims = [allocated("d", "gpu-0", pods="q")]
    [missing] = world.later(seconds=5).settle().state.status.missing_devices
    [notice] = notices((), [missing])
    later = Object(ObjectMeta("q", "default", creation_timestamp=world.now))
    assert (notice.pod, notice.is_for(later)) == ("q", True)
    [card] = cards_of(later, holdings((), world.state))
    assert card.health == "Missing"


@pytest.mark.parametrize(
    "slices", [[], *([entry] for why, entry in BAD_SLICES.items() if why != "unknown UUID")]
)
def test_missing_or_bad_slices_are_missing_data(slices):
    world = dra_world(allocated("c", "gpu-0"), allocated("d", SMALL))
    before = dict(world.devices)
    world.slices = slices
    assert world.settle().later(minutes=2).show(HOST).settle().devices == before
    assert (world.condition("DRAReady").status, world.dra) == ("Unknown", "true")

    # Claims go on telling, by the names that the cards last had.
    world.claims = [allocated("c", "gpu-0", pods="pq"), allocated("e", "gpu-1")]
    assert held(world.settle()) == {0: {"p": "1/2", "q": "1/2"}, 1: {"p": ""}}


@pytest.mark.parametrize("entry", BAD_SLICES.values(), ids=BAD_SLICES)
def test_a_bad_slice_leaves_a_node_as_it_was(entry):
    world = World(HOST).settle()
    world.slices = [entry]
    assert world.plan().writes == ()


def test_a_claim_for_a_card_of_an_unknown_uuid_is_not_ours():
    world = World(HOST).settle()
    world.slices, world.claims = [BAD_SLICES["unknown UUID"]], [allocated("c", "gpu-0")]
    assert world.plan().writes == ()


def test_a_claim_whose_card_was_never_seen_leaves_every_card_in_doubt():
    world = World(HOST)
    world.claims = [allocated("c", "gpu-0")]
    assert (world.settle().verdict("DRAReady"), world.dra) == (
        ("Unknown", "ClaimNotJoined"),
        "true",
    )
    assert "default/c" in world.condition("DRAReady").message


def test_a_card_that_the_driver_drops_keeps_its_holders():
    world = dra_world(allocated("c", "gpu-0"))
    world.slices = [slice_of(HOST, devices=WHOLE["spec"]["devices"][1:])]
    assert (held(world.settle()), world.verdict("DRAReady")[0]) == ({0: {"p": ""}}, "True")

    world.show(HOST.without(0)).settle()
    [missing] = world.state.status.missing_devices
    assert [holder.claim for holder in missing.holders] == ["c"]
    assert world.verdict("DRAReady") == ("True", "Published")


def test_holders_outlast_the_agents_silence_and_follow_the_claims_meanwhile():
    world = dra_world(allocated("c", "gpu-0"))
    world.claims.append(allocated("d", "gpu-1", pods="q"))
    assert held(world.show(HOST, ("nfd", "rule")).settle()) == {0: {"p": ""}, 1: {"q": ""}}


def test_two_instances_of_one_card_are_two_holdings_and_one_series():
    world = dra_world(allocated("c", SMALL), allocated("d", LARGE))
    cards = [h.card for h in holdings(world.devices.values(), world.state)]
    assert sorted(card.mig_profile for card in cards) == ["1g.10gb", "3g.40gb"]
    lines = device_lines(list(world.devices.values()))
    assert sum(line.startswith("gpu_device_holder{") for line in lines) == 1


@pytest.mark.parametrize(
    ("manifest", "status", "expected"),
    [
        (claimant("p", claim="c"), {}, True),
        (
            claimant("p", template="t"),
            {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}]},
            True,
        ),
        (
            pod_with("p", {"a.io/gpu": "1"}),
            {"extendedResourceClaimStatus": {"resourceClaimName": "c"}},
            True,
        ),
        (claimant("p", claim="network"), {}, False),
        (claimant("p", template="c"), {}, False),
        (claimant("q", claim="c"), {}, False),
    ],
)
def test_a_holder_is_checked_against_its_pods_claims(manifest, status, expected):
    metadata = manifest["metadata"] | {"namespace": "default"}
    spec = manifest["spec"] | {"nodeName": "n"}
    pod = msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, StoredPod)
    holders = [Holder("default", "p", claim="c"), Holder("default", "q")]
    assert can_hold(pod, "n", Isolation(), holders) == expected
    assert not can_hold(pod, "m", Isolation(), holders)


def test_no_report_can_name_a_claim():
    lie = Allocation(HOST.cards[0].uuid, Holder("default", "p", "main", "nvidia.com/gpu"))
    world = World(dataclasses.replace(HOST, allocations=(lie,)))
    instances = world.report["spec"]["features"]["instances"]
    instances["gpu.holder"]["elements"][0]["attributes"]["claim"] = "network"
    assert [holder.claim for holder in world.settle().device(0).status.holders] == [""]


def pools_of(world):
    return {pool.name for device in world.devices.values() for pool in device.status.pools}


def test_promise_7_pools_wait_for_the_driver_and_then_for_its_claims():
    world = dra_world(allocated("c", "gpu-0"), kind=PoolWorld).pool("a").settle()
    assert (pools_of(world), world.ready("a").reason) == (set(), "ServedByDRA")

    world.slices = []
    assert pools_of(world.settle().later(minutes=2).show(world.host).settle()) == set()
    assert "default/c" in world.condition("DRAReady").message
    world.claims = []
    assert pools_of(world.settle()) == {"a"}
    assert (world.dra, world.condition("DRAReady")) == (None, None)
    assert not any(device.status.dra_devices for device in world.devices.values())

    world.slices = [WHOLE]
    assert pools_of(world.settle()) == set()


def test_promise_7_a_restart_of_kubelet_hands_nothing_over():
    world = dra_world(kind=PoolWorld).pool("a")
    world.slices = []
    assert world.settle().plan().recheck_at == world.now + GRACE
    assert pools_of(world.later(seconds=GRACE.seconds - 1).settle()) == set()
    assert pools_of(world.later(seconds=1).settle()) == {"a"}


@pytest.mark.parametrize(
    ("container", "selector", "waits"),
    [("gpus", {}, True), ("compute-domains", {}, False), ("gpus", {"other": "node"}, False)],
)
def test_promise_7_a_driver_that_is_only_down_keeps_its_node(container, selector, waits):
    world = dra_world()
    containers = [{"name": container}]
    name = "nvidia-dra-driver-gpu-kubelet-plugin"
    world.daemon_sets = [daemon_set(name, containers=containers, nodeSelector=selector)]
    world.slices = []
    assert bool(world.settle().later(minutes=2).settle().dra) == waits


def test_promise_7_the_agent_withdraws_by_itself_when_the_driver_starts():
    offers = (Offer("GPU-1", "gpu.deckhouse.io/a"),)
    kubelet = PodResources(runs_dra_driver=True)
    handover = next_handover(Handover(offers), offers, kubelet, "n", "ns")
    [(_, why)] = handover.waiting
    assert (handover.served, "DRA driver" in why) == ((), True)


def test_a_device_plugin_beside_the_driver_is_a_problem_while_it_offers_or_has_pods():
    world = dra_world()
    assert world.show(dataclasses.replace(HOST, runs_nvidias_plugin=True)).settle().verdict(
        "DRAReady"
    ) == ("False", "TwoAllocators")
    old = Allocation(HOST.cards[0].uuid, Holder("ml", "old", "main", "nvidia.com/gpu"))
    world.claims = [allocated("c", "gpu-0")]
    world.show(dataclasses.replace(HOST, allocations=(old,))).settle()
    assert "ml/old" in world.condition("DRAReady").message
    assert held(world) == {0: {"old": "", "p": "0/1"}}
    assert world.show(HOST).settle().verdict("DRAReady") == ("True", "Published")


@pytest.mark.parametrize(
    ("toolkit", "expected"),
    [("RuntimeNotConfigured", ("False", "NotNeeded")), ("CDIDisabled", ("True", "CDIDisabled"))],
)
def test_claims_need_cdi_but_no_toolkit(toolkit, expected):
    world = dra_world()
    world.agent_checks["toolkit"] = toolkit
    assert world.settle().verdict("ToolkitMissing") == expected


def test_a_node_that_registers_again_is_not_taken_for_the_drivers():
    world = World(HOST).settle().decide(0, cordoned=True).settle()
    world.node_exists = False
    world.settle()
    world.node_exists, world.node_uid = True, "uid-2"
    assert (world.settle().dra, world.condition("DRAReady")) == (None, None)


def test_an_uninstall_and_an_unmanaged_node_have_no_label():
    world = dra_world(allocated("c", "gpu-0"))
    assert DRA_LABEL not in uninstalled(world.view().node).metadata.labels
    world.labels["gpu.deckhouse.io/enabled"] = "false"
    assert (world.settle().dra, held(world)) == (None, {0: {"p": ""}})


def test_the_simulated_slice_has_the_fields_that_nvidias_driver_publishes():
    """As GetDevice of kubernetes-sigs/dra-driver-nvidia-gpu gives them for the same hardware."""

    def kinds(device):
        return {name: next(iter(value)) for name, value in device["attributes"].items()}

    card, *_, instance = WHOLE["spec"]["devices"]
    common = {
        **dict.fromkeys(("type", "uuid", "productName", "brand", "architecture"), "string"),
        **dict.fromkeys(("cudaComputeCapability", "driverVersion", "cudaDriverVersion"), "version"),
        "resource.kubernetes.io/pciBusID": "string",
        "resource.kubernetes.io/pcieRoot": "string",
        "resource.kubernetes.io/numaNode": "int",
    }
    assert (card["name"], kinds(card)) == ("gpu-0", common)
    assert card["capacity"] == {"memory": {"value": "81559Mi"}}
    assert card["attributes"]["driverVersion"] == {"version": "580.95.5"}
    assert instance["name"] == "gpu-2-mig-3g40gb-9-4"
    assert kinds(instance) == common | {"parentUUID": "string", "profile": "string"}
    assert instance["capacity"].keys() == {
        *("memory", "multiprocessors", "copyEngines", "decoders", "encoders"),
        *("jpegEngines", "ofaEngines", *(f"memorySlice{n}" for n in range(4, 8))),
    }
