"""Which attempts to stop for tenants that have waited too long under their share.

A victim is over its share, and a waiter is a whole slot under its own or holds nothing. The slot
that moves therefore never leaves the victim entitled to take it back, so there are no loops.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import takewhile

from fairshare.core.fixed import span
from fairshare.core.model import Bars, Running
from fairshare.core.picking import Picker
from fairshare.core.ranking import Candidate
from fairshare.core.rules import Rules

MAX_PREEMPTIONS = 2


@dataclass(slots=True)
class _Holder:
    held: int = 0
    preemptible: list[Running] = field(default_factory=list)
    """The youngest last."""


def overdue(rules: Rules, picker: Picker, claimants: Container[int], now_ms: int) -> Iterator[Candidate]:
    """The waiters that may be under their share. It is not known yet who else holds slots."""
    if rules.preempt_after_ms is None or not picker.waiting.refresh(now_ms):
        return
    candidates = picker.waiting.candidates.values()
    total = sum(candidate.weight for candidate in candidates)
    for candidate in candidates:
        waited = now_ms - candidate.job.ready_at_ms >= rules.preempt_after_ms
        short = not candidate.held or candidate.weight * picker.slots >= (candidate.held + 1) * total
        if waited and short and candidate.tenant not in claimants:
            yield candidate


class Contest:
    """One group's ordinary slots, shared among all who hold them or wait for them."""

    def __init__(
        self,
        rules: Rules,
        running: Iterable[Running],
        waiting: Iterable[Candidate],
        standing: Callable[[int], tuple[int, int]],
        bars: Bars,
    ) -> None:
        """`standing` gives a tenant's weight and tag."""
        self._bars = bars
        self._window = rules.window
        self._after_ms = rules.preempt_after_ms or 0
        self._slots = 0
        self._holders: dict[int, _Holder] = defaultdict(_Holder)
        for attempt in sorted(running, key=lambda attempt: (attempt.started_at_ms, attempt.slot)):
            self._slots += 1
            if not attempt.stopping:
                holder = self._holders[attempt.tenant]
                holder.held += 1
                kind = rules.types.get(attempt.booking.type)
                if kind and kind.preemptible and attempt.started and attempt.preemptions < MAX_PREEMPTIONS:
                    holder.preemptible.append(attempt)
        self._standing = {tenant: standing(tenant) for tenant in self._holders}
        self._weight = sum(weight for weight, _ in self._standing.values())
        self._weight += sum(other.weight for other in waiting if other.tenant not in self._holders)

    def victims(self, waiters: Iterable[Candidate]) -> Iterator[tuple[int, int]]:
        """Pairs of a slot to stop and the tenant that gets it; one at most for each waiter."""
        for waiter in nsmallest(self._window, waiters, key=_neediest):
            most_over = sorted(self._holders, key=lambda tenant: (-self._holder_excess(tenant), tenant))
            for tenant in takewhile(lambda tenant: self._holder_excess(tenant) > 0, most_over):
                if victim := self._victim(waiter, tenant):
                    self._holders[tenant].held -= 1
                    self._holders[tenant].preemptible.remove(victim)
                    yield victim.slot, waiter.tenant
                    break

    def _excess(self, held: int, weight: int) -> int:
        """Slots over the share, times the total weight."""
        return held * self._weight - weight * self._slots

    def _holder_excess(self, tenant: int) -> int:
        return self._excess(self._holders[tenant].held, self._standing[tenant][0])

    def _victim(self, waiter: Candidate, tenant: int) -> Running | None:
        holder = self._holders[tenant]
        # An attempt that won its slot against an overdue waiter won it fairly. Its own booking may
        # have tipped the shares since, and stopping it for that would only undo each pick.
        before_ms = waiter.job.ready_at_ms + self._after_ms
        if self._excess(waiter.held + 1, waiter.weight) > 0:
            # Less than a whole slot under its share, so it must hold nothing and be behind in service.
            if waiter.held or waiter.tag > self._standing[tenant][1]:
                return None
            # A tenant's only slot goes just to a newer job, which the one stopped for it never is.
            if holder.held == 1:
                before_ms = waiter.job.ready_at_ms
        for attempt in reversed(holder.preemptible):
            if attempt.started_at_ms < before_ms and waiter.job.type not in self._bars.of_slot(attempt.slot):
                return attempt
        return None


def _neediest(waiter: Candidate) -> tuple[int, int, int]:
    return span(waiter.held, waiter.weight), waiter.tag, waiter.tenant
