"""The order among candidates: start-time fair queueing, or deficit round robin.

A ranking is an index over candidates. What it answers depends on which candidates it holds, never
on the order in which they came, so a replica that has just loaded them agrees with one that has not.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fairshare.core.fixed import BITS, ONE, TAG_BITS, span
from fairshare.core.model import Account, Group, QueuedJob, Terms
from fairshare.core.rules import Rules


@dataclass(slots=True, eq=False)
class Candidate:
    """An eligible tenant and the job that it puts forward, as they stood when it was ranked."""

    tenant: int
    terms: Terms
    account: Account
    job: QueuedJob
    estimate_ms: int
    weight: int
    handicap: int
    tag: int
    held: int


class Ranking(Protocol):
    """Holds at most one candidate for each tenant. It is asked only while it holds some."""

    def add(self, candidate: Candidate) -> None: ...

    def remove(self, tenant: int) -> None: ...

    def lowest_tag(self) -> int: ...

    def best(self, group: Group, position: int, free: int) -> Candidate: ...


def ranking_for(rules: Rules) -> Ranking:
    return FairQueueing(rules) if rules.quantum is None else deficit_round_robin(rules.quantum)


class KeyedRanking:
    """The lowest key wins, then the lowest tenant."""

    def __init__(self, key: Callable[[Candidate], int]) -> None:
        self._key = key
        self._entries: dict[int, tuple[int, int, Candidate]] = {}
        self._order: list[tuple[int, int, Candidate]] = []

    def add(self, candidate: Candidate) -> None:
        entry = self._entries[candidate.tenant] = self._key(candidate), candidate.tenant, candidate
        insort(self._order, entry)

    def remove(self, tenant: int) -> None:
        del self._order[bisect_left(self._order, self._entries.pop(tenant))]

    def lowest_tag(self) -> int:
        return self._order[0][0]

    def best(self, group: Group, position: int, free: int) -> Candidate:
        return self._order[0][2]


def deficit_round_robin(quantum: int) -> Ranking:
    """Tenants take turns, and each keeps its turn until its deficit for the round is spent.

    A round is a quantum of virtual time, and a deficit is the distance from a tag to the round's end.
    So an overdraft carries over, an idle tenant saves nothing, and empty rounds cost no work.
    """
    return KeyedRanking(lambda candidate: candidate.tag - candidate.tag % quantum)


SPREAD = 3

_Entry = tuple[int, int, int, int, int, int, Candidate]
"""The sort key (a tag or a need), minus the tier's rank, `enqueue_seq`, tenant, stride, lag, candidate."""


class FairQueueing:
    """Whole slots under or over the share first; then the lowest score; then tier and age.

        score  = start + position ** 2 * stride + the group's typical cost * lag
        stride = SPREAD * min(estimate, spread cap) / weight
        lag    = handicap / weight

    The square keeps the high slots from a wave of long jobs, however far behind it falls. A straight
    line as steep would put long jobs back on every slot, and so cost them part of their share.

    Candidates are kept by tag in bands of strides within a factor of two, and the window applies to
    each band. One window over all would fill up with expensive tenants that wait for a low position,
    and hide the cheap ones from the high positions.
    """

    def __init__(self, rules: Rules) -> None:
        self._spread = rules.spread
        self._cap_ms = rules.spread_cap_ms if rules.spread else 0
        self._window = rules.window
        self._entries: dict[int, tuple[_Entry, _Entry]] = {}
        self._bands: dict[int, list[_Entry]] = {}
        self._by_need: list[_Entry] = []
        """By slots per weight after one more, so those under their share come first."""
        self._weight = 0
        self._held = 0

    def add(self, candidate: Candidate) -> None:
        tenant, weight, estimate = candidate.tenant, candidate.weight, candidate.estimate_ms
        stride = span(SPREAD * (estimate if estimate < self._cap_ms else self._cap_ms), weight)
        lag = (candidate.handicap << TAG_BITS - BITS) // weight
        tier, seq = -candidate.terms.tier_rank, candidate.job.enqueue_seq
        by_tag = candidate.tag, tier, seq, tenant, stride, lag, candidate
        by_need = span(candidate.held + 1, weight), tier, seq, tenant, stride, lag, candidate
        self._entries[tenant] = by_tag, by_need
        insort(self._bands.setdefault(stride.bit_length(), []), by_tag)
        insort(self._by_need, by_need)
        self._weight += weight
        self._held += candidate.held

    def remove(self, tenant: int) -> None:
        by_tag, by_need = self._entries.pop(tenant)
        bits, candidate = by_tag[4].bit_length(), by_tag[-1]
        band = self._bands[bits]
        del band[bisect_left(band, by_tag)]
        if not band:
            del self._bands[bits]
        del self._by_need[bisect_left(self._by_need, by_need)]
        self._weight -= candidate.weight
        self._held -= candidate.held

    def lowest_tag(self) -> int:
        return min([band[0][0] for band in self._bands.values()])

    def best(self, group: Group, position: int, free: int) -> Candidate:
        if not self._spread:
            return self._best_by_tag(group, 0, ONE * ONE)
        slots, bias = free + self._held, position * position >> BITS
        return self._best_under_share(group, bias, slots) or self._best_by_tag(group, bias, slots)

    def _best_under_share(self, group: Group, bias: int, slots: int) -> Candidate | None:
        best, clock, typical_ms = None, group.clock, group.typical_ms
        for _, tier, seq, tenant, stride, lag, candidate in self._by_need[: self._window]:
            if candidate.weight * slots < (candidate.held + 1) * self._weight:
                break
            start = candidate.tag if candidate.tag > clock else clock
            rank = start + (bias * stride >> BITS) + typical_ms * lag, tier, seq, tenant, candidate
            if best is None or rank < best:
                best = rank
        return best[-1] if best else None

    def _best_by_tag(self, group: Group, bias: int, slots: int) -> Candidate:
        best = bound = None
        clock, typical_ms, total = group.clock, group.typical_ms, self._weight
        for bits, band in self._bands.items():
            least = bias << bits >> BITS + 1
            for tag, tier, seq, tenant, stride, lag, candidate in band[: self._window]:
                start = tag if tag > clock else clock
                if bound is not None and start + least > bound:
                    break
                score = start + (bias * stride >> BITS) + typical_ms * lag
                if bound is not None and score > bound:
                    continue
                over = candidate.held > 1 and (candidate.held - 1) * total >= candidate.weight * slots
                rank = over, score, tier, seq, tenant, candidate
                if best is None or rank < best:
                    best, bound = rank, None if over else score
        assert best is not None
        return best[-1]
