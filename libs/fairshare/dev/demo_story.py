"""Who takes part in the demo, and what each of them got, worked out from the jobs that the API lists."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from fairshare.config.policy import PolicySettings

SLOTS = 4
CPU_SECONDS = 0.3


@dataclass(frozen=True)
class Tenant:
    name: str
    tier: str
    colour: str
    jobs: int
    arrives_after_jobs: int
    """A count of finished jobs, not a time, so that the story is the same on a fast machine."""

    @property
    def weight(self) -> float:
        return PolicySettings().tiers[self.tier].weight


FLOOD = Tenant("flood", "bronze", "red", jobs=300, arrives_after_jobs=0)
RIVALS = (
    FLOOD,
    Tenant("birch", "silver", "cyan", jobs=24, arrives_after_jobs=8),
    Tenant("acme", "gold", "yellow", jobs=32, arrives_after_jobs=18),
)
"""Those with enough jobs to keep a backlog for a while, so that their shares can be compared."""
CAST = (*RIVALS, Tenant("solo", "free", "green", jobs=1, arrives_after_jobs=40))


class Job(msgspec.Struct):
    id: str
    tenant: str
    state: str
    cpu_seconds: float | None
    error: str | None
    created_at: datetime
    started_at: datetime | None

    @property
    def done(self) -> bool:
        return self.state == "completed"

    @property
    def holds_slot(self) -> bool:
        return self.state in ("assigned", "running")


def jobs_of(tenant: Tenant, jobs: list[Job]) -> list[Job]:
    return [job for job in jobs if job.tenant == tenant.name]


def cpu_seconds(jobs: list[Job]) -> float:
    return sum(job.cpu_seconds or 0 for job in jobs)


def waits_seconds(jobs: list[Job]) -> list[float]:
    """Of those that started, shortest first."""
    return sorted((job.started_at - job.created_at).total_seconds() for job in jobs if job.started_at)


def passed(tenant: Tenant, jobs: list[Job]) -> int:
    """How many older jobs were still waiting when the tenant's first one started."""
    starts = [(job.started_at, job.created_at) for job in jobs_of(tenant, jobs) if job.started_at]
    if not starts:
        return 0
    started, created = min(starts)
    older = (job for job in jobs if job.tenant != tenant.name and job.created_at < created)
    return sum(job.started_at is None or job.started_at > started for job in older)


def contested_shares(jobs: list[Job]) -> dict[Tenant, float]:
    """Each rival's part of the CPU used by the jobs that started while all of them had work waiting."""
    own = {tenant: jobs_of(tenant, jobs) for tenant in RIVALS}
    if not all(own.values()):
        return {}
    opened = max(its[0].created_at for its in own.values())
    starts = [[job.started_at for job in its if job.started_at] for its in own.values()]
    ran_dry = [max(times) for tenant, times in zip(own, starts, strict=True) if len(times) == tenant.jobs]

    def contested(job: Job) -> bool:
        start = job.started_at
        return start is not None and start >= opened and all(start <= closed for closed in ran_dry)

    used = {tenant: cpu_seconds(list(filter(contested, its))) for tenant, its in own.items()}
    total = sum(used.values())
    return {tenant: seconds / total for tenant, seconds in used.items()} if total else {}


def due_share(tenant: Tenant) -> float:
    return tenant.weight / sum(rival.weight for rival in RIVALS)
