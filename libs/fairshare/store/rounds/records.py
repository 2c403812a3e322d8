"""The rows that a round holds in memory. Times are milliseconds since the epoch, by Postgres's clock."""

from dataclasses import dataclass

from fairshare.core.lifecycle import State, Stop
from fairshare.core.model import Booking, QueuedJob, Terms
from fairshare.core.rests import Trial
from fairshare.store.changes import LaneChange


@dataclass(slots=True)
class Job(QueuedJob):
    state: State
    attempt: int
    failures: int
    preemptions: int
    max_attempts: int
    batch_id: str | None
    traceparent: str | None
    hand_backs: int
    start_within_ms: int | None
    start_by_ms: int | None
    """None if it has no deadline to start, or had started when it was read."""

    @property
    def place(self) -> LaneChange:
        """Its key in the table `queue`."""
        return self.tenant, self.type, self.size, -self.priority, self.enqueue_seq


@dataclass(slots=True)
class Lease:
    """A live attempt."""

    job: Job
    slot_id: int
    agent: str
    booking: Booking
    assigned_at_ms: int
    expires_at_ms: int
    started_at_ms: int | None = None
    stop: Stop | None = None
    stop_asked_at_ms: int | None = None
    cpu_ms: int = 0
    image_digest: str | None = None
    progress: bytes | None = None

    @property
    def timeout_at_ms(self) -> int | None:
        return None if self.started_at_ms is None else self.started_at_ms + self.job.timeout_ms

    @property
    def trial(self) -> Trial:
        return Trial(self.job.type, self.job.id, self.job.tenant, self.agent, self.assigned_at_ms)


@dataclass(slots=True)
class Ending:
    """What is known of how an attempt ended."""

    error: str | None = None
    permanent: bool = False
    cpu_ms: int = 0
    cpu_sampled: bool = False
    peak_memory_bytes: int | None = None
    exit_code: int | None = None
    result: bytes | None = None
    progress: bytes | None = None
    error_code: str | None = None
    retry_after_ms: int | None = None
    """The wait before the next attempt, in place of the type's backoff."""
    wasted_slot: bool = False
    """It never started, through the job's own fault, so its time in the slot is charged."""


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    tier: str
    terms: Terms
