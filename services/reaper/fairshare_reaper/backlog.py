"""Sorts a tenant's queued jobs by what they wait for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from fairshare.core.charging import estimate_ms
from fairshare.core.model import QueuedJob
from fairshare.pool import Contender, Pool

Reason = Literal["slot", "cap", "pause", "repair", "time"]
Depths = Mapping[tuple[int, str, str], int]


@dataclass(slots=True)
class Backlog:
    reasons: Counter[Reason] = field(default_factory=Counter)
    runnable: Counter[str] = field(default_factory=Counter)
    """By size, the jobs that would start at once if there were slots for them."""
    waited_ms: dict[str, int] = field(default_factory=dict)
    """By size, the longest wait of a lane's next job that nothing but a lack of slots holds back."""


def needs_counting(pool: Pool, tenant: Contender) -> bool:
    """Otherwise all of its queued jobs are in one lane or none is, and its counter says how many."""
    return len(tenant.heads) + (tenant.id in pool.with_delayed_jobs) > 1


def backlog_of(pool: Pool, tenant: Contender, depths: Depths) -> Backlog:
    """The room under the tenant's caps goes to its lanes in the order of their next jobs."""
    backlog, started, started_ms = Backlog(), 0, 0
    for job in sorted(tenant.heads, key=lambda job: (-job.priority, job.enqueue_seq)):
        depth = depths.get((tenant.id, job.type, job.size), tenant.queued)
        job_type = pool.rules.types.get(job.type)
        if tenant.terms.paused or job_type is None or job_type.paused or job.size not in pool.rules.sizes:
            backlog.reasons["pause"] += depth
            continue
        if pool.is_broken(job):
            backlog.reasons["repair"] += depth
            continue
        if _room(pool, tenant, job, 0, 0)[0] > 0:
            waited_ms = max(pool.now_ms - job.ready_at_ms, backlog.waited_ms.get(job.size, 0))
            backlog.waited_ms[job.size] = waited_ms
        room, cost_ms = _room(pool, tenant, job, started, started_ms)
        count = min(depth, room)
        started, started_ms = started + count, started_ms + count * cost_ms
        backlog.runnable[job.size] += count
        backlog.reasons["slot"] += count
        backlog.reasons["cap"] += depth - count
    backlog.reasons["time"] = max(tenant.queued - backlog.reasons.total(), 0)
    return backlog


def _room(pool: Pool, tenant: Contender, job: QueuedJob, started: int, started_ms: int) -> tuple[int, int]:
    """How many jobs like this one fit under the caps beside those `started`, and what each would book."""
    terms, running, room, cost_ms = tenant.terms, tenant.running + started, tenant.queued, 0
    if terms.max_running is not None:
        room = min(room, terms.max_running - running)
    if terms.max_inflight_ms is not None:
        account = tenant.account
        cost_ms = max(
            estimate_ms(pool.rules, account, job.type, job.size, job.declared_ms, job.timeout_ms), 1
        )
        fitting = (terms.max_inflight_ms - account.inflight_ms - started_ms) // cost_ms
        # A tenant's only job may start whatever it costs.
        room = min(room, fitting if running else max(fitting, 1))
    return max(room, 0), cost_ms
