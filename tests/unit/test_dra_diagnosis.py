"""`explain` under NVIDIA's DRA driver: the link `slice`, and a pod whose claim waits."""

import copy

import msgspec
import pytest

from gpu_control_plane.diagnosis.chain import explain_node
from gpu_control_plane.diagnosis.claims import PodClaims
from gpu_control_plane.diagnosis.findings import failed
from gpu_control_plane.diagnosis.offers import unoffered
from gpu_control_plane.diagnosis.owner import OwnersView, explain_own_pod
from gpu_control_plane.diagnosis.pod_chain import explain_pod
from gpu_control_plane.diagnosis.pods import ExplainedPod
from gpu_control_plane.dra.blocked import blocked_cards
from gpu_control_plane.dra.classes import plan_classes
from gpu_control_plane.dra.rules import plan_rules
from gpu_control_plane.kube.dra import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
    TAINT_RULES,
)
from gpu_control_plane.kube.quotas import QUOTAS
from tests.support.admission import BOTH, pod_with
from tests.support.dra import (
    LARGE,
    NVIDIAS,
    OUR_MIG,
    OURS,
    SMALL,
    allocated,
    claim,
    claimant,
    dra_host,
    dra_world,
    nvidias_class,
    request,
    slice_of,
    template,
)
from tests.support.pools import PoolWorld
from tests.support.world import World, decoded, with_card

HOST = dra_host()
DEVICES = slice_of(HOST)["spec"]["devices"]
FACTS, SIZES = "device.attributes['gpu.nvidia.com']", "device.capacity['gpu.nvidia.com']"
XID = {"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}


def links(world, only="", rules=()):
    view = world.settle().view()
    found, _ = explain_node(
        view, view.cluster.pools, world.settings, world.now, only, taint_rules=rules
    )
    return {link.check: link for link in found}


def test_the_slice_takes_the_place_of_the_plugin():
    found = links(dra_world())
    assert (failed(found.values()), "plugin" in found) == ([], False)
    assert f"n-gpu-1 as gpu-1; n-gpu-2 as {SMALL}, {LARGE}." in found["slice"].message
    assert links(dra_world(), "n-gpu-1")["slice"].message.endswith("publishes n-gpu-1 as gpu-1.")


@pytest.mark.parametrize(
    ("slices", "reason"),
    [
        ([], "SlicesMissing"),
        ([slice_of(HOST, pool={"name": "n", "resourceSliceCount": 2})], "PoolIncomplete"),
        ([slice_of(HOST, devices=DEVICES[1:])], "NotPublished"),
        (
            [slice_of(HOST, devices=[DEVICES[0] | {"taints": [XID]}, *DEVICES[1:]])],
            "TaintedByDriver",
        ),
    ],
)
def test_a_broken_slice_is_the_one_broken_link(slices, reason):
    world = dra_world()
    world.slices = slices
    assert [(link.check, link.reason) for link in failed(links(world).values())] == [
        ("slice", reason)
    ]
    if reason in ("NotPublished", "TaintedByDriver"):  # The others are the node's condition.
        assert [p.reason for p in unoffered([world.view()], world.settings)[0]] == [reason]
        assert failed(links(world, "n-gpu-1").values()) == []


def rule_for(**selector):
    spec = {"deviceSelector": selector, "taint": {"key": "theirs", "effect": "NoSchedule"}}
    return decoded(TAINT_RULES, {"metadata": {"name": "r"}, "spec": spec})


@pytest.mark.parametrize(
    ("selector", "reason"),
    [({"pool": "n"}, "TaintedByRule"), ({"pool": "m"}, ""), ({"driver": "dra.net"}, "")],
)
def test_anyones_rule_breaks_the_link(selector, reason):
    assert links(dra_world(), rules=[rule_for(**selector)])["slice"].reason == reason


def test_a_card_that_left_the_bus_is_named_while_a_claim_can_get_it():
    world = dra_world().show(HOST.without(0))
    assert "n-gpu-0 as gpu-0" in links(world)["claims"].message
    assert "claims" not in links(world, rules=[rule_for(device="gpu-0")])


def test_admin_access_asks_for_no_card_and_all_for_those_that_it_has():
    specs = (claim("a", request(adminAccess=True)), claim("b", request(allocationMode="All")))
    found = PodClaims({c["metadata"]["name"]: decoded(RESOURCE_CLAIMS, c) for c in specs})
    assert found.amounts(as_pod(claimant("p", claim="a"))) == {}
    assert found.amounts(as_pod(claimant("p", claim="b")), for_all=2) == {OURS: 2}


def test_without_the_agent_the_slice_is_not_taken_for_nothing():
    world = World(HOST, ("nfd", "rule"))
    world.slices = [slice_of(HOST)]
    assert links(world)["slice"].reason == "NotIdentified"


def test_a_node_that_asks_for_pools_hears_why_it_gets_none():
    assert links(dra_world(kind=PoolWorld).pool("a"))["pool"].reason == "ServedByDRA"


def as_pod(manifest):
    metadata = manifest["metadata"] | {"namespace": "default"}
    return msgspec.convert(manifest | {"metadata": metadata}, ExplainedPod)


def why(world, manifest, *, claims=(), templates=(), quota=None, with_rules=False, theirs=None):
    view = world.settle().view()
    cards = list(blocked_cards(view.devices, view.status, view.slices))
    classes = [write.obj for write in plan_classes(cards, (), DEVICE_CLASSES)]
    rules = [write.obj for write in plan_rules("n", cards, (), TAINT_RULES)] if with_rules else []
    found = PodClaims(
        {c["metadata"]["name"]: decoded(RESOURCE_CLAIMS, c) for c in claims},
        {t["metadata"]["name"]: decoded(CLAIM_TEMPLATES, t) for t in templates},
        [*classes, decoded(DEVICE_CLASSES, theirs or nvidias_class())],
        [decoded(QUOTAS, {"metadata": {"name": "q"}, "status": quota})] if quota else [],
    )
    slices = [decoded(RESOURCE_SLICES, entry) for entry in world.slices]
    return explain_pod(as_pod(manifest), [view], [], world.settings, found, slices, rules)


def verdict(world, *requests, **options):
    found = why(world, claimant("p", claim="c"), claims=[claim("c", *requests)], **options)
    [link] = (link for link in found if link.check in ("class", "devices"))
    return link


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (request(), ""),
        (request(NVIDIAS, count=2), ""),
        (request(count=3), "LargerThanAnyNode"),
        (request("gpu.deckhouse.com"), "UnknownDeviceClass"),
        (request(OUR_MIG, f"{FACTS}.profile == '3g.40gb'"), ""),
        (request(OUR_MIG, f"{FACTS}.profile == '7g.80gb'"), "NoMatchingDevice"),
        (request(OURS, f"{FACTS}.profile == '3g.40gb'"), "SelectorFails"),
        (request(OURS, f"{FACTS}.productName.lowerAscii().matches('^.*h100.*$')"), ""),
        (request(OURS, f"{FACTS}.productName.matches('(.*)*x$')"), "NoMatchingDevice"),
        (request(OURS, f"{SIZES}.memory.compareTo(quantity('79Gi')) >= 0"), ""),
        (request(OURS, f"{SIZES}.memory.isGreaterThan(quantity('86G'))"), "NoMatchingDevice"),
        (request(OURS, f"{FACTS}.cudaComputeCapability.isLessThan(semver('10.0.0'))"), ""),
        (request(OURS, "device.attributes['resource.kubernetes.io'].numaNode == 0"), ""),
        (request(OURS, f"cel.bind(a, {FACTS}, a.type == 'gpu')"), "SelectorNotEvaluated"),
        (request(OURS, f"{FACTS}.?type.orValue('') == 'gpu'"), "SelectorNotEvaluated"),
        (request(OURS, "(" * 3000 + "true" + ")" * 3000), "SelectorNotEvaluated"),
        ({"name": "r", "deviceClassName": OURS, "count": 3}, "LargerThanAnyNode"),
        (
            {"name": "r", "firstAvailable": [{"deviceClassName": n} for n in ("none", OURS)]},
            "",
        ),
    ],
)
def test_what_a_request_can_get_of_a_free_node(asked, reason):
    assert verdict(dra_world(), asked).reason == reason


def test_all_taken():
    world = dra_world(allocated("a", "gpu-0"))
    assert verdict(world, request(count=2)).reason == "Fragmented"
    assert verdict(world, request(allocationMode="All")).reason == "Fragmented"
    world.claims.append(allocated("b", "gpu-1", pods=""))
    assert verdict(world).reason == "AllInUse"
    assert verdict(world, request(adminAccess=True)).reason == ""
    assert verdict(world, request(OUR_MIG)).reason == ""


def test_all_out_of_service():
    world = dra_world().decide(1, cordoned=True).show(with_card(HOST, 0, fault="Xid79"))
    link = verdict(world)
    assert link.reason == "OutOfService"
    assert "n-gpu-0 (Xid79); n-gpu-1 (Cordoned)" in link.message
    assert verdict(world, request(NVIDIAS)).reason == ""
    assert verdict(world, request(NVIDIAS), with_rules=True).reason == "OutOfService"
    tolerant = request(NVIDIAS, tolerations=[{"operator": "Exists"}])
    assert verdict(world, tolerant, with_rules=True).reason == ""


def test_the_devices_of_dynamic_mig_overlap():
    def using(device, *positions):
        counters = {f"memory-slice-{n}": {"value": "1"} for n in positions}
        return device | {"consumesCounters": [{"counterSet": "set", "counters": counters}]}

    whole = copy.deepcopy(DEVICES[0]) | {"name": "gpu-2"}
    whole["attributes"]["uuid"]["string"] = HOST.cards[2].uuid
    world = dra_world(allocated("a", SMALL))
    devices = [using(whole, *range(8)), using(DEVICES[2], 3), using(DEVICES[3], 4, 5, 6, 7)]
    world.slices = [slice_of(HOST, devices=devices)]
    assert (verdict(world).reason, verdict(world, request(OUR_MIG)).reason) == ("AllInUse", "")


def test_devices_only_where_the_pod_cannot_go():
    manifest = claimant("p", claim="c", nodeSelector={"zone": "b"})
    assert [f.reason for f in failed(why(dra_world(), manifest, claims=[claim("c")]))] == [
        "NodesExcluded"
    ]


def test_the_class_of_another_driver_is_not_judged():
    theirs = {"metadata": {"name": "nic"}, "spec": {}}
    assert verdict(dra_world(), request("nic"), theirs=theirs).reason == "OtherDriver"


KEY = f"{OURS}.deviceclass.resource.k8s.io/devices"
COUNT = "count/resourceclaims.resource.k8s.io"


@pytest.mark.parametrize(
    ("asked", "key", "hard", "reasons"),
    [
        (request(), KEY, 2, []),
        (request(count=2), KEY, 2, ["QuotaExceeded"]),
        (request(allocationMode="All"), KEY, 32, ["QuotaExceeded"]),
        (request(NVIDIAS), KEY, 1, []),
        (request(NVIDIAS), COUNT, 1, ["QuotaExceeded"]),
    ],
)
def test_a_quota_keeps_a_template_from_giving_a_claim(asked, key, hard, reasons):
    quota = {"hard": {key: str(hard)}, "used": {key: "1"}}
    manifest = claimant("p", template="t")
    found = why(dra_world(), manifest, templates=[template("t", asked)], quota=quota)
    assert [link.reason for link in failed(found)] == reasons


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (claimant("p", claim="c"), "ResourceClaimNotFound"),
        (claimant("p", template="t"), "ResourceClaimTemplateNotFound"),
    ],
)
def test_a_claim_that_is_not_there(manifest, reason):
    assert [link.reason for link in failed(why(dra_world(), manifest))] == [reason]
    hidden = PodClaims(denied=[reason.removesuffix("NotFound")])
    found = explain_own_pod(as_pod(manifest), OwnersView(claims=hidden))
    assert [(link.result, link.reason) for link in failed(found)] == [("unknown", "Denied")]


@pytest.mark.parametrize(
    ("resource", "served", "free", "taken"),
    [
        ("nvidia.com/gpu", {}, ["NothingAllocatable"], ["NothingAllocatable"]),
        ("nvidia.com/gpu", {"extendedResourceName": "nvidia.com/gpu"}, [], ["AllInUse"]),
        (f"deviceclass.resource.kubernetes.io/{OURS}", {}, [], ["AllInUse"]),
    ],
)
def test_an_extended_resource_is_followed_to_its_class(resource, served, free, taken):
    manifest = pod_with("p", {resource: "1"}, tolerations=BOTH)
    for claims, reasons in (((), free), ([allocated("a", "gpu-0", "gpu-1")], taken)):
        found = why(dra_world(*claims), manifest, theirs=nvidias_class(**served))
        assert [link.reason for link in failed(found)] == reasons
        assert any(link.reason == "DRA" for link in found) == (free != [])
