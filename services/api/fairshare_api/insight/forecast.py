"""When a queued job should start. Pure arithmetic; times are milliseconds from now.

The job's turn comes at a known point in its group's virtual time: its tenant's tag, plus the cost of
its own jobs ahead over its weight. Until then each rival starts as many jobs as its own weight buys,
unless it runs out of jobs or is held by its cap. The job starts when the slots have taken all of those,
and not before its tenant's own cap has let its jobs ahead through.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

_PASSES = 4
_BISECTIONS = 24


@dataclass(frozen=True, slots=True)
class Flow:
    """One tenant's stream of jobs through the group."""

    start: float
    """Where its next job stands in virtual time."""
    stride: float
    """How far each job moves that."""
    slot_ms: float
    jobs: float
    """Those waiting; for the job's own tenant, those ahead of it."""
    jobs_per_ms: float = 0
    cap: int | None = None
    copies: float = 1
    """How many tenants it stands for, in a sample."""


@dataclass(frozen=True, slots=True)
class Openings:
    """When each of some slots, or some cap units, will next be free."""

    free_in_ms: Sequence[float]
    copies: float = 1

    def wait_ms(self, jobs_first: float, slot_ms: float) -> float:
        """Until one more job can start, after that many that each hold a slot so long."""
        needed, low = (jobs_first + 1) / self.copies, min(self.free_in_ms)
        high = low + math.ceil(needed) * slot_ms
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            starts = sum(1 + (middle - free) // slot_ms for free in self.free_in_ms if free <= middle)
            low, high = (low, middle) if starts >= needed else (middle, high)
        return high


def remaining_ms(expected_ms: float, elapsed_ms: float) -> float:
    """An attempt that is past its time is not about to end: the later it is, the longer it may go on."""
    return max(expected_ms - elapsed_ms, expected_ms / 5, (elapsed_ms - expected_ms) / 2)


def wait_ms(own: Flow, rivals: Sequence[Flow], slots: Openings, cap_units: Openings | None) -> float:
    for_cap_ms = cap_units.wait_ms(own.jobs, own.slot_ms) if cap_units else 0
    turn = own.start + own.jobs * own.stride
    # Rivals' arrivals and caps depend on the wait, so start from the longest and narrow it down.
    wait = math.inf
    for _ in range(_PASSES):
        starts = [(_starts_before(turn, wait, rival), rival.slot_ms) for rival in rivals]
        starts.append((own.jobs, own.slot_ms))
        jobs = sum(count for count, _ in starts)
        mean_ms = sum(count * slot_ms for count, slot_ms in starts) / jobs if jobs else own.slot_ms
        wait = max(slots.wait_ms(round(jobs), mean_ms), for_cap_ms)
    return wait


def _starts_before(turn: float, within_ms: float, rival: Flow) -> float:
    starts = max(0.0, math.ceil((turn - rival.start) / rival.stride))
    if within_ms < math.inf:
        starts = min(starts, rival.jobs + rival.jobs_per_ms * within_ms)
        if rival.cap is not None:
            starts = min(starts, rival.cap * (within_ms / rival.slot_ms + 0.5))
    return starts * rival.copies
