"""Why a decision about a card has no effect yet, and what would give it one."""

from collections.abc import Iterator, Sequence
from enum import StrEnum

from gpu_control_plane.api.conditions import DeviceCondition, NodeCondition
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.layout import counts
from gpu_control_plane.api.names import (
    ALLOCATOR_LABEL,
    DRA_DRIVER,
    has_paused_label,
    is_served_by_deckhouse,
    is_served_by_dra,
    serves_pools,
)
from gpu_control_plane.api.node_state import GPUNodeState
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.diagnosis.problems import node_obstacle
from gpu_control_plane.kube.conditions import find
from gpu_control_plane.kube.core import Node, why_unschedulable
from gpu_control_plane.kube.names import some
from gpu_control_plane.pools.layouts import Wish, why_not_here
from gpu_control_plane.pools.membership import (
    HOW_TO_LEAVE_DECKHOUSE,
    HOW_TO_LEAVE_DRA,
    fits,
    matches,
)


class Act(StrEnum):
    APPROVE = "an approval"
    DENY = "a denial"
    RESET = "the approval policy"
    CORDON = "a cordon"
    UNCORDON = "the end of a cordon"
    ACKNOWLEDGE = "an acknowledgement"


APPROVALS = (Act.APPROVE, Act.DENY, Act.RESET)
_HOLDERS_STAY = "Pods that hold the card keep it until they end. `gpuctl devices` lists them."
_PAUSED = "This has no effect while the node is paused. `gpuctl resume` ends that."


def caveats(
    act: Act,
    device: GPUDevice,
    node: Node,
    state: GPUNodeState | None,
    pools: Sequence[GPUPool] | None,
) -> Iterator[str]:
    """They name no card or node, so that many cards can share one. `pools` may be unknown."""
    labels = node.metadata.labels
    if why := _not_its_card(device):
        yield why
        return
    is_under_dra = device.status.dra_devices or is_served_by_dra(labels)
    if is_under_dra and act in (Act.CORDON, Act.UNCORDON):
        yield from _under_dra(act, device)
        return
    if act is not Act.ACKNOWLEDGE and not serves_pools(labels):
        yield _outside_pools(act, node)
        return
    driver = find(state.status.conditions if state else (), NodeCondition.DRIVER_MISSING)
    if driver and driver.status == "Unknown" and driver.reason != "NotChecked":
        yield f"The agent acts on this, but does not report ({driver.reason}). Check that it runs."
    if act in (Act.DENY, Act.CORDON):
        if device.status.holders:
            yield _HOLDERS_STAY
        return
    if has_paused_label(labels):
        yield _PAUSED
    if device.spec.cordoned:
        yield "The card stays cordoned. `gpuctl uncordon` ends that."
    if act is not Act.ACKNOWLEDGE and (lack := _lack(device, node, state, pools)):
        yield f"No pod gets the card yet. {lack}"


def layout_caveats(
    device: GPUDevice, node: Node, wish: Wish | None, pools: Sequence[GPUPool]
) -> Iterator[str]:
    if why := _not_its_card(device):
        yield why
    if why or wish is None:
        return
    if cause := why_not_here(node, managed=bool(device.status.managed)):
        yield f"This has no effect yet. {cause.message}"
        return
    if has_paused_label(node.metadata.labels):
        yield _PAUSED
    taken = {pool.spec.mig_profile for pool in pools if matches(pool, device, node)}
    if left := [profile for profile in counts(wish.layout) if profile not in taken]:
        yield f"No GPUPool takes its instances of {some(left)}. Create one with that migProfile."


def _not_its_card(device: GPUDevice) -> str | None:
    if not device.has_card:
        return "This has no effect yet: the device has no card. `gpuctl explain device` says why."
    if device.means_another_card:
        return "This has no effect, because spec.uuid names another card. Correct it, or remove it."
    return None


def awaits_claims_blocked(device: GPUDevice) -> bool:
    """Whether the controller has yet to say what a cordon does under DRA."""
    told = find(device.status.conditions, DeviceCondition.CLAIMS_BLOCKED)
    return bool(device.status.dra_devices and device.is_cordoned and told is None)


def _under_dra(act: Act, device: GPUDevice) -> Iterator[str]:
    status = device.status
    if act is Act.UNCORDON:
        if status.fault:
            yield f"The card stays out of service, because it has the fault {status.fault.reason}."
        return
    told = find(status.conditions, DeviceCondition.CLAIMS_BLOCKED)
    if told and told.status != "True":
        yield told.message
    if awaits_claims_blocked(device):
        yield (
            "The controller has not said that it keeps claims away. Until it does, a claim of any "
            f"class can get the card, also one of NVIDIA's {DRA_DRIVER}."
        )
    if status.holders:
        yield _HOLDERS_STAY


def _outside_pools(act: Act, node: Node) -> str:
    who = "NVIDIA's device plugin"
    remedy = f"Pools can, on a node with the label {ALLOCATOR_LABEL}=pools."
    if is_served_by_deckhouse(node.metadata.labels):
        who, remedy = "Deckhouse", HOW_TO_LEAVE_DECKHOUSE
    elif is_served_by_dra(node.metadata.labels):
        who, remedy = "NVIDIA's DRA driver", HOW_TO_LEAVE_DRA
    if act in (Act.DENY, Act.CORDON):
        return (
            f"This has no effect yet, because {who} cannot honour {act}: pods may still get the "
            f"card. {remedy} `kubectl cordon` stops a whole node."
        )
    return f"This has no effect yet, because {who} cannot honour {act}. {remedy}"


def _lack(
    device: GPUDevice, node: Node, state: GPUNodeState | None, pools: Sequence[GPUPool] | None
) -> str | None:
    status, obstacle = device.status, node_obstacle(state)
    if status.managed is False:
        return "Its node is unmanaged; `gpuctl explain node` names the label that changes that."
    if status.fault:
        return f"It has the fault {status.fault.reason}. Fix it, then run `gpuctl acknowledge`."
    if obstacle and obstacle.status == "True":
        return obstacle.message
    if not status.hardware.uuid:
        return "A pool needs its UUID, which the agent reads from NVIDIA's driver."
    if not (device.spec.approved or status.approved):
        return "It is not approved. `gpuctl approve` approves it."
    takers = (p for p in pools or () if matches(p, device, node) and fits(p, status.hardware))
    if pools is not None and not any(takers):
        return "No GPUPool takes it. Create one that selects it and fits its MIG mode."
    closed = why_unschedulable(node)
    return closed and f"{closed.message} The node must take pods again."
