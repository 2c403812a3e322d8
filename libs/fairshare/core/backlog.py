"""One tenant's queued jobs, and which of them it may put forward for a kind of slot."""

from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice

from fairshare.core.charging import estimate_ms
from fairshare.core.model import Account, QueuedJob, Terms
from fairshare.core.rules import Rules

EXPRESS_LOOKAHEAD = 16
"""How far into a lane an express slot looks for a short job."""

LaneKey = tuple[str, str]
"""A job type and a size."""


@dataclass(frozen=True, slots=True)
class Opening:
    """A kind of slot, by the jobs and tenants that it takes."""

    group: str
    lanes: frozenset[LaneKey]
    runnable: frozenset[LaneKey]
    """The lanes that any connected slot takes."""
    express_ms: int | None = None
    headroom: bool = False

    @property
    def kind(self) -> tuple[str, int | None, bool]:
        return self.group, self.express_ms, self.headroom


def _order(job: QueuedJob) -> tuple[int, int]:
    return -job.priority, job.enqueue_seq


@dataclass(slots=True)
class Backlog:
    terms: Terms
    account: Account
    lanes: dict[LaneKey, deque[QueuedJob]] = field(default_factory=dict)
    """No lane is empty."""
    barred: frozenset[str] = frozenset()
    """The types that it may not be given now."""

    def add(self, job: QueuedJob) -> None:
        lane = self.lanes.get((job.type, job.size))
        if lane is None:
            self.lanes[job.type, job.size] = deque((job,))
        elif job.priority <= lane[-1].priority and job.enqueue_seq > lane[-1].enqueue_seq:
            lane.append(job)
        else:
            insort(lane, job, key=_order)

    def remove(self, job: QueuedJob) -> None:
        lane = self.lanes[job.type, job.size]
        lane.remove(job)
        if not lane:
            del self.lanes[job.type, job.size]

    def discard(self, key: LaneKey, unwanted: Callable[[QueuedJob], bool]) -> None:
        if kept := deque(job for job in self.lanes.pop(key, ()) if not unwanted(job)):
            self.lanes[key] = kept

    def offer(self, rules: Rules, opening: Opening) -> tuple[QueuedJob, int] | None:
        """The job that this tenant puts forward, with its estimate, if it is eligible."""
        terms, held = self.terms, self.account.held
        if terms.paused or (opening.headroom and opening.group in held):
            return None
        if self.barred:
            allowed = frozenset(key for key in self.lanes if key[0] not in self.barred)
            opening = replace(opening, lanes=allowed & opening.lanes, runnable=allowed & opening.runnable)
        if opening.express_ms is None:
            job = self._first(opening.lanes)
        else:
            job = self._first_short(rules, opening, opening.express_ms)
        if job is None:
            return None
        if terms.max_running is not None:
            units = terms.max_running - sum(held.values())
            # The last unit is kept for the first job, or small jobs would starve a large one.
            if units < 1 or (units == 1 and job is not self._first(opening.runnable)):
                return None
        estimate = self._estimate_ms(rules, job, opening.group)
        if terms.max_inflight_ms is not None and not self._fits_in_flight(
            rules, opening, job, terms.max_inflight_ms - estimate
        ):
            return None
        return job, estimate

    def _first(self, keys: frozenset[LaneKey]) -> QueuedJob | None:
        first = None
        for key, lane in self.lanes.items():
            if key in keys and (first is None or _order(lane[0]) < _order(first)):
                first = lane[0]
        return first

    def _first_short(self, rules: Rules, opening: Opening, limit_ms: int) -> QueuedJob | None:
        short = []
        for key in opening.lanes.intersection(self.lanes):
            for job in islice(self.lanes[key], EXPRESS_LOOKAHEAD):
                if not job.overran and self._estimate_ms(rules, job, opening.group) < limit_ms:
                    short.append(job)
                    break
        return min(short, key=_order, default=None)

    def _fits_in_flight(self, rules: Rules, opening: Opening, job: QueuedJob, room_ms: int) -> bool:
        """One job is always allowed. One that passes the first job must leave room for that too."""
        first = self._first(opening.runnable)
        if first is not None and first is not job:
            return self.account.inflight_ms + self._estimate_ms(rules, first, first.size) <= room_ms
        return not self.account.held or self.account.inflight_ms <= room_ms

    def _estimate_ms(self, rules: Rules, job: QueuedJob, size: str) -> int:
        return estimate_ms(rules, self.account, job.type, size, job.declared_ms, job.timeout_ms)
