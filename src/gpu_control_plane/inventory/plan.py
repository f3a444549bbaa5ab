"""The plan for one node: a view, the settings and the time in; writes out."""

from datetime import datetime

from gpu_control_plane.api.names import KNOWN_LABEL, TAINT_ANNOTATION
from gpu_control_plane.api.settings import Settings
from gpu_control_plane.inventory import events
from gpu_control_plane.inventory.backups import write_backup
from gpu_control_plane.inventory.card_list import list_cards
from gpu_control_plane.inventory.decisions import next_expiry
from gpu_control_plane.inventory.draft import Draft, draft_device
from gpu_control_plane.inventory.last_known import last_known
from gpu_control_plane.inventory.node_deletion import plan_deleted_node, plan_recreated_node
from gpu_control_plane.inventory.record import forget, record
from gpu_control_plane.inventory.restore import (
    remove_restored,
    with_restored_cards,
    with_restored_uuids,
)
from gpu_control_plane.inventory.snapshot import take_snapshot
from gpu_control_plane.inventory.steps.approval import approve
from gpu_control_plane.inventory.steps.bootstrap import judge_stack, mark_known
from gpu_control_plane.inventory.steps.completeness import judge_completeness, report_missing
from gpu_control_plane.inventory.steps.dra import follow_dra, grace_ends
from gpu_control_plane.inventory.steps.health import assess_health
from gpu_control_plane.inventory.steps.isolation import isolate
from gpu_control_plane.inventory.steps.layouts import assign_layouts
from gpu_control_plane.inventory.steps.managed import mark_managed
from gpu_control_plane.inventory.steps.node import judge_node
from gpu_control_plane.inventory.steps.pools import assign_pools
from gpu_control_plane.inventory.steps.readiness import judge_readiness
from gpu_control_plane.inventory.steps.software import judge_software
from gpu_control_plane.inventory.steps.states import assign_states
from gpu_control_plane.inventory.view import NodeView
from gpu_control_plane.inventory.writes import (
    Plan,
    delete_devices,
    record_then_delete,
    write_devices,
    write_node,
)

STEPS = (
    mark_managed,
    approve,
    assess_health,
    follow_dra,
    assign_layouts,
    assign_pools,
    assign_states,
    judge_completeness,
    judge_software,
    report_missing,
    judge_readiness,
    isolate,
    mark_known,
    judge_stack,
    judge_node,
)


def plan_node(view: NodeView, settings: Settings, now: datetime) -> Plan:
    now = now.replace(microsecond=0)  # as Kubernetes writes its times
    plan = _plan_inventory(view, settings, now)
    if plan.writes:
        return plan
    # Backups follow what has been written, so they wait for the plan that finds nothing else to do.
    removal = remove_restored(view, settings, now)
    recheck_at = min(filter(None, (plan.recheck_at, removal.recheck_at)), default=None)
    return Plan((*write_backup(view), *removal.writes), recheck_at)


def _plan_inventory(view: NodeView, settings: Settings, now: datetime) -> Plan:
    retention = settings.inventory.retain_for

    # 1. Read what earlier plans established.
    last = last_known(view)
    if view.node is None:
        return plan_deleted_node(view, last, retention, now)
    if last.orphans:
        return plan_recreated_node(view, last, retention, now)

    # 2. Read the sources. Most nodes of a cluster have no cards and stop here.
    snapshot = take_snapshot(view.node, view, now)
    recorded = view.state or last.cards or last.kept
    metadata = view.node.metadata
    marked = TAINT_ANNOTATION in metadata.annotations or KNOWN_LABEL in metadata.labels
    if not (recorded or marked or snapshot.shows_cards() or snapshot.malformed):
        return Plan()

    # 3. Decide which cards the node has.
    name = metadata.name
    last = with_restored_uuids(last, view)
    listed = list_cards(name, last, snapshot, now)
    everyone = with_restored_cards(listed, view, last, settings, now)
    card_list, forgotten = forget(everyone, view, retention, now)

    # 4. Judge them and the node.
    devices = tuple(draft_device(card, view.node) for card in card_list.present)
    status = record(view.node, last, card_list, forgotten, retention, now)
    draft = Draft(view.node, view, snapshot, card_list, settings, now, devices, status)
    for step in STEPS:
        draft = step(draft)

    # 5. Write the differences, in an order that can be cut short anywhere without loss.
    replaced = (old for old, _ in card_list.replaced)
    misnamed = (card for card in card_list.present if card.name in card_list.misnamed)
    leaving = (*everyone.missing, *replaced, *misnamed, *card_list.virtual_functions)
    to_delete = [card.device for card in leaving]
    announced = events.on_state_status(draft, last.status)
    writes = (
        *write_node(draft, view.node),
        *write_devices(draft, last.status),
        *record_then_delete(name, view.state, draft.status, delete_devices(to_delete), announced),
    )
    expiry = next_expiry(
        (*status.decisions, *status.missing_devices, *status.reserved_names), retention, now
    )
    deadlines = (snapshot.agent_expires, expiry, grace_ends(draft))
    return Plan(writes, recheck_at=min(filter(None, deadlines), default=None))
