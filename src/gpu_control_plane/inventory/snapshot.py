"""What the four sources say about a node now, and which of them can be believed."""

from datetime import datetime, timedelta
from typing import NamedTuple

from gpu_control_plane.api.attributes import summary
from gpu_control_plane.api.hardware import MAX_CARDS, PCI, Hardware
from gpu_control_plane.api.names import GFD_FEATURE_PREFIX, PRESENT_LABEL, report_name
from gpu_control_plane.api.node_state import Source
from gpu_control_plane.api.report import Report, ReportedCard
from gpu_control_plane.inventory.sources.features import Feature
from gpu_control_plane.inventory.sources.gfd import GFD, describes_cards, parse_gfd
from gpu_control_plane.inventory.sources.rule import RuleLabels, parse_rule
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.inventory.virtual_functions import folded, models_with_functions
from gpu_control_plane.kube.conditions import Cause
from gpu_control_plane.kube.core import Node
from gpu_control_plane.kube.objects import Value

AGENT_GRACE = timedelta(minutes=1)
REPORT_MISSING = "AgentReportMissing"


class Listing(NamedTuple):
    """One source's list of a node's cards, in address order."""

    source: Source
    cards: tuple[Hardware, ...]


class Snapshot(Value):
    agent: Report | Cause
    """The current report, or why there is none."""
    agent_expires: datetime | None
    nfd_has_reported: bool
    pci: tuple[PCI, ...] | None
    rule: RuleLabels | None
    gfd: GFD
    malformed: tuple[Cause, ...]
    labelled_present: bool

    @property
    def report(self) -> Report | None:
        return self.agent if isinstance(self.agent, Report) else None

    def reported(self, hardware: Hardware) -> ReportedCard | None:
        cards = self.report.cards if self.report else ()
        return next((c for c in cards if c.hardware.pci.address == hardware.pci.address), None)

    def best_listing(self) -> Listing | None:
        if self.report:
            return Listing(Source.AGENT, tuple(card.hardware for card in self.report.cards))
        if self.pci is not None:
            return Listing(Source.NFD, tuple(Hardware(pci=pci) for pci in self.pci))
        if self.rule and self.rule.consistent and self.rule.count <= MAX_CARDS:
            return Listing(Source.RULE_LABELS, tuple(Hardware(pci=pci) for pci in self.rule.cards))
        if self.gfd.count and self.gfd.only_model:
            return Listing(Source.GFD, (Hardware(),) * self.gfd.count)
        return None

    def shows_cards(self) -> bool:
        if self.pci or self.labelled_present or (self.rule and self.rule.count):
            return True
        if self.report:
            return bool(self.report.cards)
        # Other stacks leave their labels behind, so these count only where the bus is unknown.
        return self.pci is None and self.gfd.hints_at_cards


def take_snapshot(node: Node, view: NodeView, now: datetime) -> Snapshot:
    name, labels = node.metadata.name, node.metadata.labels
    ours = (view.namespace, report_name(name))
    report = next(
        (f for f in view.features if (f.metadata.namespace, f.metadata.name) == ours), None
    )
    others = [feature for feature in view.features if not feature.is_report]
    pci = _pci(name, others)

    bad_labels: list[str] = []
    rule = parse_rule(labels, bad_labels)
    if rule and not rule.consistent and pci is None:
        bad_labels.append(f"device-count is {rule.count}, but {len(rule.cards)} cards are labelled")
    if not describes_cards(labels):
        # nfd-master has not copied them to the Node yet, or is down.
        labels = labels | next((f.gfd_labels for f in others if f.gfd_labels), {})
    gfd = parse_gfd(labels, node.status.capacity, bad_labels)

    malformed = [_malformed(f) for f in (report, *others) if f and f.problem]
    if bad_labels:
        message = f"Node label {summary(bad_labels)}. Remove it, or fix what writes it."
        malformed.append(Cause("MalformedLabel", message))

    expires = _agent_expiry(view)
    agent = _current_report(node, view, report, expired=expires is not None and expires <= now)
    # The record stands in for NFD, so that a gap in its data brings no virtual function back.
    recorded = (entry.hardware.pci for entry in view.status.known_devices)
    if isinstance(agent, Report) and (models := models_with_functions((*(pci or ()), *recorded))):
        agent = folded(agent, models)
    return Snapshot(
        agent=agent,
        agent_expires=expires if expires and expires > now else None,
        nfd_has_reported=any(not f.metadata.name.startswith(GFD_FEATURE_PREFIX) for f in others),
        pci=pci,
        rule=rule,
        gfd=gfd,
        malformed=tuple(malformed),
        labelled_present=labels.get(PRESENT_LABEL) == "true",
    )


def _pci(node: str, features: list[Feature]) -> tuple[PCI, ...] | None:
    """Two installs of NFD list the same cards, so lists are never added up.

    A worker's own object is preferred, then the longer list: the choice that removes nothing.
    Any other writer's list without cards is about something else, such as network cards.
    """
    lists = [
        (f.metadata.name == node, len(f.pci), f.pci)
        for f in features
        if f.pci is not None and (f.pci or f.metadata.name == node)
    ]
    if any(f.problem and f.metadata.name == node for f in features):
        return None
    return max(lists, key=lambda entry: entry[:2])[2] if lists else None


def _malformed(feature: Feature) -> Cause:
    if feature.is_report:
        return Cause("MalformedReport", f"{feature.title}: {feature.problem}. Check the agent.")
    remedy = "Delete it, so that its writer publishes it again."
    return Cause("MalformedNodeFeature", f"{feature.title}: {feature.problem}. {remedy}")


def _agent_expiry(view: NodeView) -> datetime | None:
    """When the report stops being current for want of a ready pod. With no pod, it never does."""
    times = [pod.unready_since() for pod in view.agent_pods]
    return max(filter(None, times)) + AGENT_GRACE if times and all(times) else None


def _current_report(
    node: Node, view: NodeView, feature: Feature | None, *, expired: bool
) -> Report | Cause:
    if expired:
        pod = f"{view.namespace}/{view.agent_pods[0].metadata.name}"
        return Cause(
            "AgentNotReady",
            f"The agent's pod {pod} has been unready for over a minute. See its log.",
        )
    if feature is None:
        expected = f"{view.namespace}/{report_name(node.metadata.name)}"
        return Cause(
            REPORT_MISSING,
            f"There is no agent report (NodeFeature {expected}). Run the agent here.",
        )
    if feature.report is None:
        return _malformed(feature)
    if feature.report.boot_id != node.status.node_info.boot_id:
        return Cause(
            "AgentReportStale",
            "The agent's report is from another boot of the node. Check that the agent runs.",
        )
    return feature.report
