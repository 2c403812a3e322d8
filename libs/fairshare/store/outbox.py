"""Reads the outbox, the `events` table.

Ids are drawn before commit, so a lower id can appear after a higher one. A cursor may therefore move
only up to a *settled* id: one at or below which nothing more can appear. A writer locks the table
before it draws an id and until it has ended, so the newest id is settled once every transaction that
held the lock when that id was read is gone. Unlike a comparison of transaction ids, this survives a
dump and restore, and no long transaction on other tables holds it up.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from fairshare.store.database import Connection

PAGE_EVENTS = 200
PAGE_BYTES = 256 * 1024

NEWEST_ID = "(SELECT greatest((SELECT max(id) FROM events), pruned_through) FROM outbox)"

# The id up to which no webhook still needs the relay to look. Null with no webhooks.
RELAYED_THROUGH = """(
    SELECT greatest(relayed_through, pruned_through, start) FROM outbox,
        (SELECT min(after_event_id) AS start FROM webhooks WHERE deleted_at IS NULL) first
    WHERE start IS NOT NULL
)"""

_ENDS_JOB = "events.type IN ('job.completed', 'job.failed', 'job.cancelled', 'job.timed_out')"

_DESCRIBED = f"""
    SELECT events.id, events.type, events.created_at, events.subject_id, events.attempt,
        (SELECT name FROM tenants WHERE id = events.tenant_id),
        jobs.type, jobs.batch_id, jobs.labels, jobs.traceparent,
        CASE WHEN {_ENDS_JOB} THEN jobs.result END,
        CASE WHEN {_ENDS_JOB} THEN jobs.error END,
        CASE WHEN {_ENDS_JOB} THEN jobs.error_code END,
        CASE WHEN {_ENDS_JOB} THEN jobs.cpu_ms END,
        CASE WHEN events.type = 'batch.completed' THEN (
            SELECT total FROM batches WHERE id = events.subject_id
        ) END,
        CASE WHEN events.type = 'batch.completed' THEN (
            SELECT json_object_agg(state, count)
            FROM (SELECT state, count(*) FROM jobs WHERE batch_id = events.subject_id GROUP BY state) states
        ) END
    FROM chosen AS events
    LEFT JOIN LATERAL (SELECT * FROM jobs WHERE id = events.subject_id LIMIT 1) jobs ON true
    ORDER BY events.id
"""


class Event(NamedTuple):
    """What comes from the job or batch is None once that is erased. JSON is undecoded."""

    id: int
    type: str
    created_at: datetime
    subject_id: str
    attempt: int
    tenant: str
    job_type: str | None
    batch_id: str | None
    labels: str | None
    traceparent: str | None
    result: bytes | None
    error: str | None
    error_code: str | None
    cpu_ms: int | None
    batch_total: int | None
    batch_counts: str | None


class Head(NamedTuple):
    newest_id: int
    writers: frozenset[str]
    """The transactions that may yet commit a lower id."""


class Span(NamedTuple):
    pruned_through: int
    newest_id: int


async def read_head(connection: Connection) -> Head:
    # The statement's snapshot is older than its reading of the locks, which is the order needed.
    [(newest_id, writers)] = await connection.fetch(
        f"""
        SELECT {NEWEST_ID}, ARRAY(
            SELECT virtualtransaction FROM pg_locks
            WHERE relation = 'events'::regclass AND mode = 'RowExclusiveLock'
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        )
        """
    )
    return Head(newest_id, frozenset(writers))


async def read_span(connection: Connection) -> Span:
    [row] = await connection.fetch(f"SELECT pruned_through, {NEWEST_ID} FROM outbox")
    return Span(*row)


async def tenants_with_events(connection: Connection, after_id: int, through_id: int) -> list[int]:
    rows = await connection.fetch(
        "SELECT DISTINCT tenant_id FROM events WHERE id > $1 AND id <= $2", after_id, through_id
    )
    return [row[0] for row in rows]


async def read_page(
    connection: Connection, tenant_id: int | None, after_id: int, through_id: int
) -> list[Event]:
    """The next events of one tenant or of all, bounded in number and in the size of results and labels."""
    # With a plain `=`, a quiet tenant's read could use the primary key and pass over all others' events.
    scope = (
        "$1::bigint IS NULL AND id > $2 AND id <= $3 ORDER BY id"
        if tenant_id is None
        else "tenant_id = ANY(ARRAY[$1::bigint]) AND id > $2 AND id <= $3 ORDER BY tenant_id, id"
    )
    rows = await connection.fetch(
        f"""
        WITH sized AS (
            SELECT events.*, (
                SELECT coalesce(CASE WHEN {_ENDS_JOB} THEN length(result) END, 0)
                    + coalesce(octet_length(labels::text), 0)
                FROM jobs WHERE id = events.subject_id
            ) AS bytes
            FROM (SELECT * FROM events WHERE {scope} LIMIT {PAGE_EVENTS}) events
        ),
        chosen AS (
            SELECT * FROM (
                SELECT *, sum(bytes) OVER (
                    ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
                ) AS earlier_bytes
                FROM sized
            ) summed
            WHERE coalesce(earlier_bytes, 0) < {PAGE_BYTES}
        )
        {_DESCRIBED}
        """,
        tenant_id,
        after_id,
        through_id,
    )
    return [Event(*row) for row in rows]


async def read_events(connection: Connection, ids: Sequence[int]) -> dict[int, Event]:
    rows = await connection.fetch(
        f"WITH chosen AS (SELECT * FROM events WHERE id = ANY($1)) {_DESCRIBED}", ids
    )
    return {row[0]: Event(*row) for row in rows}


async def ended_among(connection: Connection, job_ids: Sequence[str]) -> list[str]:
    """Those that have ended or are erased."""
    rows = await connection.fetch(
        """
        SELECT job_id FROM unnest($1::uuid[]) AS job_id
        WHERE (SELECT finished_at IS NULL FROM jobs WHERE id = job_id) IS NOT true
        """,
        job_ids,
    )
    return [row[0] for row in rows]


async def lock_relay(connection: Connection) -> None:
    await connection.execute("SELECT FROM outbox FOR UPDATE")


async def prune_events(connection: Connection, retention_seconds: float, limit: int) -> int:
    """Delete the oldest events, up to the first that is too young or is still owed to a webhook."""
    await lock_relay(connection)
    pruned: int = await connection.fetchval(
        f"""
        WITH oldest AS (
            SELECT id, created_at FROM events WHERE id > (SELECT pruned_through FROM outbox)
            ORDER BY id LIMIT $2
        ),
        pruned AS (
            DELETE FROM events WHERE id <= least(
                (SELECT coalesce(max(id), 0) FROM oldest),
                (SELECT min(id) - 1 FROM oldest WHERE created_at > now() - make_interval(secs => $1)),
                (SELECT min(event_id) - 1 FROM deliveries),
                {RELAYED_THROUGH}
            )
            RETURNING id
        ),
        marked AS (
            UPDATE outbox SET pruned_through = greatest(pruned_through, (SELECT max(id) FROM pruned))
            WHERE EXISTS (SELECT FROM pruned)
        )
        SELECT count(*) FROM pruned
        """,
        retention_seconds,
        limit,
    )
    return pruned
