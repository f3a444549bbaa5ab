"""The taint that keeps ordinary pods off a GPU node, and the reasons to hold it back.

A taint is ours only while the Node's annotation names it exactly. Every other taint stays as it is.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gpu_control_plane.api.conditions import Hold, NodeCondition
from gpu_control_plane.api.hardware import NVIDIA, Hardware
from gpu_control_plane.api.names import PRESENT_LABEL, TAINT_ANNOTATION
from gpu_control_plane.api.settings import Isolation
from gpu_control_plane.inventory.draft import Draft
from gpu_control_plane.inventory.steps.managed import is_managed
from gpu_control_plane.inventory.stranding import stranding
from gpu_control_plane.kube.conditions import Cause, Status, Verdict
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.daemon_sets import DaemonSet
from gpu_control_plane.kube.objects import key_of, with_metadata
from gpu_control_plane.kube.scheduling import NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint, tolerated

_CONTROL_PLANE = frozenset(
    {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
)
_KARPENTER = frozenset({"karpenter.sh/nodepool", "karpenter.sh/provisioner-name"})


class _Outcome(NamedTuple):
    ours: Taint | None
    verdict: Verdict


def isolate(draft: Draft) -> Draft:
    if draft.view.cluster.has_ordinary_node is None:
        return draft
    ours, verdict = _decide(draft)
    node = with_our_taint(draft.node, ours)
    if draft.view.node_refusal and node != draft.node:
        wanted = draft.settings.isolation.taint.as_taint()
        message = f"The Node's taints cannot be changed: {draft.view.node_refusal}"
        status: Status = "True" if _like(wanted, draft.node.spec.taints) else "False"
        node, verdict = draft.node, Verdict(status, Hold.REFUSED.value, message)
    return replace(draft, node=node).with_condition(NodeCondition.ISOLATED, verdict)


def _decide(draft: Draft) -> _Outcome:
    if switched_off := _switched_off(draft):
        return _Outcome(None, Verdict("False", *switched_off))

    wanted, foreign = draft.settings.isolation.taint.as_taint(), _foreign(draft.node)
    if theirs := _like(wanted, foreign):
        return _Outcome(None, _isolated(draft, theirs, "TaintedByOthers"))
    if exempt := _exemption(draft, wanted):
        return _Outcome(None, Verdict("False", *exempt))

    earlier = _noted(draft.node)
    if earlier and _like(wanted, (earlier,)):
        # Once enforced, it is not weakened. A new value waits for the DaemonSets that need the old.
        already = _stranded(draft, earlier)
        if blockers := [d for d in _stranded(draft, wanted) if d not in already]:
            message = f"The node keeps the taint {earlier}. {stranding(blockers, wanted)}"
            return _Outcome(earlier, Verdict("True", Hold.OLD_VALUE.value, message))
    elif wanted.effect == NO_SCHEDULE and (hold := _hold(draft, wanted)):
        softer = replace(wanted, effect=PREFER_NO_SCHEDULE)
        return _Outcome(None if _like(softer, foreign) else softer, Verdict("False", *hold))
    return _Outcome(wanted, _isolated(draft, wanted, "Tainted"))


def _switched_off(draft: Draft) -> Cause | None:
    if not draft.settings.isolation.enabled:
        return Cause("Disabled", "The setting isolation.enabled is false.")
    if not is_managed(draft.node, draft.settings.managed_nodes):
        return Cause("Unmanaged", "The node is not managed. See its ManagedDisabled condition.")
    return None


def _exemption(draft: Draft, wanted: Taint) -> Cause | None:
    node = draft.node
    if _CONTROL_PLANE & {*node.metadata.labels, *(taint.key for taint in _foreign(node))}:
        message = f"Control-plane nodes are not tainted. To isolate one, add {wanted} yourself."
        return Cause("ControlPlane", message)
    if not _KARPENTER.isdisjoint(node.metadata.labels):
        message = (
            f"Karpenter must know a taint before it makes a node. Add {wanted} to the NodePool."
        )
        return Cause("AutoscalerManaged", message)
    if not draft.is_gpu_node(marked=_noted(node) is not None):
        return Cause("NoCards", "No source shows a card on this node.")
    return None


def _hold(draft: Draft, wanted: Taint) -> Cause | None:
    held = f"The taint is held at {PREFER_NO_SCHEDULE}"
    if not draft.view.cluster.has_ordinary_node:
        return Cause(
            Hold.NO_OTHER_NODES.value,
            f"{held}, because ordinary pods would have nowhere to run. Add a node without GPUs, "
            f"or label one {draft.settings.managed_nodes.label_key}=false. "
            "Where NFD's worker runs, a node counts once NFD has reported on it.",
        )
    if victims := _stranded(draft, wanted):
        return Cause(Hold.WOULD_STRAND.value, f"{held}. {stranding(victims, wanted)}")
    return None


def _isolated(draft: Draft, taint: Taint, reason: str) -> Verdict:
    message = f"The node has the taint {taint}."
    if victims := _stranded(draft, taint):
        message += f" {stranding(victims, taint)}"
    return Verdict("True", reason, message)


def _stranded(draft: Draft, taint: Taint) -> list[DaemonSet]:
    cards = (card.hardware for card in draft.card_list.present)
    daemon_sets = draft.view.cluster.daemon_sets
    return stranded(draft.node, cards, daemon_sets, draft.settings.isolation, taint)


def stranded(
    node: Node,
    cards: Iterable[Hardware],
    daemon_sets: Iterable[DaemonSet],
    isolation: Isolation,
    taint: Taint,
) -> list[DaemonSet]:
    """The node's other taints excuse no DaemonSet: many last only until a node has started."""
    intolerant = [
        daemon_set
        for daemon_set in daemon_sets
        if not tolerated(taint, daemon_set.placement.tolerations)
        and key_of(daemon_set) not in isolation.ignore_daemon_sets
    ]
    if taint.effect != NO_SCHEDULE or not intolerant:
        return []
    name, labels = node.metadata.name, node.metadata.labels
    coming = _coming_labels(cards) | labels
    return sorted(
        (d for d in intolerant if d.selects(name, labels) or d.selects(name, coming)), key=key_of
    )


def _coming_labels(cards: Iterable[Hardware]) -> dict[str, str]:
    """The labels that say "has an NVIDIA card". We can learn of the card before they are set."""
    classes = {card.pci.class_ for card in cards} - {None}
    ids = (NVIDIA, *(f"{class_}_{NVIDIA}" for class_ in classes))
    nfd = (f"feature.node.kubernetes.io/pci-{id_}.present" for id_ in ids)
    return dict.fromkeys((PRESENT_LABEL, "nvidia.com/gpu.present", *nfd), "true")


def _like(wanted: Taint, taints: tuple[Taint, ...]) -> Taint | None:
    """A node holds one taint of each key and effect, whatever its value."""
    return next((t for t in taints if (t.key, t.effect) == (wanted.key, wanted.effect)), None)


def _noted(node: Node) -> Taint | None:
    pair, _, effect = node.metadata.annotations.get(TAINT_ANNOTATION, "").partition(":")
    key, _, value = pair.partition("=")
    return Taint(key, effect, value) if key and effect else None


def _foreign(node: Node) -> tuple[Taint, ...]:
    noted = node.metadata.annotations.get(TAINT_ANNOTATION)
    return tuple(taint for taint in node.spec.taints if str(taint) != noted)


def with_our_taint(node: Node, ours: Taint | None) -> Node:
    annotations = {k: v for k, v in node.metadata.annotations.items() if k != TAINT_ANNOTATION}
    taints = _foreign(node)
    if ours:
        annotations[TAINT_ANNOTATION] = str(ours)
        in_place = str(ours) in map(str, node.spec.taints) and ours == _noted(node)
        taints = node.spec.taints if in_place else (*taints, ours)
    node = with_metadata(node, annotations=annotations)
    return replace(node, spec=replace(node.spec, taints=taints))
