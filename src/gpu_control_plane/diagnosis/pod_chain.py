"""Why a pod has no GPU, for someone who may read the inventory. `owner` is for the rest."""

from collections.abc import Iterator, Sequence

import msgspec

from gpu_control_plane.api.device import DeviceState, GPUDevice
from gpu_control_plane.api.names import DEVICE_CLASS_PREFIX
from gpu_control_plane.api.pool import GPUPool, ranked
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.diagnosis.allocators import Allocator, allocator_of
from gpu_control_plane.diagnosis.claim_supply import ClaimSupply
from gpu_control_plane.diagnosis.claims import NO_CLAIMS, PodClaims, follow_claims, follow_request
from gpu_control_plane.diagnosis.counts import gpu_amounts
from gpu_control_plane.diagnosis.findings import (
    Finding,
    Result,
    broken,
    fine,
    note,
    unknown,
)
from gpu_control_plane.diagnosis.pods import (
    WELL_KNOWN,
    ExplainedPod,
    did_you_mean,
    on_its_node,
    requested_amounts,
    with_scheduler,
)
from gpu_control_plane.diagnosis.problems import UNUSABLE, device_obstacle, node_obstacle
from gpu_control_plane.diagnosis.supply import Fleet, named_problems, supply, unusable
from gpu_control_plane.dra.slices import published
from gpu_control_plane.inventory.draft import with_status
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.dra import DeviceTaintRule, Request, ResourceSlice
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import names_of
from gpu_control_plane.kube.scheduling import Placement
from gpu_control_plane.pods.mutation import missing_tolerations
from gpu_control_plane.pods.requests import (
    missing_runtime_class,
    requested_gpus,
)
from gpu_control_plane.pods.resources import HAMI_SHARES, SHARES


def explain_pod(
    pod: ExplainedPod,
    views: Sequence[NodeView],
    pools: Sequence[GPUPool],
    settings: Settings,
    claims: PodClaims = NO_CLAIMS,
    slices: Sequence[ResourceSlice] = (),
    rules: Sequence[DeviceTaintRule] = (),
) -> list[Finding]:
    fleet = Fleet(views, {pool.resource: pool for pool in ranked(pools)})
    if pod.spec.node_name:
        return list(_placed(pod, fleet, settings))
    spec, isolation = pod.spec, settings.isolation
    placement = Placement("", spec.node_selector, spec.affinity, spec.tolerations or ())
    dra = ClaimSupply(views, slices, rules, placement, isolation.taint.key, isolation.gpu_classes)
    return with_scheduler(pod, list(_waiting(pod, fleet, settings, claims, dra)))


def _waiting(
    pod: ExplainedPod, fleet: Fleet, settings: Settings, claims: PodClaims, dra: ClaimSupply
) -> Iterator[Finding]:
    spec, is_misspelt = pod.spec, False
    gpus = requested_gpus(spec, settings.isolation)
    for resource, amount in requested_amounts(spec).items():
        if name := claims.class_for(resource):
            request = Request(device_class_name=name, count=amount)
            by_class = follow_request(request, claims, dra.judge)
            yield from _either(resource, amount, by_class, fleet, dra)
        elif resource in SHARES:
            who = Allocator.HAMI if resource in HAMI_SHARES else Allocator.VOLCANO
            yield note("request", "OtherScheduler", f"Only {who}'s scheduler can give {resource}.")
        elif misspelt := _misspelt(pod, resource, fleet, is_gpu=resource in gpus):
            is_misspelt = True
            yield misspelt
        elif resource in gpus:
            yield from _supply(resource, amount, fleet, dra)
    yield from follow_claims(pod, claims, dra.judge)
    if gpus or not claims.amounts(pod, with_admin=True).keys().isdisjoint(dra.gpu_classes):
        yield _toleration(pod, settings)
    elif not (is_misspelt or spec.resource_claims):
        yield note("request", "NoGPU", "The pod asks for no NVIDIA GPU, so we know no more.")


def _either(
    resource: str, amount: int, by_class: Finding, fleet: Fleet, dra: ClaimSupply
) -> Iterator[Finding]:
    """A resource that a class serves may come from a device plugin on other nodes."""
    by_plugin = supply(resource, amount, dra.placement, dra.our_taint, fleet)
    if by_plugin.result is Result.OK:
        yield by_plugin
        return
    yield by_class
    if by_class.result is not Result.OK and by_plugin.reason != "NothingAllocatable":
        yield by_plugin
    if resource.startswith(DEVICE_CLASS_PREFIX):
        message = f"A request for {resource} needs the feature gate DRAExtendedResource."
        yield note("request", "DRAExtendedResource", message)


def _supply(resource: str, amount: int, fleet: Fleet, dra: ClaimSupply) -> Iterator[Finding]:
    found = supply(resource, amount, dra.placement, dra.our_taint, fleet)
    cards = unusable(resource, fleet)
    if cards and found.reason in ("PoolEmpty", "NothingAllocatable", "LargerThanAnyNode"):
        found = msgspec.structs.replace(found, command=cards.command)
    yield from filter(None, (found, cards))
    nodes = [view.node_name for view in fleet.views if view.node and published(view.slices)]
    if found.reason == "NothingAllocatable" and nodes:
        message = f"NVIDIA's DRA driver offers cards on {some(nodes)}, to pods that claim one."
        yield note("supply", "DRA", message)


def _misspelt(pod: ExplainedPod, resource: str, fleet: Fleet, *, is_gpu: bool) -> Finding | None:
    known = fleet.resources()
    if resource in known or resource in WELL_KNOWN:
        return None
    gpus = list(gpu_amounts(dict.fromkeys(known, "1")))
    guess = did_you_mean(resource, fleet.pools, gpus)
    if not guess and not is_gpu:
        return None
    message = (
        f"No node or pool offers {resource}.{guess} The GPU resources are: "
        f"{some(gpus, 8) or 'none'}. A pod's request cannot change, so create it again."
    )
    return broken("request", "UnknownResource", message, pod.command("delete"))


def _toleration(pod: ExplainedPod, settings: Settings) -> Finding:
    lacking = missing_tolerations(pod.spec, settings.isolation)
    if any(toleration["effect"] == "NoSchedule" for toleration in lacking):
        message = (
            f"The pod does not tolerate {settings.isolation.taint.as_taint()}. The webhook missed "
            "it, and the controller has not added the toleration."
        )
        return broken("toleration", "TolerationMissing", message, "gpuctl doctor")
    return fine("toleration", "Our taint does not keep the pod out.")


def _placed(pod: ExplainedPod, fleet: Fleet, settings: Settings) -> Iterator[Finding]:
    node, status = pod.spec.node_name, pod.status
    yield from on_its_node(pod, f"gpuctl explain node {node}")
    gpus = requested_gpus(pod.spec, settings.isolation)
    here = [view for view in fleet.views if view.node and view.node_name == node]
    is_hidden = any(not allocator_of(name, view).shows_holders for view in here for name in gpus)
    has_claim = any(
        claim.metadata.namespace == pod.metadata.namespace and pod.metadata.name in claim.pods
        for view in here
        for claim in view.claims
    )
    is_expected = (has_claim or bool(gpus)) and status.phase == "Running"
    yield from _cards(pod, fleet, expected=is_expected, hidden=is_hidden)
    if gpus and (wanted := missing_runtime_class(pod.spec, settings)):
        message = (
            f"It lacks the RuntimeClass {wanted}, so it may not see its cards. Create it again."
        )
        yield broken("runtime", "RuntimeClassMissing", message, pod.command("delete"))


def _cards(pod: ExplainedPod, fleet: Fleet, *, expected: bool, hidden: bool) -> Iterator[Finding]:
    node = pod.spec.node_name
    view = next((view for view in fleet.views if view.state and view.node_name == node), None)
    held = [device for device in fleet.devices() if pod.is_among(device.status.holders)]
    troubles = [*_lost(pod, view), *_troubles(held, view)]
    is_unexplained = expected and not (held or troubles or hidden)
    if troubles:
        yield from troubles
    elif held:
        yield fine("cards", f"It holds {some(names_of(held), 8)}.")
    elif is_unexplained:
        yield unknown("cards", "NoHolder", "It runs, but holds no card that the agent knows of.")
    elif expected and view and (view.status.missing_devices or any(_troubles(view.devices, view))):
        message = "Its allocator does not say which cards it holds, and some here are not healthy."
        yield unknown("cards", "OtherAllocator", message)
    else:
        yield fine("cards", "It holds no card that the agent knows of.")

    if view and (problems := named_problems(view)):
        found = broken if is_unexplained else note
        listed = "; ".join(f"{name} ({cause})" for cause, name in problems)
        message = f"Its node is in trouble: {listed}."
        yield found("node", "NodeInTrouble", message, f"gpuctl explain node {node}")


def _lost(pod: ExplainedPod, view: NodeView | None) -> Iterator[Finding]:
    created = pod.metadata.creation_timestamp
    for entry in view.status.missing_devices if view else ():
        # A StatefulSet's next pod has the same name.
        ends = (entry.held_before(holder) for holder in entry.holders if pod.is_among([holder]))
        if any(not (created and end and created > end) for end in ends):
            message = f"It held {entry.name}, which is gone from the PCI bus."
            yield broken("cards", "CardsMissing", message, f"gpuctl explain device {entry.name}")


def _troubles(held: Sequence[GPUDevice], view: NodeView | None) -> Iterator[Finding]:
    for device in held:
        name = device.metadata.name
        command = f"gpuctl explain device {name}"
        # A cordon keeps only new pods away, and must not hide the rest from this one.
        in_use = with_status(device, state=DeviceState.IN_USE)
        if fault := device.status.fault:
            message = f"It holds {name}, which has the fault {fault.reason}. {fault.message}"
            yield broken("cards", fault.reason, message, command)
        elif obstacle := device_obstacle(in_use, node_obstacle(view.state if view else None)):
            if obstacle.state == UNUSABLE:
                yield broken(
                    "cards", obstacle.reason, f"It holds {name}, which is unusable.", command
                )
            else:
                yield unknown("cards", obstacle.reason, f"It holds {name}, of unknown health.")
