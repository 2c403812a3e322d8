"""What the API takes and gives about jobs."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, TypedDict

from msgspec import Raw, Struct, field

from fairshare.client.values import decode_value
from fairshare.core.lifecycle import FINAL_STATES, Outcome, State


class Reply(Struct, frozen=True):
    """Fields that a newer API adds are ignored."""


class NewJob(Struct, frozen=True, omit_defaults=True):
    """What is left out comes from the job's type."""

    type: str
    payload: Any = None
    size: str | None = None
    est_cpu_seconds: float | None = None
    timeout_seconds: float | None = None
    max_attempts: int | None = None
    priority: int | None = None
    run_at: datetime | None = None
    labels: dict[str, str] | None = None
    start_within_seconds: float | None = None


class JobOptions(TypedDict, total=False):
    size: str | None
    est_cpu_seconds: float | None
    timeout_seconds: float | None
    max_attempts: int | None
    priority: int | None
    run_at: datetime | None
    labels: dict[str, str] | None
    start_within_seconds: float | None


class JobFilter(TypedDict, total=False):
    """A job must be in any of the states, and match all the rest."""

    state: str | Sequence[str] | None
    type: str | None
    labels: Mapping[str, str] | None
    batch: str | None
    created_after: datetime | None
    created_before: datetime | None


class Job(Reply, frozen=True):
    """`payload`, `progress` and `result` are parsed when read. The `_json` fields are their bytes."""

    id: str
    tenant: str
    type: str
    size: str
    state: State
    attempt: int
    failures: int
    max_attempts: int
    cancel_requested: bool
    priority: int
    est_cpu_seconds: float | None
    timeout_seconds: float
    cpu_seconds: float
    batch_id: str | None
    retry_of: str | None
    error: str | None
    created_at: datetime
    run_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    labels: dict[str, str]
    payload_json: Raw = field(name="payload")
    progress_json: Raw = field(name="progress")
    result_json: Raw = field(name="result")
    start_within_seconds: float | None = None
    error_code: str | None = None

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.type} {self.state}>"

    @property
    def done(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def payload(self) -> Any:
        return decode_value(self.payload_json)

    @property
    def progress(self) -> Any:
        return decode_value(self.progress_json)

    @property
    def result(self) -> Any:
        return decode_value(self.result_json)


class Attempt(Reply, frozen=True):
    attempt: int
    outcome: Outcome | None
    stop_reason: str | None
    worker: str
    slot_size: str
    assigned_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    cpu_seconds: float
    cpu_sampled: bool
    slot_seconds: float
    charged_seconds: float | None
    peak_memory_bytes: int | None
    exit_code: int | None
    image_digest: str | None
    error: str | None
    error_code: str | None = None


class NewBatch(Reply, frozen=True):
    id: str
    job_ids: list[str]
    created: bool = True
    """False if an earlier call with the same idempotency key made it."""


class Batch(Reply, frozen=True):
    id: str
    total: int
    unfinished: int
    created_at: datetime
    finished_at: datetime | None
    counts: dict[str, int]


class BulkResult(Reply, frozen=True):
    count: int
    skipped: int = 0
    queue_full: int = 0
    """Jobs that a retry across tenants left out for want of room. Calling again takes them up."""


class Explanation(Reply, frozen=True):
    """The estimates are None unless the job is queued and nothing but time stands in its way."""

    id: str
    state: State
    message: str
    reason: str
    reasons: list[str]
    requeued_after: Outcome | None
    jobs_ahead: int
    jobs_ahead_is_exact: bool
    estimated_start: datetime | None
    estimated_wait_seconds: float | None
    tier: str
    weight: float
    base_weight: float
    usage_cpu_seconds: float
    running: int
    queued: int
    max_running: int | None
    fault: str | None = None
    """What is broken, while that holds the job back."""


class UsageFilter(TypedDict, total=False):
    """From `start` up to but not including `end`: UTC dates, or times on the hour."""

    start: date | None
    end: date | None
    group_by: Sequence[str]
    outcomes: Sequence[str]
    tenant: str | None
    """Only for the operator, who can name a deleted tenant too."""


class UsageRow(Reply, frozen=True, omit_defaults=True, kw_only=True):
    """Only the groups that were asked for are set."""

    day: date | None = None
    hour: datetime | None = None
    tenant: str | None = None
    tier: str | None = None
    type: str | None = None
    outcome: Outcome | None = None
    attempts: int
    cpu_seconds: float
    slot_seconds: float


class JobTypeOffer(Reply, frozen=True):
    """What a tenant may ask of a job type."""

    name: str
    size: str
    sizes: list[str]
    est_cpu_seconds: float
    timeout_seconds: float
    max_attempts: int
    payload_schema: dict[str, Any] | None
    paused: bool
    start_within_seconds: float | None = None


class Webhook(Reply, frozen=True):
    id: str
    url: str
    event_types: list[str]
    created_at: datetime


class NewWebhook(Webhook, frozen=True):
    secret: str

    def __repr__(self) -> str:
        return f"<NewWebhook {self.id}>"


class DeliveryFailure(Reply, frozen=True):
    event_id: int
    event_type: str
    subject_id: str
    failures: int
    error: str
    failed_at: datetime
    next_try_at: datetime | None
