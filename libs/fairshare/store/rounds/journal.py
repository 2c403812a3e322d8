"""What a round did, turned into metrics, spans and log lines once it has committed.

Only the process that commits a change counts it, so sums over all replicas of all services are exact.
"""

from collections import Counter as Occurrences
from itertools import product
from operator import itemgetter

import structlog
from prometheus_client import Counter

from fairshare.core.lifecycle import FAILURES, FINAL_STATES, Outcome
from fairshare.monitoring import tracing
from fairshare.monitoring.tallies import Counts, Durations
from fairshare.store.rounds.cache import Cache
from fairshare.store.rounds.records import Lease
from fairshare.store.rounds.writes import Writes

log = structlog.get_logger()

_NS_PER_MS = 1_000_000
_STATE_OF_ENDED = itemgetter(3)

_WAITS = Durations(
    "fairshare_wait_seconds",
    "From when a job was free to start until it was assigned.",
    ["tier", "size"],
    (0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 900, 3_600, 14_400, 86_400),
)
_LOCK_WAITS = Durations("fairshare_lock_wait_seconds", "How long a round waited for the scheduler lock.")
_ROUNDS = Durations("fairshare_round_seconds", "How long a round held the scheduler lock, commit included.")
_ATTEMPTS = Counts("fairshare_attempts_total", "Attempts that ended.", ["tier", "outcome"])
_JOBS = Counts("fairshare_jobs_finished_total", "Jobs that reached a final state.", ["state"])
_CPU = Counts("fairshare_cpu_seconds_total", "CPU time of attempts that ended.", ["tier"], per_unit=1000)
_LOST = Counter("fairshare_leases_lost_total", "Running attempts whose lease ended without a result.")
FAILED_ROUNDS = Counter("fairshare_rounds_failed_total", "Rounds that did not commit, or may not have.")

_JOBS.values.update({(state,): 0 for state in FINAL_STATES})
_declared: list[object] = [None]


class Journal:
    """A round adds to these lists as it goes, which is all that it pays under the lock."""

    __slots__ = ("assigned", "closed", "writes")

    def __init__(self) -> None:
        self.assigned: list[Lease] = []
        self.closed: list[tuple[Lease, str, Outcome]] = []
        """Each with its tenant's tier."""
        self.writes: list[Writes] = []

    def publish(self, cache: Cache, now_ms: int, waited_ms: float, held_ms: float) -> None:
        _declare_series(cache)
        _LOCK_WAITS.observe((), waited_ms)
        _ROUNDS.observe((), held_ms)
        self._publish_assigned(cache, now_ms, held_ms)
        self._publish_closed(cache, now_ms)
        cpu = _CPU.values
        for writes in self.writes:
            for _, _, _, tier, _, _, cpu_ms, _ in writes.billed:
                cpu[tier,] += cpu_ms
            if writes.ended:
                for state, count in Occurrences(map(_STATE_OF_ENDED, writes.ended)).items():
                    if state in FINAL_STATES:
                        _JOBS.values[state,] += count

    def _publish_assigned(self, cache: Cache, now_ms: int, held_ms: float) -> None:
        tenants, observe = cache.tenants, _WAITS.observe
        for lease in self.assigned:
            job = lease.job
            waited_ms = now_ms - job.ready_at_ms
            observe((tenants[job.tenant].tier, job.size), waited_ms if waited_ms > 0 else 0)
            if job.traceparent and tracing.is_traced(job.traceparent):
                _trace_dispatch(cache, lease, job.traceparent, held_ms)

    def _publish_closed(self, cache: Cache, now_ms: int) -> None:
        attempts, completed = _ATTEMPTS.values, Outcome.COMPLETED
        for lease, tier, outcome in self.closed:
            attempts[tier, outcome] += 1
            if outcome is not completed:
                _note_setback(cache, lease, outcome)
            if (traceparent := lease.job.traceparent) and tracing.is_traced(traceparent):
                _trace_attempt(cache, lease, traceparent, outcome, now_ms)


def _declare_series(cache: Cache) -> None:
    policy = cache.catalog.policy
    if policy is _declared[0]:
        return
    _declared[0] = policy
    for tier in policy.tiers:
        _CPU.values[tier,] += 0
    for labels in product(policy.tiers, Outcome):
        _ATTEMPTS.values[labels] += 0
    for place in product(policy.tiers, policy.sizes):
        _WAITS.declare(place)


def _describe(cache: Cache, lease: Lease) -> tracing.Attributes:
    job = lease.job
    return {"job": job.id, "attempt": job.attempt, "tenant": cache.tenants[job.tenant].name, "type": job.type}


def _note_setback(cache: Cache, lease: Lease, outcome: Outcome) -> None:
    if outcome is Outcome.LOST:
        _LOST.inc()
    log.info(
        "attempt did not complete",
        **_describe(cache, lease),
        trace=tracing.trace_of(lease.job.traceparent),
        outcome=outcome,
        agent=lease.agent,
    )


def _trace_dispatch(cache: Cache, lease: Lease, traceparent: str, held_ms: float) -> None:
    job, assigned_at_ns = lease.job, lease.assigned_at_ms * _NS_PER_MS
    about = _describe(cache, lease) | {"tier": cache.tenants[job.tenant].tier, "size": job.size}
    queue = tracing.child("queue", traceparent, about)
    queue.started_at_ns = job.ready_at_ms * _NS_PER_MS
    queue.end(assigned_at_ns)
    attempt = tracing.attempt_context(traceparent, job.id, job.attempt)
    dispatch = tracing.child("dispatch", attempt, about | {"agent": lease.agent})
    dispatch.started_at_ns = assigned_at_ns
    dispatch.end(assigned_at_ns + round(held_ms * _NS_PER_MS))


def _trace_attempt(cache: Cache, lease: Lease, traceparent: str, outcome: Outcome, now_ms: int) -> None:
    figures: tracing.Attributes = {"outcome": outcome.value, "cpu_seconds": lease.cpu_ms / 1000}
    tracing.Span(
        "attempt",
        traceparent,
        tracing.attempt_context(traceparent, lease.job.id, lease.job.attempt),
        _describe(cache, lease) | figures | {"agent": lease.agent, "slot_size": lease.booking.group},
        started_at_ns=lease.assigned_at_ms * _NS_PER_MS,
        error=outcome.value if outcome in FAILURES or outcome is Outcome.TIMED_OUT else None,
    ).end(now_ms * _NS_PER_MS)
