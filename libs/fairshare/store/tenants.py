"""Finding tenants. Their plans are written by `store.policy`, and they are erased by `store.erasure`."""

from dataclasses import dataclass
from datetime import datetime

import asyncpg

from fairshare.config.tenant import TenantSettings
from fairshare.errors import NotFoundError
from fairshare.store.database import Connection
from fairshare.store.policy import PLAN_COLUMNS, plan_of

TENANT_COLUMNS = f"t.id, t.name, t.created_at, {PLAN_COLUMNS}"


@dataclass(frozen=True, slots=True)
class Tenant:
    id: int
    name: str
    created_at: datetime
    plan: TenantSettings


def tenant_of(row: asyncpg.Record) -> Tenant:
    """From a row that has `TENANT_COLUMNS`."""
    return Tenant(row["id"], row["name"], row["created_at"], plan_of(row))


async def find_tenants(connection: Connection, names: list[str]) -> dict[str, Tenant]:
    rows = await connection.fetch(
        f"SELECT {TENANT_COLUMNS} FROM tenants t WHERE name = ANY($1) AND deleted_at IS NULL", names
    )
    return {row["name"]: tenant_of(row) for row in rows}


def no_such_tenant(name: str) -> NotFoundError:
    return NotFoundError(f"no tenant {name!r}")


async def require_tenant(connection: Connection, name: str) -> Tenant:
    if tenant := (await find_tenants(connection, [name])).get(name):
        return tenant
    raise no_such_tenant(name)


async def list_tenants(connection: Connection, after_name: str, limit: int) -> list[Tenant]:
    rows = await connection.fetch(
        f"""
        SELECT {TENANT_COLUMNS} FROM tenants t WHERE name > $1 AND deleted_at IS NULL
        ORDER BY name LIMIT $2
        """,
        after_name,
        limit,
    )
    return [tenant_of(row) for row in rows]


async def count_jobs(connection: Connection, tenant_ids: list[int]) -> dict[int, tuple[int, int]]:
    """How many jobs each tenant has queued, and how many in slots."""
    rows = await connection.fetch(
        """
        SELECT tenant_id, submitted - dequeued, coalesce(live, 0)
        FROM admissions JOIN accounts USING (tenant_id)
        LEFT JOIN (SELECT tenant_id, count(*) AS live FROM slots WHERE tenant_id = ANY($1) GROUP BY 1) s
            USING (tenant_id)
        WHERE tenant_id = ANY($1)
        """,
        tenant_ids,
    )
    return {tenant_id: (queued, live) for tenant_id, queued, live in rows}
