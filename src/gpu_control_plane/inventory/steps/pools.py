"""Which pools a card is in, and whether the agent offers it there yet."""

from msgspec.structs import replace

from gpu_control_plane.api.device import GPUDevice, PoolMembership
from gpu_control_plane.api.pool import GPUPool
from gpu_control_plane.inventory.draft import Draft, with_status
from gpu_control_plane.inventory.eligibility import fits, matches, obstacle
from gpu_control_plane.inventory.sources.report import ReportedCard
from gpu_control_plane.kube.core import Node

_NO_OFFER = "The agent has not offered it yet. If that lasts, see the node's conditions."


def assign_pools(draft: Draft) -> Draft:
    labels = draft.node.metadata.labels
    here = [pool for pool in draft.view.cluster.pools if pool.spec.node_selector.matches(labels)]

    def step(device: GPUDevice) -> GPUDevice:
        card = draft.snapshot.reported(device.status.hardware)
        pools = tuple(
            _membership(pool, device, card) for pool in _winners(device, draft.node, here)
        )
        return device if pools == device.status.pools else with_status(device, pools=pools)

    return draft.with_devices(step)


def _winners(device: GPUDevice, node: Node, pools: list[GPUPool]) -> list[GPUPool]:
    """One pool for the whole card, or one for each profile of its instances."""
    if not pools or obstacle(device, node):
        return []
    by_profile: dict[str | None, GPUPool] = {}
    for pool in pools:
        if (
            pool.spec.mig_profile not in by_profile
            and matches(pool, device, node)
            and fits(pool, device.status.hardware)
        ):
            by_profile[pool.spec.mig_profile] = pool
    return sorted(by_profile.values(), key=lambda pool: pool.metadata.name)


def _membership(pool: GPUPool, device: GPUDevice, card: ReportedCard | None) -> PoolMembership:
    name, slices, profile = pool.metadata.name, pool.spec.slices_per_unit, pool.spec.mig_profile
    waiting = PoolMembership(name, pool.resource, slices, "Waiting", _NO_OFFER, profile)
    if card is None:
        # The agent goes on serving while its report is absent, so what it last said stands.
        earlier = (m for m in device.status.pools if m.terms() == waiting.terms())
        return next(earlier, waiting)

    answers = {
        offer.unit: offer.waiting
        for offer in card.offers
        if offer.resource == pool.resource and offer.slices in (None, slices)
    }
    units = device.status.hardware.units(profile)
    waits = {unit: answers.get(unit, _NO_OFFER) for unit in units}
    offered = [unit for unit in units if waits[unit] is None]
    used = sum(
        claim.slices
        for claim in card.claims
        if claim.unit in offered and claim.resource == pool.resource
    )
    # A card's instances are handed over one by one.
    message = next(filter(None, waits.values()), "")
    return replace(
        waiting,
        phase="Waiting" if message else "Offered",
        message=message,
        offered=len(offered) * slices,
        used=min(used, len(offered) * slices),
    )
