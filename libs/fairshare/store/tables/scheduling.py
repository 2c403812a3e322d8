"""What is written under the scheduler lock: accounts, the fleet, and attempts."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY

from fairshare.store.tables.base import CHURNING, Key, Time, metadata, required, serial, singleton

Table(
    "scheduler_state",
    metadata,
    *singleton(),
    required("groups", JSON, default="'{}'"),
    # A `core.rests.Rests`.
    required("rests", JSON, default="'{}'"),
)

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
    required("features", ARRAY(Text), default="'{}'"),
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
    Column("error_code", Text),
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

# Tells each dispatcher which parts of its cache are out of date; see `store.changes`.
# Submits and operators write to it too, without the lock.
Table(
    "changes",
    metadata,
    required("xid", BigInteger, default="pg_current_xact_id()::text::bigint"),
    required("created_at", Time, default="now()"),
    required("body", JSON),
    # Only there to make a key, without which a publication of all tables would forbid deletes.
    required("id", BigInteger, Identity()),
    PrimaryKeyConstraint("xid", "id"),
    # Rows live for minutes, so compressing one would be wasted time under the lock.
    postgresql_with={**CHURNING, "toast_tuple_target": 8_160},
)
