"""What operators configure."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    text,
)

from fairshare.store.tables.base import Key, Time, metadata, required, serial, singleton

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
