"""What each page shows. They read through the code of `status`, `explain`, `history` and `pods`."""

import asyncio
import contextlib
import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, NamedTuple

from gpu_control_plane.api.device import DEVICES, GPUDevice
from gpu_control_plane.api.history import HISTORIES, history_name
from gpu_control_plane.api.node_state import NODE_STATES
from gpu_control_plane.api.pool import POOLS
from gpu_control_plane.diagnosis.events import latest
from gpu_control_plane.diagnosis.live import Standing
from gpu_control_plane.diagnosis.overview import MISSING, ShownCard, shown_cards
from gpu_control_plane.diagnosis.owner import may_use
from gpu_control_plane.diagnosis.pods import EXPLAINED_PODS, ExplainedPod
from gpu_control_plane.diagnosis.problems import pool_problem
from gpu_control_plane.errors import Error
from gpu_control_plane.kube.core import NODES
from gpu_control_plane.kube.errors import KubeError, Refused
from gpu_control_plane.kube.names import DNS_LABEL
from gpu_control_plane.kube.objects import (
    Object,
    Query,
    Resource,
    in_natural_order,
    key_of,
    names_of,
)
from gpu_control_plane.operations import explain
from gpu_control_plane.operations.live import read_controller_doubts
from gpu_control_plane.operations.lookup import goes_by
from gpu_control_plane.operations.owner import NAMESPACE_METADATA, QUOTED_EVENTS, namespace_labels
from gpu_control_plane.operations.pods import list_pods
from gpu_control_plane.operations.reader import ClusterReader
from gpu_control_plane.web import drawings
from gpu_control_plane.web.actions import ACTIONS, Action, Target
from gpu_control_plane.web.cache import CachingClient
from gpu_control_plane.web.filters import Filters, has_every_word
from gpu_control_plane.web.fleet import Snapshot
from gpu_control_plane.web.rendering import path

MOST_ROWS = 200
_MOST_EVENTS, _EVENTS_SECONDS = 30, 0.3
# To explain a waiting pod reads the whole fleet, so a list does that only where it is quick.
_MOST_EXPLAINED, _SMALL_FLEET = 5, 200


class Page(NamedTuple):
    template: str
    values: Mapping[str, Any]
    status: int = HTTPStatus.OK


class Button(NamedTuple):
    action: Action
    command: str
    seen: str
    why_not: str


@dataclass(frozen=True)
class Visit:
    client: CachingClient
    target: Target
    snapshot: Snapshot | None
    """None for someone who may not read the record of the cards."""
    read_only: bool
    parameters: Mapping[str, str]

    def reader(self) -> ClusterReader:
        return ClusterReader(self.client, self.target.namespace)

    async def buttons(self, resource: Resource[Any], obj: Object) -> list[Button]:
        name, why_not = obj.metadata.name, ""
        if self.read_only:
            why_not = "This server was started with --read-only."
        elif not await self.client.may("patch", resource, name):
            why_not = f"You may not patch {resource.full_name}."
        return [
            Button(
                a,
                a.command(self.target, name, a.flag.upper()),
                obj.metadata.resource_version,
                why_not,
            )
            for a in ACTIONS.values()
            if a.resource is resource and a.applies(obj)
        ]


def not_found(what: str, name: str, known: Iterable[str], *folder: str) -> Page:
    known = list(known)
    near = [other for other in known if name.lower() in other][:5]
    # difflib takes seconds for a large fleet, so it gets the names that begin most alike.
    alike = sorted(known, key=lambda other: -sum(map(str.__eq__, other, name)))[:2000]
    near = near or difflib.get_close_matches(name.lower(), alike, 5, cutoff=0.5)
    links = [(other, path(*folder, *other.split("/"))) for other in near]
    return Page("not-found", {"what": what, "name": name, "near": links}, HTTPStatus.NOT_FOUND)


def fleet(snapshot: Snapshot, filters: Filters) -> Page:
    nodes, matches = snapshot.by_node, []
    if any(filters):
        taken = ((node, list(filter(filters.takes, cards))) for node, cards in nodes.items())
        nodes = {node: cards for node, cards in taken if cards}
        matches = [card for cards in nodes.values() for card in cards]
    namespaces = {holder.namespace for card in snapshot.cards for holder in card.holders}
    values = {"fleet": snapshot.fleet, "filters": filters, "nodes": nodes, "matches": matches}
    return Page("fleet", values | {"namespaces": sorted(namespaces)})


async def node(visit: Visit, snapshot: Snapshot, name: str) -> Page:
    found, state = await _named(visit, NODES, name), await _named(visit, NODE_STATES, name)
    if not (found or state):
        return not_found("node", name, snapshot.fleet.nodes, "nodes")
    explanation = await explain.node(visit.reader(), name) if found else None
    cards, reasons = await _cards_of(visit, snapshot, name)
    reader = visit.reader()
    about = Query("default", fields=f"involvedObject.kind=Node,involvedObject.name={name}")
    events = None
    with contextlib.suppress(TimeoutError):  # A large fleet's take a while, and go on loading.
        async with asyncio.timeout(_EVENTS_SECONDS):
            listed = await reader.all(QUOTED_EVENTS, about)
        events = latest(listed, lambda event: event.metadata.name)[:_MOST_EVENTS]
    values = {
        "name": name,
        "state": state,
        "remarks": [why for why, names in snapshot.fleet.set_aside.items() if name in names],
        "explanation": explanation,
        "cards": cards,
        "reasons": reasons,
        "links": drawings.links(explanation and explanation.view, datetime.now(UTC)),
        "events": events,
        "events_denied": reader.denied.get(QUOTED_EVENTS.kind),
        "buttons": await visit.buttons(NODES, found) if found else [],
    }
    return Page("node", values)


async def _named(visit: Visit, resource: Resource[Any], name: str) -> Any:
    found = await visit.reader().all(resource, Query(fields=f"metadata.name={name}"))
    return next(iter(found), None)


async def _cards_of(
    visit: Visit, snapshot: Snapshot, node: str
) -> tuple[list[ShownCard], dict[str, str | None]]:
    """As they are now, which a large fleet's snapshot may not be. Then the reason of each."""
    states = [*filter(None, [await _named(visit, NODE_STATES, node)])]
    names = (card.name for state in states for card in state.status.known_devices)
    devices = [*filter(None, [await _named(visit, DEVICES, name) for name in names])]
    standing = Standing(states, devices, snapshot.live_state)
    return shown_cards(states, devices), {d.metadata.name: standing.reason(d) for d in devices}


async def device(visit: Visit, snapshot: Snapshot, name: str) -> Page:
    """`name` may be a UUID or a serial number too."""
    known = [card for card in snapshot.cards if card.name == name]
    known = known or [card for card in snapshot.cards if goes_by(card.hardware, name)]
    if known[1:]:
        return Page("ambiguous", {"name": name, "cards": known})
    name = known[0].name if known else name
    found: GPUDevice | None = await _named(visit, DEVICES, name)
    owner = found.node_name if found else known[0].node if known else ""
    cards, reasons = await _cards_of(visit, snapshot, owner) if owner else ([], {})
    card = next((card for card in cards if card.name == name), None)

    reader = visit.reader()
    uuid = card and card.hardware.uuid
    history = await reader.one(HISTORIES, history_name(uuid)) if uuid else None
    if not (found or card):
        history = next(
            (h for h in await reader.all(HISTORIES) if goes_by(h.status.hardware, name)), None
        )
    if not (found or card or history):
        return not_found("card", name, (card.name for card in snapshot.cards), "devices")
    hardware = card.hardware if card else history.status.hardware if history else None
    present = found if found and found.has_card else None
    repair = present and present.status.repair
    values = {
        "name": name,
        "card": card,
        "is_missing": card is not None and card.state == MISSING,
        "device": present,
        "reason": reasons.get(name),
        "hardware": hardware,
        "explanation": await explain.device(visit.reader(), name) if found or card else None,
        "slices": drawings.mig_slices(hardware.mig) if hardware else [],
        "steps": drawings.repair_steps(repair) if repair else [],
        "entries": history.status.entries[::-1] if history else (),
        "history_denied": reader.denied.get(HISTORIES.kind),
        "buttons": await visit.buttons(DEVICES, present) if present else [],
    }
    return Page("device", values)


async def pools(visit: Visit) -> Page:
    found, tenant = in_natural_order(await visit.client.list(POOLS)), visit.client.default_namespace
    labels = await namespace_labels(visit.reader(), tenant)
    values = {
        "pools": [(pool, pool_problem(pool), may_use(pool, labels)) for pool in found],
        "tenant": tenant,
        "doubts": await read_controller_doubts(visit.reader()),
    }
    return Page("pools", values)


async def pool(visit: Visit, name: str) -> Page:
    everyone = await visit.client.list(POOLS)
    found = next((pool for pool in everyone if pool.metadata.name == name), None)
    if found is None:
        return not_found("pool", name, names_of(everyone), "pools")
    reader, tenant, selector = visit.reader(), visit.client.default_namespace, None
    if not may_use(found, None):
        selector = found.spec.namespace_selector
    namespaces = await reader.all(NAMESPACE_METADATA) if selector else []
    allowed = [n for n in namespaces if selector and selector.matches(n.metadata.labels)]
    cards = visit.snapshot.cards if visit.snapshot else ()
    members = [card for card in cards if any(member.name == name for member in card.pools)]
    values = {
        "pool": found,
        "problem": pool_problem(found),
        "selector": selector,
        "allowed": None if reader.denied else sorted(names_of(allowed)),
        "tenant": tenant,
        "may_use": may_use(found, await namespace_labels(visit.reader(), tenant)),
        "members": sorted(members, key=lambda card: card.node) if visit.snapshot else None,
        "doubts": await read_controller_doubts(visit.reader()),
    }
    return Page("pool", values)


async def pods(visit: Visit) -> Page:
    """Of every namespace for those who may see that, and of the context's for the rest."""
    client, search = visit.client, visit.parameters.get("q", "").strip()
    namespace = typed = visit.parameters.get("namespace", "").strip()
    if not (namespace or await client.may("list", EXPLAINED_PODS)):
        namespace = client.default_namespace
    worst = visit.snapshot.by_node if visit.snapshot else ()
    rank = {None: -1} | {node: place for place, node in enumerate(worst)}
    total = 0

    def choose(found: list[ExplainedPod]) -> list[ExplainedPod]:
        """Those that wait come first, then those on the worst nodes."""
        nonlocal total
        found = [
            p for p in found if has_every_word(search, f"{key_of(p)} {p.spec.node_name or ''}")
        ]
        total = len(found)
        found.sort(key=lambda p: (p.has_ended, rank.get(p.spec.node_name, len(rank)), key_of(p)))
        return found[:MOST_ROWS]

    values: dict[str, Any] = {"search": search, "scope": namespace, "typed": typed}
    values |= {"denial": "", "replaces_fleet": False}
    if typed and not re.fullmatch(DNS_LABEL, typed):
        return Page("pods", values | {"denial": f"{typed} is not the name of a namespace."})
    try:
        listing = await list_pods(client, namespace, visit.target.namespace, choose)
    except Error as error:
        if isinstance(error, KubeError):
            raise
        return Page("pods", values | {"denial": str(error.__cause__ or error)})
    waiting = [pod for pod in listing.pods if not pod.node and pod.phase == "Pending"]
    causes = {}
    for pod in waiting[:_MOST_EXPLAINED] if len(worst) <= _SMALL_FLEET else ():
        if explanation := await _explained(visit, pod.namespace, pod.name):
            causes[pod.namespace, pod.name] = explanation.links
    return Page("pods", values | {"listing": listing, "total": total, "causes": causes})


async def _explained(visit: Visit, namespace: str, name: str) -> explain.Explanation | None:
    """None for a pod that is not there."""
    if not await visit.client.find(EXPLAINED_PODS, name, namespace):
        return None
    return await explain.pod(visit.reader(), name, namespace)


async def pod(visit: Visit, namespace: str, name: str) -> Page:
    explanation = await _explained(visit, namespace, name)

    def choose(found: list[ExplainedPod]) -> list[ExplainedPod]:
        return [pod for pod in found if explanation is None or pod.metadata.name == name]

    try:
        listed = (await list_pods(visit.client, namespace, visit.target.namespace, choose)).pods
    except Error as error:
        if isinstance(error, KubeError) and not isinstance(error, Refused):
            raise
        listed = []
    if explanation is None:
        return not_found("pod", name, (pod.name for pod in listed), "pods", namespace)
    values = {"name": name, "scope": namespace, "explanation": explanation}
    return Page("pod", values | {"pod": next(iter(listed), None)})
