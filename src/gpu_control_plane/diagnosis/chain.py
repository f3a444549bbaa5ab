"""The chain from a card to a resource that pods can get, for a node or for one of its cards."""

from collections.abc import Sequence
from datetime import datetime

from gpu_control_plane.api.conditions import (
    NodeCondition,
)
from gpu_control_plane.api.device import GPUDevice
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.diagnosis.card_links import check_approval, check_health, check_pool
from gpu_control_plane.diagnosis.case import Case
from gpu_control_plane.diagnosis.counts import Counts, count_cards
from gpu_control_plane.diagnosis.findings import (
    Finding,
    broken,
    failed,
    note,
)
from gpu_control_plane.diagnosis.layouts import check_layouts
from gpu_control_plane.diagnosis.manifests import check_manifest
from gpu_control_plane.diagnosis.node_links import (
    check_agent,
    check_driver,
    check_labels,
    check_nfd,
    check_pci,
    check_taint,
    check_toolkit,
)
from gpu_control_plane.diagnosis.offers import check_offers
from gpu_control_plane.diagnosis.problems import (
    node_problems,
)
from gpu_control_plane.diagnosis.repairs import check_repairs
from gpu_control_plane.diagnosis.slices import check_blocked, check_missing
from gpu_control_plane.diagnosis.topology import describe_topology
from gpu_control_plane.diagnosis.uuids import UUIDs
from gpu_control_plane.inventory.snapshot import take_snapshot
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.kube.dra import DeviceTaintRule
from gpu_control_plane.kube.names import some
from gpu_control_plane.kube.objects import JSON

_LINKS = (
    check_pci,
    check_nfd,
    check_labels,
    check_driver,
    check_toolkit,
    check_agent,
    check_health,
    check_offers,
    check_approval,
    check_pool,
    check_taint,
)
_ABOUT_CARDS = (check_health, check_offers, check_approval, check_pool)
_HAVE_A_LINK = (
    NodeCondition.DEVICES_MISSING,
    NodeCondition.INVENTORY_COMPLETE,
    NodeCondition.DRIVER_MISSING,
    NodeCondition.TOOLKIT_MISSING,
    NodeCondition.READY_FOR_POOLING,
    NodeCondition.UNSCHEDULABLE,
)


def explain_node(
    view: NodeView,
    pools: Sequence[GPUPool],
    settings: Settings,
    now: datetime,
    only: str = "",
    *,
    same_uuids: Sequence[GPUDevice] = (),
    gpu_module: JSON | None = None,
    worker: Finding | None = None,
    taint_rules: Sequence[DeviceTaintRule] = (),
) -> tuple[list[Finding], Counts]:
    """`view` is as the controller's plan leaves it. `only` names one device.

    `same_uuids` are the devices of any node that have the UUID of one of this node's cards.
    """
    assert view.node
    snapshot = take_snapshot(view.node, view, now)
    case = Case(
        view,
        view.node,
        [device for device in view.devices if only in ("", device.metadata.name)],
        settings,
        gpu_module,
        [entry for entry in view.status.missing_devices if only in ("", entry.name)],
        pools,
        count_cards(view, snapshot),
        snapshot.report,
        UUIDs(same_uuids),
        worker,
        taint_rules,
    )
    if off_the_bus := _off_the_bus(case):
        return [off_the_bus, check_nfd(case), check_taint(case)], case.counts
    links = [link(case) for link in _LINKS if case.devices or link not in _ABOUT_CARDS]
    named = {link.reason for link in failed(links)}
    others = (
        broken(
            problem.type,
            problem.reason,
            problem.message,
            f"kubectl describe gpunodestate {case.name}",
        )
        for problem in node_problems(view.state)
        if problem.type not in _HAVE_A_LINK and problem.reason not in named
    )
    manifests = (
        check_manifest(d, view.status) for d in view.manifests if only in ("", d.metadata.name)
    )
    checks = (check_blocked, check_repairs, check_layouts)
    work = (finding for check in checks for finding in check(case.devices))
    topology = () if only else describe_topology(case.report, case.devices)
    gone = check_missing(view, case.missing, taint_rules)
    return [*links, *topology, *others, *gone, *work, *manifests], case.counts


def _off_the_bus(case: Case) -> Finding | None:
    offered = [name for name, amount in case.counts.allocatable.items() if amount]
    if case.counts.remembered or case.counts.pci != 0 or not offered:
        return None
    message = (
        f"The node offers {some(offered)}, but has no NVIDIA card on its PCI bus. A GPU off the "
        "PCI bus, such as a Jetson's, is not covered: we do not record, check or isolate it."
    )
    return note("PCI", "NotCovered", message)
