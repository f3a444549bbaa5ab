"""`gpuctl explain`."""

import difflib
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from gpu_control_plane.api.conditions import Hold, NodeCondition
from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.names import DeviceLabel, split_device_name
from gpu_control_plane.api.node_state import NODE_STATES, GPUNodeState, NodeStateStatus
from gpu_control_plane.api.pool import POOLS, GPUPool
from gpu_control_plane.diagnosis.chain import explain_node
from gpu_control_plane.diagnosis.claims import NO_CLAIMS
from gpu_control_plane.diagnosis.counts import Counts
from gpu_control_plane.diagnosis.findings import Finding, Result, broken, note, unknown
from gpu_control_plane.diagnosis.manifests import check_manifest
from gpu_control_plane.diagnosis.pod_chain import explain_pod
from gpu_control_plane.diagnosis.pods import EXPLAINED_PODS, requested_amounts
from gpu_control_plane.dra.slices import SLICES, of_the_driver
from gpu_control_plane.errors import Error
from gpu_control_plane.inventory.dry_run import views_of
from gpu_control_plane.inventory.sources.features import FEATURES
from gpu_control_plane.inventory.view import NodeView, node_key, of_kind
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.daemon_sets import DAEMON_SETS
from gpu_control_plane.kube.dra import RESOURCE_CLAIMS, RESOURCE_SLICES, TAINT_RULES
from gpu_control_plane.kube.errors import Refused
from gpu_control_plane.kube.names import label_value
from gpu_control_plane.kube.objects import Query, names_of
from gpu_control_plane.operations.claims import claims_of
from gpu_control_plane.operations.live import (
    DAEMON_SET_WORKLOADS,
    read_gpu_module,
    read_lease,
    read_workers,
    rely_on_record,
)
from gpu_control_plane.operations.lookup import find_card, is_device_name
from gpu_control_plane.operations.owner import explain_to_owner, is_job_owner, pods_denied, refusals
from gpu_control_plane.operations.reader import ClusterReader

_OF_DRA = (RESOURCE_SLICES.kind, RESOURCE_CLAIMS.kind, TAINT_RULES.kind)
# The kinds without which a link cannot be called well.
_NEEDS = {
    "NFD": (FEATURES.kind, DAEMON_SETS.kind),
    "pool": (POOLS.kind,),
    "slice": _OF_DRA,
    "devices": _OF_DRA,
}
# A claim's selectors need a slice whole, and a node's view needs it reduced.
_SLICES_BOTH_WAYS = RESOURCE_SLICES.read_as(
    lambda data: (RESOURCE_SLICES.decode(data), SLICES.decode(data))
)


class Explanation(NamedTuple):
    subject: str
    links: list[Finding]
    counts: Counts | None = None
    view: NodeView | None = None


async def node(reader: ClusterReader, name: str, only: str = "") -> Explanation:
    settings, now = await reader.settings(), datetime.now(UTC)
    objects = await reader.inputs(name)
    # The controller labels a device when a card adopts it.
    unlabelled = await reader.all(DEVICES, Query(labels=f"!{DeviceLabel.NODE}"))
    objects += [device for device in unlabelled if node_key(device) == label_value(name)]
    # That is a fact about all other nodes, so the controller's word for it is taken.
    states = of_kind(GPUNodeState, objects)
    isolated = next((find(s.status.conditions, NodeCondition.ISOLATED) for s in states), None)
    alone = isolated is not None and isolated.reason == Hold.NO_OTHER_NODES
    view = next(
        (v for v in reader.views(objects, settings, now, has_ordinary_node=not alone) if v.node),
        None,
    )
    if view is None or view.node is None:
        if denial := reader.denied.get(NODES.kind):
            raise Error(denial)
        guess = _guess(name, names_of(await reader.all(NODE_STATES)))
        raise Error(f"there is no Node {name}{guess or '; `gpuctl nodes` lists the GPU nodes'}")
    needed = (DEVICES, NODE_STATES) if view.state else (DEVICES, NODE_STATES, FEATURES)
    if denial := next((reader.denied[r.kind] for r in needed if r.kind in reader.denied), None):
        raise Error(f"cannot read the inventory of {name}: {denial}")

    missing = view.status.missing_devices
    known = [*names_of(view.devices), *(entry.name for entry in missing)]
    if only and only not in known:
        raise Error(f"there is no GPUDevice {only}{_guess(only, known)}")

    pools = of_kind(GPUPool, objects)
    await rely_on_record(reader)
    workers = await read_workers(reader, [view.node], await reader.all(DAEMON_SET_WORKLOADS))
    findings, counts = explain_node(
        view,
        pools,
        settings,
        now,
        only,
        same_uuids=await _same_uuids(reader, view),
        gpu_module=await read_gpu_module(reader, [view]),
        worker=workers.get(name),
        taint_rules=await reader.all(TAINT_RULES) if view.slices else (),
    )
    if isolated and isolated.reason == Hold.REFUSED:  # A plan takes its own writes for granted.
        refused = broken("taint", isolated.reason, isolated.message, "gpuctl doctor")
        findings = [refused if finding.check == "taint" else finding for finding in findings]
    [stored] = (v for v in views_of(objects, reader.namespace) if v.node)
    if _states_and_pools(stored) != _states_and_pools(view):
        message = "The stored objects lag behind what the controller would write. Is it running?"
        findings.append(note("controller", "Behind", message, "gpuctl doctor"))
    findings = _without_guesses(findings, reader)
    is_counted = FEATURES.kind not in reader.denied
    links = [*findings, *reader.denials]
    return Explanation(only or name, links, counts if is_counted else None, view)


async def _same_uuids(reader: ClusterReader, view: NodeView) -> list[GPUDevice]:
    cards = (*view.status.known_devices, *view.status.missing_devices)
    uuids = ",".join(label_value(card.hardware.uuid) for card in cards if card.hardware.uuid)
    query = Query(labels=f"{DeviceLabel.UUID} in ({uuids})")
    return await reader.all(DEVICES, query) if uuids else []


def _without_guesses(findings: list[Finding], reader: ClusterReader) -> list[Finding]:
    def checked(finding: Finding) -> Finding:
        kinds = [kind for kind in _NEEDS.get(finding.check, ()) if kind in reader.denied]
        # What the record shows to be broken is so. Every other link rests on what is hidden.
        if kinds and (finding.result is Result.OK or finding.check != "NFD"):
            return unknown(finding.check, "Denied", f"{kinds[0]}s cannot be read.")
        return finding

    return list(map(checked, findings))


def _guess(name: str, known: list[str]) -> str:
    others = [] if name in known else known  # The record of a deleted Node has its very name.
    return "".join(
        f"; did you mean {match}?" for match in difflib.get_close_matches(name, others, 1)
    )


def _states_and_pools(view: NodeView) -> object:
    return [
        (d.metadata.name, d.status.state, [p.name for p in d.status.pools]) for d in view.devices
    ]


async def device(reader: ClusterReader, name: str) -> Explanation:
    if not is_device_name(name) and (located := await find_card(reader.client, name)):
        name = located[1].name
    found = await reader.one(DEVICES, name)
    owner = (found and found.status.node_name) or split_device_name(name)[0]
    state = None
    if owner and not (found and found.has_card):  # A device's name holds a long node name hashed.
        states = await reader.all(NODE_STATES)
        state = next((s for s in states if node_key(s) == label_value(owner)), None)
        owner = state.metadata.name if state else owner
    if found and not found.has_card:
        status = state.status if state else NodeStateStatus()
        if name not in (entry.name for entry in (*status.known_devices, *status.missing_devices)):
            finding = replace(check_manifest(found, status), result=Result.BROKEN)
            return Explanation(name, [finding, *reader.denials])
    if not owner:
        raise Error(f"there is no GPUDevice {name}; `gpuctl devices` lists them")
    return await node(reader, owner, only=name)


async def pod(reader: ClusterReader, name: str, namespace: str | None) -> Explanation:
    namespace = namespace or reader.client.default_namespace
    try:
        found = await reader.client.find(EXPLAINED_PODS, name, namespace)
    except Refused as error:
        raise pods_denied(namespace, error) from error
    if found is None:
        refused = await refusals(reader, namespace)
        hint = f"; `gpuctl pods -n {namespace}` shows that some were refused" if refused else ""
        raise Error(f"there is no pod {name} in the namespace {namespace}{hint}")
    if await is_job_owner(reader.client):
        return Explanation(f"{namespace}/{name}", await explain_to_owner(reader, found))
    settings = await reader.settings()
    node = found.spec.node_name
    claims = NO_CLAIMS if node else await claims_of(reader, found)
    needs_devices = found.claims() or any(map(claims.class_for, requested_amounts(found.spec)))
    slices, reduced, rules = [], None, []
    if needs_devices and not node:
        both = await reader.all(_SLICES_BOTH_WAYS, of_the_driver())
        slices, reduced = [whole for whole, _ in both], [part for _, part in both]
        rules = await reader.all(TAINT_RULES)
    # One node is planned afresh. A whole fleet's reports are too much to read, so there it is
    # the controller's record, which is worth something only while the controller runs.
    if node:
        objects = await reader.inputs(node)
        views, doubts = reader.views(objects, settings, datetime.now(UTC)), []
    else:
        objects = await reader.inputs(skip=FEATURES, slices=reduced)
        views = views_of(objects, reader.namespace)
        lease = await read_lease(reader)
        doubts = [unknown("controller", p.reason, p.message) for p in lease.doubts()]
    await rely_on_record(reader)
    pools = of_kind(GPUPool, objects)
    findings = _without_guesses(
        explain_pod(found, views, pools, settings, claims, slices, rules), reader
    )
    if hidden := [r.kind for r in (NODES, DEVICES, NODE_STATES, POOLS) if r.kind in reader.denied]:
        # What looks absent may only be hidden. A card that is named and broken is so.
        findings = [
            f
            for f in findings
            if f.check in ("scheduler", "kubelet", "toleration", "runtime")
            or (f.check == "cards" and f.result is Result.BROKEN)
        ]
        message = f"Its cards were not checked, because {hidden[0]}s cannot be read."
        findings.append(unknown("cards", "Denied", message))
    return Explanation(f"{namespace}/{name}", [*findings, *doubts, *reader.denials])
