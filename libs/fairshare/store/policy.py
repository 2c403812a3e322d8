"""The policy, job types and tenants' plans.

Write inside a transaction, after `lock_policy`, so that a check of one against the others holds.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import asyncpg

from fairshare.config.fields import STORED
from fairshare.config.job_type import JobType
from fairshare.config.policy import PolicySettings
from fairshare.config.tenant import TenantSettings
from fairshare.errors import SetupError
from fairshare.store.changes import Change, announce
from fairshare.store.database import Connection
from fairshare.store.notifications import Channel, notify

PLAN_COLUMNS = ", ".join(TenantSettings.model_fields)


@dataclass(frozen=True, slots=True)
class Catalog:
    """All stored settings but the tenants'."""

    policy: PolicySettings
    job_types: dict[str, JobType]
    prepare_secret: bytes


async def lock_policy(connection: Connection) -> None:
    await connection.execute("SELECT FROM policy FOR UPDATE")


async def allow_slow_transaction(connection: Connection) -> None:
    """Checking and writing a file of 100,000 tenants takes longer than a session's usual limits."""
    await connection.execute(
        "SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL tcp_user_timeout = '30s'"
    )


async def load_catalog(connection: Connection) -> Catalog:
    rows = await connection.fetch(
        "SELECT NULL, settings, prepare_secret FROM policy UNION ALL SELECT name, spec, NULL FROM job_types"
    )
    policy = next((row for row in rows if row[0] is None), None)
    if policy is None:
        raise SetupError("the database's policy table has lost its row; restore it from a backup")
    _, settings, prepare_secret = policy
    job_types = {
        name: JobType.model_validate_json(spec, context=STORED) for name, spec, _ in rows if name is not None
    }
    return Catalog(PolicySettings.model_validate_json(settings, context=STORED), job_types, prepare_secret)


async def save_policy(connection: Connection, policy: PolicySettings) -> None:
    settings = policy.model_dump_json(include=set(PolicySettings.model_fields))
    await connection.execute("UPDATE policy SET settings = $1, changed_at = now()", settings)
    await _announce(connection, Change(settings=True))


async def save_job_types(connection: Connection, job_types: Mapping[str, JobType]) -> None:
    await connection.execute(
        """
        INSERT INTO job_types (name, spec) SELECT * FROM unnest($1::text[], $2::json[])
        ON CONFLICT (name) DO UPDATE SET spec = excluded.spec
        """,
        list(job_types),
        [job_type.model_dump_json() for job_type in job_types.values()],
    )
    await _announce(connection, Change(settings=True))


async def count_connected_slots(connection: Connection) -> dict[str, int]:
    """By size."""
    rows = await connection.fetch(
        "SELECT size, count(*) FROM slots JOIN agents ON agents.id = agent_id WHERE connected GROUP BY size"
    )
    return {row["size"]: row["count"] for row in rows}


def plan_of(row: asyncpg.Record) -> TenantSettings:
    """From a row that has `PLAN_COLUMNS`."""
    return TenantSettings.model_construct(**{name: row[name] for name in TenantSettings.model_fields})


async def load_plans(connection: Connection, names: list[str]) -> dict[str, TenantSettings]:
    rows = await connection.fetch(
        f"SELECT name, {PLAN_COLUMNS} FROM tenants WHERE name = ANY($1) AND deleted_at IS NULL", names
    )
    return {row["name"]: plan_of(row) for row in rows}


async def save_plans(connection: Connection, plans: Mapping[str, TenantSettings]) -> dict[str, int]:
    """Create or replace tenants, and return their ids."""
    rows = await connection.fetch(
        f"""
        WITH saved AS (
            INSERT INTO tenants (name, {PLAN_COLUMNS})
            SELECT * FROM unnest(
                $1::text[], $2::text[], $3::float8[], $4::int[], $5::int[], $6::float8[], $7::bool[]
            )
            ON CONFLICT (name) WHERE deleted_at IS NULL DO UPDATE
            SET ({PLAN_COLUMNS}) = ({", ".join(f"excluded.{name}" for name in TenantSettings.model_fields)}),
                changed_at = now()
            RETURNING name, id, xmax = 0 AS is_new
        ),
        account AS (INSERT INTO accounts (tenant_id) SELECT id FROM saved WHERE is_new),
        admission AS (INSERT INTO admissions (tenant_id) SELECT id FROM saved WHERE is_new)
        SELECT name, id FROM saved
        """,
        list(plans),
        *([getattr(plan, name) for plan in plans.values()] for name in TenantSettings.model_fields),
    )
    ids = {row["name"]: row["id"] for row in rows}
    await _announce(connection, Change(tenants=list(ids.values())))
    return ids


async def _announce(connection: Connection, change: Change) -> None:
    await announce(connection, change)
    await notify(connection, Channel.SETTINGS)
