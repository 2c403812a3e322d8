"""Billing totals, and ended jobs as a trace for the simulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from fairshare.store.database import Connection, to_ms, transaction

Dimension = Literal["day", "hour", "tenant", "tier", "type", "outcome"]

AMOUNTS = ("attempts", "cpu_seconds", "slot_seconds")
PAGE_ROWS = 10_000

_KEYS: dict[Dimension, str] = {
    "day": "usage_totals.hour::date",
    "hour": "usage_totals.hour",
    "tenant": "tenant_id",
    "tier": "tier",
    "type": "type",
    "outcome": "outcome",
}


@dataclass(frozen=True, slots=True)
class UsageQuery:
    group_by: Sequence[Dimension]
    start: datetime | None
    end: datetime | None
    outcomes: Sequence[str]
    """Empty for all."""


class TracedJob(NamedTuple):
    """`run_ms` and `cpu_ms` are its last attempt's, and None unless it ran and has ended."""

    id: str
    tenant: str
    tier: str
    max_running: int | None
    type: str
    size: str
    priority: int
    created_ms: int
    due_ms: int
    declared_ms: int | None
    run_ms: int | None
    cpu_ms: int | None


async def sum_usage(
    connection: Connection, query: UsageQuery, tenant_ids: Sequence[int] | None, after: Sequence[Any]
) -> tuple[list[Sequence[Any]], Sequence[Any]]:
    """A page of rows of the dimensions and then `AMOUNTS`, and the next page's `after`, empty at the end.

    No `tenant_ids` means all tenants.
    """
    shown = ", ".join(_KEYS[dimension] for dimension in query.group_by)
    shown = shown.replace("tenant_id", "(SELECT name FROM tenants WHERE id = tenant_id)")
    # The tenant leads, as in the index, so that a page stops early.
    keys = ", ".join(_KEYS[dimension] for dimension in sorted(query.group_by, key="tenant".__ne__))
    later = f"({keys}) > ({', '.join(f'${5 + n}' for n in range(len(after)))})" if after else "true"
    sums = f"""
        SELECT {shown}, sum(attempts)::bigint, sum(cpu_ms)::float8 / 1000, sum(slot_ms)::float8 / 1000, {keys}
        FROM usage_totals
        WHERE {"$1::bigint[] IS NULL" if tenant_ids is None else "tenant_id = ANY($1)"}
            AND hour >= coalesce($2::timestamptz, '-infinity')
            AND hour < coalesce($3::timestamptz, 'infinity')
            AND (cardinality($4::text[]) = 0 OR outcome = ANY($4)) AND {later}
        GROUP BY {keys} ORDER BY {keys} LIMIT {PAGE_ROWS}
    """
    # A plan for all arguments takes the range of hours to be narrow, and then reads every tenant's rows.
    async with transaction(connection, "BEGIN READ ONLY; SET LOCAL plan_cache_mode = force_custom_plan"):
        rows = await connection.fetch(sums, tenant_ids, query.start, query.end, query.outcomes, *after)
    width = len(query.group_by) + len(AMOUNTS)
    return [row[:width] for row in rows], rows[-1][width:] if len(rows) == PAGE_ROWS else ()


async def billable_tenants(connection: Connection, name: str | None, after_id: int, limit: int) -> list[int]:
    """The ids of all tenants, or of all that have had this name. Deleted ones are included."""
    rows = await connection.fetch(
        "SELECT id FROM tenants WHERE id > $2 AND ($1::text IS NULL OR name = $1) ORDER BY id LIMIT $3",
        *(name, after_id, limit),
    )
    return [row[0] for row in rows]


async def trace_jobs(connection: Connection, after_id: str, before_id: str, limit: int) -> list[TracedJob]:
    rows = await connection.fetch(
        f"""
        SELECT j.id, t.name, t.tier, t.max_running, j.type, j.size, j.priority, {to_ms("j.created_at")},
            {to_ms("greatest(j.created_at, j.run_at)")}, j.declared_ms,
            {to_ms("(a.finished_at - a.assigned_at)")}, a.cpu_ms
        FROM (SELECT * FROM jobs WHERE id > $1 AND id < $2 ORDER BY id LIMIT $3) j
        JOIN LATERAL (SELECT * FROM tenants WHERE id = j.tenant_id LIMIT 1) t ON true
        LEFT JOIN LATERAL (
            SELECT * FROM attempts
            WHERE job_id = j.id AND started_at IS NOT NULL AND j.finished_at IS NOT NULL
                AND t.deleted_at IS NULL
            ORDER BY attempt DESC LIMIT 1
        ) a ON true
        ORDER BY j.id
        """,
        *(after_id, before_id, limit),
    )
    return [TracedJob(*row) for row in rows]
