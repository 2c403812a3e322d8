"""What the API takes and gives about tenants, keys, job types and workers."""

from datetime import datetime
from typing import Any, TypedDict

from fairshare.client.models import Reply


class Plan(TypedDict, total=False):
    """None takes a limit back to its tier's or the policy's."""

    tier: str
    multiplier: float
    max_running: int | None
    max_queued: int | None
    max_inflight_cpu_seconds: float | None
    paused: bool


class Tenant(Reply, frozen=True):
    name: str
    tier: str
    multiplier: float
    max_running: int | None
    max_queued: int | None
    max_inflight_cpu_seconds: float | None
    paused: bool
    created_at: datetime
    queued: int
    running: int


class NewKey(Reply, frozen=True):
    id: str
    key: str

    def __repr__(self) -> str:
        return f"<NewKey {self.id}>"


class Key(Reply, frozen=True):
    id: str
    hint: str
    created_at: datetime
    revoked_at: datetime | None


class JobType(Reply, frozen=True):
    name: str
    image: str
    command: list[str]
    size: str | None
    max_size: str | None
    est_cpu_seconds: float
    timeout_seconds: float
    max_attempts: int
    retry_backoff_seconds: float
    retry_backoff_max_seconds: float
    permanent_exit_codes: list[int]
    env: dict[str, str]
    secret_env: list[str]
    network: str | None
    prepare_url: str | None
    payload_schema: dict[str, Any] | None
    tiers: list[str] | None
    paused: bool
    escalate: bool
    preemptible: bool
    args: list[str] = []
    user: str | None = None
    workdir: str | None = None
    disk: int | None = None
    start_within_seconds: float | None = None


class Slot(Reply, frozen=True):
    number: int
    size: str
    state: str
    tenant: str | None
    job_id: str | None
    type: str | None
    attempt: int | None
    started_at: datetime | None
    cpu_seconds: float | None


class Worker(Reply, frozen=True):
    id: int
    name: str
    state: str
    draining: bool
    seen_at: datetime
    slots: list[Slot]


class Holding(Reply, frozen=True):
    tenant: str
    slots: int


class GroupOverview(Reply, frozen=True):
    """The slots of one size."""

    size: str
    slots: int
    idle: int
    assigned: int
    running: int
    stopping: int
    waiting_tenants: int
    tenants: list[Holding]


class TenantOverview(Reply, frozen=True):
    """Shares are parts of the busy slots."""

    name: str
    tier: str
    paused: bool
    weight: float
    base_weight: float
    usage_cpu_seconds: float
    running: int
    max_running: int | None
    queued: int
    share: float
    share_due: float


class TypeFault(Reply, frozen=True):
    """Something keeps a type's jobs from starting: on these workers, or for this many tenants."""

    type: str
    cause: str
    everywhere: bool
    workers: list[str]
    tenants: int
    since: datetime
    seen_at: datetime


class Overview(Reply, frozen=True):
    at: datetime
    running: int
    queued: int
    active_tenants: int
    groups: list[GroupOverview]
    tenants: list[TenantOverview]
    faults: list[TypeFault] = []
