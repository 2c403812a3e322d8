"""Reads jobs, their attempts and their batches, in the form that the API shows.

A `tenant_id` of None means any tenant, for operators.
"""

from collections.abc import Sequence
from datetime import datetime

import asyncpg
import msgspec
from msgspec import Raw

from fairshare.core.lifecycle import Outcome, State, Stop
from fairshare.store.database import Connection

NULL = Raw(b"null")
PAGE_BYTES = 4 * 2**20
"""`read_jobs` stops at the job whose payload, result, progress and labels pass this total."""


class Job(msgspec.Struct, gc=False):
    """`cpu_seconds` is summed over its attempts, the running one included.

    CPU that a lost attempt reports late changes no job; it shows in that attempt and in the usage.
    """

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
    start_within_seconds: float | None
    cpu_seconds: float
    batch_id: str | None
    retry_of: str | None
    error: str | None
    error_code: str | None
    created_at: datetime
    run_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    labels: dict[str, str]
    payload: Raw
    progress: Raw
    result: Raw


class Attempt(msgspec.Struct):
    """One dispatch of a job. `outcome` is null while it is in its slot."""

    attempt: int
    outcome: Outcome | None
    stop_reason: Stop | None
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
    error_code: str | None


class Batch(msgspec.Struct):
    """`counts` has every state, and leaves out erased jobs."""

    id: str
    total: int
    unfinished: int
    created_at: datetime
    finished_at: datetime | None
    counts: dict[str, int]


_JOB = """
    SELECT j.id, (SELECT name FROM tenants WHERE id = j.tenant_id), j.type, j.size, j.state, j.attempt,
        j.failures, j.max_attempts, j.stop_reason IS NOT NULL, j.priority, j.declared_ms::float8 / 1000,
        j.timeout_ms::float8 / 1000, j.start_within_ms::float8 / 1000,
        (j.cpu_ms + coalesce(s.cpu_ms, 0))::float8 / 1000, j.batch_id,
        j.retry_of, j.error, j.error_code, j.created_at, j.run_at, j.started_at, j.finished_at,
        j.labels, j.payload, coalesce(s.progress, j.progress), j.result
    FROM {jobs} LEFT JOIN LATERAL (SELECT * FROM slots WHERE id = j.slot_id LIMIT 1) s ON true
"""


def owned(table: str, alias: str, row_id: str = "$2") -> str:
    """SQL for the row with that id, if it belongs to the tenant `$1`.

    The `LIMIT` holds the plan to the primary key, however small the table was when last analysed.
    """
    return f"""(
        SELECT * FROM (SELECT * FROM {table} WHERE id = {row_id} LIMIT 1) found
        WHERE $1::bigint IS NULL OR tenant_id = $1
    ) {alias}"""


_decode_labels = msgspec.json.Decoder(dict[str, str]).decode


def _job(row: asyncpg.Record) -> Job:
    *fields, labels, payload, progress, result = row
    documents = (Raw(document) if document else NULL for document in (payload, progress, result))
    job = Job(*fields, *(_decode_labels(labels) if labels else {}, *documents))
    job.state = State(job.state)
    return job


async def get_job(connection: Connection, tenant_id: int | None, job_id: str) -> Job | None:
    row = await connection.fetchrow(_JOB.format(jobs=owned("jobs", "j")), tenant_id, job_id)
    return None if row is None else _job(row)


async def read_jobs(connection: Connection, tenant_id: int | None, job_ids: Sequence[str]) -> list[Job]:
    """The first of these jobs, in this order: as many as fit `PAGE_BYTES`, and at least one."""
    sized = f"""(
        SELECT j.*, n, sum(
            length(payload) + coalesce(length(result), 0) + coalesce(length(progress), 0)
                + coalesce(octet_length(labels::text), 0)
        ) OVER (
            ORDER BY n ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS earlier_bytes
        FROM unnest((SELECT $2::text[])::uuid[]) WITH ORDINALITY AS wanted (id, n),
            LATERAL {owned("jobs", "j", "wanted.id")}
    ) j"""
    rows = await connection.fetch(
        f"{_JOB.format(jobs=sized)} WHERE coalesce(earlier_bytes, 0) < {PAGE_BYTES} ORDER BY n",
        tenant_id,
        job_ids,
    )
    return [_job(row) for row in rows]


async def list_attempts(
    connection: Connection, tenant_id: int | None, job_id: str, after_attempt: int, limit: int
) -> list[Attempt] | None:
    """None if there is no such job."""
    rows = await connection.fetch(
        f"""
        SELECT a.* FROM {owned("jobs", "j")} LEFT JOIN LATERAL (
            (
                SELECT attempt, outcome, NULL, agent, slot_size, assigned_at, started_at, finished_at,
                    cpu_ms::float8 / 1000, cpu_sampled, {_seconds("finished_at - started_at")},
                    charged_ms::float8 / 1000, peak_memory_bytes, exit_code, image_digest, error, error_code
                FROM attempts WHERE job_id = j.id AND attempt > $3 ORDER BY attempt LIMIT $4
            )
            UNION ALL
            SELECT attempt, NULL, stop_reason, name, size, assigned_at, started_at, NULL,
                coalesce(cpu_ms, 0)::float8 / 1000, false, {_seconds("now() - started_at")},
                NULL, NULL, NULL, image_digest, NULL, NULL
            FROM slots JOIN agents ON agents.id = agent_id WHERE slots.id = j.slot_id AND attempt > $3
        ) a ON true
        ORDER BY 1 LIMIT $4
        """,
        *(tenant_id, job_id, after_attempt, limit),
    )
    return [Attempt(*row) for row in rows if row[0] is not None] if rows else None


def _seconds(interval: str) -> str:
    return f"round(greatest(extract(epoch FROM {interval}), 0), 3)::float8"


async def get_batch(connection: Connection, tenant_id: int | None, batch_id: str) -> Batch | None:
    row = await connection.fetchrow(
        f"""
        SELECT id, total, unfinished, created_at, finished_at,
            ARRAY(SELECT (state, count(*)) FROM jobs WHERE batch_id = $2 GROUP BY state)
        FROM {owned("batches", "b")}
        """,
        tenant_id,
        batch_id,
    )
    if row is None:
        return None
    *fields, counts = row
    return Batch(*fields, *[dict.fromkeys(map(str, State), 0) | dict(counts)])
