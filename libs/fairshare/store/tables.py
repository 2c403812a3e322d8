"""The schema. Only the migrations change it; a test holds them equal to this metadata.

A job's row is updated three times on its way through. No index covers a column that those updates
change, so Postgres keeps each new version on the same page and touches no index. What must be found
by state has a narrow table of its own instead: `queue` and `delayed` for queued jobs, `slots` for
assigned and running ones. The busy tables have no foreign keys, which would lock a parent row for
each write; `fairshare check` verifies the references.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)

Time = DateTime(timezone=True)
Key = Text(collation="C")
"""Text that is compared byte by byte, which is faster and does not change with the system's locale."""

CHURNING = {"autovacuum_vacuum_scale_factor": 0, "autovacuum_vacuum_threshold": 5_000}


def required(name: str, kind: Any, *args: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, *args, nullable=False, server_default=text(default) if default else None)


def serial(name: str = "id") -> Column[Any]:
    return Column(name, BigInteger, Identity(), primary_key=True)


def singleton() -> tuple[Column[Any], CheckConstraint]:
    return Column("id", Boolean, primary_key=True, server_default=text("true")), CheckConstraint(
        "id", "one_row"
    )


# What operators configure

Table(
    "policy",
    metadata,
    *singleton(),
    required("settings", JSON, default="'{}'"),
    required("changed_at", Time, default="now()"),
    # Signs calls to job types' `prepare_url`.
    required(
        "prepare_secret", LargeBinary, default="uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())"
    ),
)

Table("job_types", metadata, Column("name", Key, primary_key=True), required("spec", JSON))

Table(
    "tenants",
    metadata,
    serial(),
    required("name", Key),
    required("tier", Key),
    required("multiplier", Double, default="1"),
    Column("max_running", Integer),
    Column("max_queued", Integer),
    Column("max_inflight_cpu_seconds", Double),
    required("paused", Boolean, default="false"),
    required("created_at", Time, default="now()"),
    required("changed_at", Time, default="now()"),
    # An erased tenant's row stays, to name its billing totals.
    Column("deleted_at", Time),
    # Whether the last of a deleted tenant's jobs is gone.
    required("erased", Boolean, default="false"),
    Index("tenants_to_erase", "id", postgresql_where=text("deleted_at IS NOT NULL AND NOT erased")),
    Index("tenants_name", "name", unique=True, postgresql_where=text("deleted_at IS NULL")),
)

Table(
    "api_keys",
    metadata,
    Column("id", Uuid, primary_key=True, server_default=text("gen_random_uuid()")),
    # Null for an app key.
    Column("tenant_id", BigInteger, ForeignKey("tenants.id")),
    required("hash", LargeBinary),
    # The key's last characters, by which its owner can tell it from others.
    required("hint", Text),
    required("created_at", Time, default="now()"),
    Column("revoked_at", Time),
    UniqueConstraint("hash"),
    Index("api_keys_by_tenant", "tenant_id"),
)

# Written by submits, which never take the scheduler lock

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

# Written only under the scheduler lock

Table("scheduler_state", metadata, *singleton(), required("groups", JSON, default="'{}'"))

Table(
    "accounts",
    metadata,
    Column("tenant_id", BigInteger, ForeignKey("tenants.id"), primary_key=True, autoincrement=False),
    # Jobs that left the state `queued`, less those that came back to it.
    required("dequeued", BigInteger, default="0"),
    # A `core.model.Account`.
    required("state", JSON, default="'{}'"),
    postgresql_with={"fillfactor": 40},
)

Table(
    "agents",
    metadata,
    serial(),
    # The certificate's common name, a slash, and the agent's own name.
    required("name", Key),
    # From its last Hello.
    required("instance", Text),
    required("host", Text, default="''"),
    required("hello_seq", BigInteger, default="0"),
    # Raised by each Hello. A stream with an older one gets no more work.
    required("epoch", BigInteger, default="1"),
    required("connected", Boolean, default="true"),
    # Set by an operator, and kept until the operator resumes the agent.
    required("draining", Boolean, default="false"),
    # Set by the agent as it shuts down.
    required("leaving", Boolean, default="false"),
    required("seen_at", Time, default="now()"),
    UniqueConstraint("name"),
    postgresql_with={"fillfactor": 50},
)

# A slot and the lease on it, if any: the row of a live attempt.
Table(
    "slots",
    metadata,
    serial(),
    required("agent_id", BigInteger, ForeignKey("agents.id", ondelete="CASCADE")),
    required("number", Integer),
    required("size", Key),
    Column("job_id", Uuid),
    Column("attempt", Integer),
    Column("tenant_id", BigInteger),
    Column("assigned_at", Time),
    Column("started_at", Time),
    # The deadline to acknowledge the assignment, and from Started on the lease's expiry.
    Column("expires_at", Time),
    Column("timeout_at", Time),
    Column("stop_reason", Key),
    Column("stop_asked_at", Time),
    Column("cpu_ms", BigInteger),
    Column("image_digest", Text),
    Column("progress", LargeBinary),
    # A `core.model.Booking`.
    Column("booking", JSON),
    UniqueConstraint("agent_id", "number"),
    postgresql_with={"fillfactor": 30},
)

# Attempts that have ended.
Table(
    "attempts",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    required("tenant_id", BigInteger),
    required("assigned_at", Time),
    Column("started_at", Time),
    required("finished_at", Time),
    required("cpu_ms", BigInteger),
    required("charged_ms", BigInteger),
    Column("peak_memory_bytes", BigInteger),
    Column("exit_code", Integer),
    required("cpu_sampled", Boolean),
    required("outcome", Key),
    required("tier", Key),
    required("agent", Key),
    required("slot_size", Key),
    Column("image_digest", Text),
    Column("error", Text),
    # Finds a tenant's completed jobs without passing over its queued ones.
    Index("attempts_completed", "tenant_id", "job_id", postgresql_where=text("outcome = 'completed'")),
)

# The sums of started attempts, by the UTC hour in which they ended. They outlive the attempts.
Table(
    "usage_totals",
    metadata,
    required("tenant_id", BigInteger),
    required("hour", Time),
    required("type", Key),
    required("tier", Key),
    required("outcome", Key),
    required("attempts", BigInteger),
    required("cpu_ms", BigInteger),
    required("slot_ms", BigInteger),
    PrimaryKeyConstraint("tenant_id", "hour", "type", "tier", "outcome"),
    Index("usage_totals_by_hour", "hour"),
    postgresql_with={"fillfactor": 70},
)

# Written by both

# Tells each dispatcher which parts of its cache are out of date; see `store.changes`.
Table(
    "changes",
    metadata,
    required("xid", BigInteger, default="pg_current_xact_id()::text::bigint"),
    required("created_at", Time, default="now()"),
    required("body", JSON),
    Index("changes_by_xid", "xid"),
    # Rows live for minutes, so compressing one would be wasted time under the lock.
    postgresql_with={**CHURNING, "toast_tuple_target": 8_160},
)

# The outbox.
Table(
    "events",
    metadata,
    serial(),
    required("tenant_id", BigInteger),
    required("created_at", Time),
    # The job, or for `batch.completed` the batch.
    required("subject_id", Uuid),
    required("attempt", Integer),
    required("type", Key),
    Index("events_by_tenant", "tenant_id", "id"),
)

Table(
    "logs",
    metadata,
    Column("job_id", Uuid, primary_key=True),
    Column("attempt", Integer, primary_key=True, autoincrement=False),
    Column("first_byte", BigInteger, primary_key=True, autoincrement=False),
    required("data", LargeBinary),
)

# Written under the relay lock, which is the one row of `outbox`; see `store.deliveries`

Table(
    "outbox",
    metadata,
    *singleton(),
    # Events up to this id have their rows in `deliveries`.
    required("relayed_through", BigInteger, default="0"),
    required("pruned_through", BigInteger, default="0"),
)

Table(
    "webhooks",
    metadata,
    Column("id", Uuid, primary_key=True),
    # Null for an operator's, which gets every tenant's events.
    Column("tenant_id", BigInteger),
    required("after_event_id", BigInteger),
    required("created_at", Time, default="now()"),
    # The row stays until the reaper has removed its deliveries.
    Column("deleted_at", Time),
    # No delivery is due before this. Null when none is owed.
    Column("due_at", Time),
    # The replica that makes its calls. With none, `held_until` is the end of a rest after failures.
    Column("holder", Uuid),
    required("held_until", Time, default="now()"),
    required("failures_in_a_row", BigInteger, default="0"),
    required("url", Text),
    required("secret", LargeBinary),
    Column("event_types", JSONB),
    Column("idempotency_key", Key),
    Index("webhooks_by_tenant", "tenant_id"),
    Index("webhooks_by_start", "after_event_id", postgresql_where=text("deleted_at IS NULL")),
    Index("webhooks_by_time", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    Index("webhooks_deleted", "deleted_at", postgresql_where=text("deleted_at IS NOT NULL")),
    postgresql_with={"fillfactor": 70},
)

# Events that a webhook has not acknowledged.
Table(
    "deliveries",
    metadata,
    required("event_id", BigInteger),
    required("webhook_id", Uuid),
    required("subject_id", Uuid),
    # The event's own time.
    required("created_at", Time),
    # Null once abandoned.
    Column("due_at", Time),
    Column("failed_at", Time),
    required("failures", Integer, default="0"),
    Column("error", Text),
    PrimaryKeyConstraint("event_id", "webhook_id"),
    Index("deliveries_by_subject", "subject_id", "webhook_id"),
    Index("deliveries_due", "webhook_id", "due_at", "event_id", postgresql_where=text("due_at IS NOT NULL")),
    Index("deliveries_failed", "webhook_id", "event_id", postgresql_where=text("failures > 0")),
    postgresql_with=CHURNING,
)
