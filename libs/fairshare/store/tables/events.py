"""Events, and their delivery to webhooks."""

from sqlalchemy import (
    BigInteger,
    Column,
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

from fairshare.store.tables.base import CHURNING, Key, Time, metadata, required, serial, singleton

# The outbox, written by submits and rounds.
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

# Its one row is the relay lock, under which it and the tables below are written; see `store.deliveries`.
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
