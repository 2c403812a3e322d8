"""Jobs, their queues and their logs. Submits add to these tables, and never take the scheduler lock."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    PrimaryKeyConstraint,
    Table,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

from fairshare.store.tables.base import CHURNING, Key, Time, metadata, required

Table(
    "admissions",
    metadata,
    Column("tenant_id", BigInteger, ForeignKey("tenants.id"), primary_key=True, autoincrement=False),
    # A tenant has `submitted - accounts.dequeued` queued jobs. Two counters keep submits and rounds
    # from waiting for each other's row.
    required("submitted", BigInteger, default="0"),
    # Set when the tenant is deleted. It is on this row so that a submit waiting for the row sees it.
    required("closed", Boolean, default="false"),
    postgresql_with={"fillfactor": 50},
)

Table(
    "idempotency_keys",
    metadata,
    required("tenant_id", BigInteger),
    required("key", Key),
    required("fingerprint", LargeBinary),
    # The job or batch that the first request made.
    required("subject_id", Uuid),
    PrimaryKeyConstraint("tenant_id", "key"),
    Index("idempotency_keys_by_subject", "subject_id"),
)

# Each label of each job as `name=value`. Unlike an index on `jobs.labels`, it yields jobs in order.
Table(
    "job_labels",
    metadata,
    required("label", Key),
    required("job_id", Uuid),
    required("tenant_id", BigInteger),
    PrimaryKeyConstraint("label", "job_id"),
    Index("job_labels_by_tenant", "tenant_id", "label", "job_id"),
)

Table(
    "jobs",
    metadata,
    # UUIDv7, so that ids sort by creation time.
    Column("id", Uuid, primary_key=True),
    required("tenant_id", BigInteger),
    required("enqueue_seq", BigInteger, Identity()),
    required("created_at", Time),
    Column("run_at", Time),
    # When it last became, or will become, free to start.
    required("ready_at", Time),
    Column("started_at", Time),
    Column("finished_at", Time),
    Column("declared_ms", BigInteger),
    required("timeout_ms", BigInteger),
    # Summed over its ended attempts.
    required("cpu_ms", BigInteger, default="0"),
    Column("slot_id", BigInteger),
    required("priority", Integer, default="0"),
    required("max_attempts", Integer),
    required("attempt", Integer, default="0"),
    required("failures", Integer, default="0"),
    required("preemptions", Integer, default="0"),
    required("overran", Boolean, default="false"),
    required("type", Key),
    required("size", Key),
    required("state", Key, default="'queued'"),
    # A final state other than `completed`, so that an index can find those without covering `state`.
    Column("bad_ending", Key),
    Column("stop_reason", Key),
    Column("batch_id", Uuid),
    Column("retry_of", Uuid),
    Column("traceparent", Text),
    Column("labels", JSONB),
    Column("error", Text),
    # JSON as bytes: `jsonb` would respell numbers and refuse \u0000.
    required("payload", LargeBinary),
    Column("result", LargeBinary),
    Column("progress", LargeBinary),
    Column("start_within_ms", BigInteger),
    # How often since its last start it was handed back while others of its type started; see `core.rests`.
    Column("hand_backs", Integer),
    Column("error_code", Text),
    CheckConstraint(
        "(finished_at IS NULL) = (state IN ('queued', 'assigned', 'running'))", "finished_when_final"
    ),
    CheckConstraint("(slot_id IS NOT NULL) = (state IN ('assigned', 'running'))", "in_a_slot_when_live"),
    Index("jobs_by_tenant", "tenant_id", "id"),
    Index("jobs_by_type", "type", "id"),
    Index("jobs_by_tenant_and_type", "tenant_id", "type", "id"),
    Index("jobs_by_batch", "batch_id", "id", postgresql_where=text("batch_id IS NOT NULL")),
    Index("jobs_by_bad_ending", "bad_ending", "id", postgresql_where=text("bad_ending IS NOT NULL")),
    Index(
        "jobs_by_tenant_and_bad_ending",
        "tenant_id",
        "bad_ending",
        "id",
        postgresql_where=text("bad_ending IS NOT NULL"),
    ),
    postgresql_with={"fillfactor": 50},
)

Table(
    "batches",
    metadata,
    Column("id", Uuid, primary_key=True),
    required("tenant_id", BigInteger),
    required("created_at", Time),
    Column("finished_at", Time),
    required("total", Integer),
    required("unfinished", Integer),
    CheckConstraint("(finished_at IS NULL) = (unfinished > 0)", "finished_when_all_ended"),
    postgresql_with={"fillfactor": 70},
)

# Queued jobs that are free to start. One tenant's jobs of one type and size are a lane.
Table(
    "queue",
    metadata,
    required("tenant_id", BigInteger),
    required("type", Key),
    required("size", Key),
    # Minus the priority, so that a lane is one ascending range of the key.
    required("rank", Integer),
    required("enqueue_seq", BigInteger),
    required("job_id", Uuid),
    PrimaryKeyConstraint("tenant_id", "type", "size", "rank", "enqueue_seq"),
    postgresql_with=CHURNING,
)

# Queued jobs that wait for their `run_at` or a backoff. A round moves them to `queue` when due.
Table(
    "delayed",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    required("tenant_id", BigInteger),
    required("ready_at", Time),
    Index("delayed_by_time", "ready_at"),
    Index("delayed_by_tenant", "tenant_id"),
    postgresql_with=CHURNING,
)

# When each job with `start_within_ms` must have started. The row stays until then, whatever the job does.
Table(
    "start_deadlines",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    required("start_by", Time),
    Index("start_deadlines_by_time", "start_by"),
    postgresql_with=CHURNING,
)

Table(
    "logs",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    Column("first_byte", BigInteger, primary_key=True, autoincrement=False),
    required("data", LargeBinary),
)
