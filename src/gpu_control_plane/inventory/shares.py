"""Each holder's part of a card. The parts of one card never add up to more than the card."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache

from msgspec.structs import replace

from gpu_control_plane.api.device import Holder
from gpu_control_plane.api.hardware import MIG
from gpu_control_plane.api.names import POOL_RESOURCE_PREFIX
from gpu_control_plane.api.report import Report, ReportedCard, ReportedHolder
from gpu_control_plane.dra.claims import Claim
from gpu_control_plane.dra.join import JoinedCard
from gpu_control_plane.kube.core import Node

# Of 1c.3g.40gb, one slice computes; of 3g.40gb, three.
_COMPUTE_SLICES = re.compile(r"([1-9])[cg]\.")
_USUAL_COMPUTE_SLICES = 7
_SHARE = re.compile(r"([0-9]{1,9})/([1-9][0-9]{0,8})")
_REPLICAS = re.compile(r"[1-9][0-9]{0,5}")
_FINEST = 10**8


def holders_with_shares(
    card: ReportedCard, report: Report, node: Node, earlier: Iterable[Holder]
) -> tuple[Holder, ...]:
    if not (holds := report.holders_of(card)):
        return ()
    taken: Counter[str] = Counter()
    for held in holds:
        taken[held.unit] += held.slices
    known = {replace(holder, share=""): _fraction(holder.share) for holder in earlier}
    shares: defaultdict[Holder, Fraction] = defaultdict(Fraction)
    kept = {}
    for held in holds:
        slices, is_current = _slices_of_unit(held, report, node)
        size = _size(held, card.hardware.mig, taken[held.unit])
        # A plugin that does not say how it shares a unit has at least the slices that are held.
        shares[held.holder] += size * Fraction(held.slices, max(slices, taken[held.unit]))
        if not is_current and held.holder in known:
            kept[held.holder] = known[held.holder]
    final = shares | kept if sum((shares | kept).values()) <= 1 else shares
    total = max(sum(final.values()), 1)
    return tuple(sorted(replace(h, share=_text(share / total)) for h, share in final.items()))


def with_claim_holders(
    holders: Iterable[Holder], card: JoinedCard, mig: MIG, claims: Sequence[Claim]
) -> tuple[Holder, ...]:
    """A device plugin's holders stay. The pods on a device of the DRA driver have equal parts."""
    others, shares = [h for h in holders if not h.claim], defaultdict[Holder, Fraction](Fraction)
    for entry in card.names:
        sharing = {holder for claim in claims for holder in claim.holders_of(entry)}
        for holder in sharing:
            shares[holder] += (_part(entry.mig_profile, mig) or Fraction(1)) / len(sharing)
    others += (holder for holder in card.kept if replace(holder, share="") not in shares)
    left = max(1 - sum((_fraction(holder.share) for holder in others), Fraction()), Fraction())
    scale = min(left / (sum(shares.values()) or 1), Fraction(1))
    scaled = (replace(holder, share=_text(share * scale)) for holder, share in shares.items())
    return tuple(sorted((*others, *scaled)))


@lru_cache(maxsize=1024)
def as_number(share: str) -> float:
    return float(_fraction(share))


def _slices_of_unit(held: ReportedHolder, report: Report, node: Node) -> tuple[int, bool]:
    """And whether that is still so: a pod keeps its slices when its pool is deleted or replaced."""
    resource = held.holder.resource
    for offer in report.offers:
        if (offer.unit, offer.resource) == (held.unit, resource):
            return offer.slices or 1, not offer.waiting
    if resource.startswith(POOL_RESOURCE_PREFIX):
        return 1, False
    # Where NVIDIA's plugin renames what it shares, the plain name stands for whole cards.
    if node.status.capacity.get(f"{resource}.shared", "0") != "0":
        return 1, True
    replicas = node.metadata.labels.get(f"{resource.removesuffix('.shared')}.replicas", "")
    return int(replicas) if _REPLICAS.fullmatch(replicas) else 1, True


def _size(held: ReportedHolder, mig: MIG, taken: int) -> Fraction:
    """An instance counts by its compute slices."""
    if not mig.instances:
        return Fraction(1)
    profile = next((i.profile for i in mig.instances if i.uuid == held.unit), "")
    # Old drivers and GKE's plugin name only the card, so each instance counts the same.
    return _part(profile, mig) or min(Fraction(taken, len(mig.instances)), Fraction(1))


def _part(profile: str, mig: MIG) -> Fraction:
    """0 for what is no profile."""
    own = _compute_slices(profile)
    whole = max(map(_compute_slices, mig.profiles_supported), default=0) or _USUAL_COMPUTE_SLICES
    return Fraction(own, max(whole, own))


def _compute_slices(profile: str) -> int:
    return int(match[1]) if (match := _COMPUTE_SLICES.match(profile)) else 0


def _fraction(share: str) -> Fraction:
    match = _SHARE.fullmatch(share)
    return Fraction(int(match[1]), int(match[2])) if match else Fraction(1)


def _text(share: Fraction) -> str:
    share = share.limit_denominator(_FINEST)
    return "" if share == 1 else f"{share.numerator}/{share.denominator}"
