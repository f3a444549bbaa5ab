"""Whether a node is left to NVIDIA's DRA driver, and who holds its cards through claims."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from gpu_control_plane.api.conditions import CLAIM_NOT_JOINED, TWO_ALLOCATORS, NodeCondition
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.names import DRA_LABEL, is_served_by_dra
from gpu_control_plane.api.node_state import MissingDevice
from gpu_control_plane.dra.join import Join, JoinedCard, KnownCard, join
from gpu_control_plane.dra.slices import published
from gpu_control_plane.inventory.draft import Draft, with_status
from gpu_control_plane.inventory.shares import with_claim_holders
from gpu_control_plane.inventory.steps.managed import is_managed
from gpu_control_plane.kube.conditions import Verdict, find
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import key_of, with_metadata
from gpu_control_plane.pods.resources import is_for_containers

# Kubelet deletes the node's slices when it starts, and the driver puts them back in 30 to 60 s.
GRACE = timedelta(seconds=75)


def follow_dra(draft: Draft) -> Draft:
    view, labels = draft.view, draft.node.metadata.labels
    was_served = bool(
        is_served_by_dra(labels)
        or draft.status.is_under_dra
        or any(device.status.dra_devices for device in draft.devices)
    )
    if not (was_served or view.slices or view.claims):
        return draft

    found = join(list(_known_cards(draft)), view.slices, view.claims)
    labels = {key: value for key, value in labels.items() if key != DRA_LABEL}
    is_served = found.is_published or found.holding or (was_served and _may_return(draft))
    if is_served and draft.is_gpu_node(marked=was_served):
        cards = found.cards
        draft = draft.with_condition(NodeCondition.DRA_READY, _verdict(draft, found))
        if is_managed(draft.node, draft.settings.managed_nodes):
            labels[DRA_LABEL] = "true"
    else:
        cards = [JoinedCard((), ())] * len(found.cards)
        draft = draft.without_condition(NodeCondition.DRA_READY)
    return _with_holders(replace(draft, node=with_metadata(draft.node, labels=labels)), cards)


def grace_ends(draft: Draft) -> datetime | None:
    """None unless that is still to come."""
    condition = find(draft.status.conditions, NodeCondition.DRA_READY)
    since = condition and condition.status == "Unknown" and condition.last_transition_time
    return since + GRACE if since and since + GRACE > draft.now else None


def _may_return(draft: Draft) -> bool:
    before = find(draft.status.conditions, NodeCondition.DRA_READY)
    has_just_gone = before is None or before.status != "Unknown"
    return bool(has_just_gone or grace_ends(draft) or draft.view.slices or _daemon_set(draft))


def _daemon_set(draft: Draft) -> str | None:
    """NVIDIA's chart gives it the container `gpus` only if the driver is to serve cards."""
    node = draft.node.metadata
    drivers = (
        key_of(daemon_set)
        for daemon_set in draft.view.cluster.daemon_sets
        if daemon_set.metadata.name.endswith("kubelet-plugin") and "gpus" in daemon_set.containers
        if daemon_set.selects(node.name, node.labels)
    )
    return next(drivers, None)


def _known_cards(draft: Draft) -> Iterator[KnownCard]:
    for card, device in zip(draft.card_list.present, draft.devices, strict=True):
        yield KnownCard(device.status.hardware, device.status.dra_devices, card.last_status.holders)
    for missing in draft.status.missing_devices:
        yield KnownCard(missing.hardware, (), missing.holders)


def _with_holders(draft: Draft, cards: Sequence[JoinedCard]) -> Draft:
    """The driver goes on handing out a card that has left the bus, so that has holders too."""
    claims, joined = draft.view.claims, iter(cards)

    def present(device: GPUDevice) -> GPUDevice:
        card, status = next(joined), device.status
        holders = with_claim_holders(status.holders, card, status.hardware.mig, claims)
        return with_status(device, dra_devices=card.names, holders=holders)

    def missing(entry: MissingDevice) -> MissingDevice:
        holders = with_claim_holders(entry.holders, next(joined), entry.hardware.mig, claims)
        return replace(entry, holders=holders)

    draft = draft.with_devices(present)
    return draft.with_status(missing_devices=tuple(map(missing, draft.status.missing_devices)))


def _verdict(draft: Draft, found: Join) -> Verdict:
    if found.unjoined:
        claims = some(list(map(key_of, found.unjoined)))
        message = (
            f"These claims name a device that no ResourceSlice shows, so a card that looks free "
            f"may be held: {claims}. Check NVIDIA's DRA driver on the node, or end their pods."
        )
        return Verdict("Unknown", CLAIM_NOT_JOINED, message)
    if not found.is_published:
        return _missing(draft, found)
    allocatable = draft.node.status.allocatable.items()
    if others := sorted(name for name, n in allocatable if n != "0" and is_for_containers(name)):
        message = (
            f"NVIDIA's DRA driver publishes the cards, and a device plugin offers {some(others)} "
            "too, so two pods may get one card. Keep one of the two off the node."
        )
        return Verdict("False", TWO_ALLOCATORS, message)
    holders = (holder for device in draft.devices for holder in device.status.plugin_holders)
    if pods := sorted({f"{holder.namespace}/{holder.pod}" for holder in holders}):
        message = (
            "NVIDIA's DRA driver publishes cards that these pods hold from a device plugin: "
            f"{some(pods)}. It does not know of them, so end them."
        )
        return Verdict("False", TWO_ALLOCATORS, message)
    return Verdict("True", "Published", "NVIDIA's DRA driver hands out the node's cards.")


def _missing(draft: Draft, found: Join) -> Verdict:
    if draft.view.slices and published(draft.view.slices) is None:
        message = "NVIDIA's DRA driver has published only some of its ResourceSlices. See its log."
        return Verdict("Unknown", "PoolIncomplete", message)
    message = "NVIDIA's DRA driver publishes none of the node's cards now."
    if found.holding:
        claims = some(list(map(key_of, found.holding)))
        message += (
            f" No device plugin of ours gets them while these claims are allocated: {claims}."
        )
    elif daemon_set := _daemon_set(draft):
        message += f" Its DaemonSet {daemon_set} selects the node; see that pod's log."
    else:
        message += " That is so for a moment when kubelet restarts."
    return Verdict("Unknown", "SlicesMissing", message)
