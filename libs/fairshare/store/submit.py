"""Accepts many requests' jobs in one statement, without the scheduler lock.

Each tenant's `admissions` row is locked, in order of id, so a queue limit holds across replicas.

Ids are UUIDv7s whose first half is the statement's time, to the microsecond. A job's id and
its `created_at` therefore agree whatever the API's own clock says, and a range of times is a range
of ids. The second half is random for each request, and counts up through its jobs.
"""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from fairshare.store.columns import Columns
from fairshare.store.database import Connection, from_ms, transaction
from fairshare.store.notifications import Channel


class JobSpec(NamedTuple):
    """A job that has been checked, with its type's defaults filled in."""

    type: str
    size: str
    priority: int
    run_at_ms: int | None
    declared_ms: int | None
    timeout_ms: int
    max_attempts: int
    labels: str | None
    payload: bytes
    retry_of: str | None
    start_within_ms: int | None = None


@dataclass(slots=True)
class Submission:
    """One request: all of its jobs are accepted, or none."""

    tenant_id: int
    max_queued: int
    jobs: list[JobSpec]
    is_batch: bool = False
    key: str | None = None
    fingerprint: bytes | None = None
    traceparent: str | None = None
    # A UUID's variant bits, 10, as a signed integer, and 61 random bits, which leaves room to count.
    serial: int = field(default_factory=lambda: secrets.randbits(61) - 2**63)

    @property
    def retry_of(self) -> str | None:
        """A retry is always submitted alone."""
        return self.jobs[0].retry_of


@dataclass(slots=True)
class Accepted:
    created_at: datetime
    batch_id: str | None
    job_ids: list[str]


@dataclass(slots=True)
class Repeated:
    """The key was used before, by a request with this fingerprint that made this job or batch."""

    subject_id: str
    fingerprint: bytes


class Refusal(Enum):
    QUEUE_FULL = auto()
    TENANT_DELETED = auto()


Verdict = Accepted | Repeated | Refusal


_REQUESTS = Columns(
    "serial bigint, tenant_id bigint, max_queued int, total int, is_batch bool, key text, fingerprint bytea"
)
_JOBS = Columns(
    "serial bigint, number int, tenant_id bigint, traceparent text, type word, size word, priority int,"
    " run_at_ms bigint, declared_ms bigint, timeout_ms bigint, max_attempts int, labels text, payload bytea,"
    " retry_of uuid, start_within_ms bigint"
)

_NOW = "date_trunc('milliseconds', now())"
_HEAD = "(SELECT head FROM clock)"

_SUBMIT = f"""
    WITH clock AS (
        SELECT lpad(to_hex(((us / 1000) << 16) + (7 << 12) + us % 1000 * 4), 16, '0') AS head
        FROM (SELECT (extract(epoch FROM now()) * 1000000)::bigint AS us) t
    ),
    requests AS (
        SELECT *, ({_HEAD} || to_hex(serial))::uuid AS subject_id
        FROM {_REQUESTS.table("r", 1, hide_length=True)}
    ),
    locked AS (
        SELECT tenant_id, submitted - (SELECT dequeued FROM accounts WHERE tenant_id = a.tenant_id) AS queued
        FROM admissions a WHERE tenant_id = ANY(ARRAY(SELECT tenant_id FROM requests)) AND NOT closed
        ORDER BY tenant_id FOR NO KEY UPDATE {{skip}}
    ),
    -- Smallest first, so that a request too large for the room left takes none of it from the others.
    fitting AS (
        SELECT * FROM (
            SELECT *, sum(total) OVER (PARTITION BY tenant_id ORDER BY total, serial) AS added
            FROM requests JOIN locked USING (tenant_id)
        ) r WHERE queued + added <= max_queued
    ),
    claimed AS (
        INSERT INTO idempotency_keys (tenant_id, key, fingerprint, subject_id)
        SELECT tenant_id, key, fingerprint, subject_id FROM fitting WHERE key IS NOT NULL
        ON CONFLICT DO NOTHING RETURNING subject_id
    ),
    admitted AS (SELECT * FROM fitting WHERE key IS NULL OR subject_id IN (SELECT subject_id FROM claimed)),
    -- The rows exist. An upsert finds each by its key, where a join would depend on the statistics.
    counted AS (
        INSERT INTO admissions AS a (tenant_id, submitted)
        SELECT tenant_id, sum(total) FROM admitted GROUP BY 1
        ON CONFLICT (tenant_id) DO UPDATE SET submitted = a.submitted + excluded.submitted
    ),
    batched AS (
        INSERT INTO batches (id, tenant_id, created_at, total, unfinished)
        SELECT subject_id, tenant_id, {_NOW}, total, total FROM admitted WHERE is_batch
    ),
    made AS (
        INSERT INTO jobs (
            id, batch_id, tenant_id, traceparent, created_at, run_at, ready_at,
            type, size, priority, declared_ms, timeout_ms, max_attempts, labels, payload, retry_of,
            start_within_ms
        )
        SELECT ({_HEAD} || to_hex(serial + number))::uuid,
            CASE WHEN number > 0 THEN ({_HEAD} || to_hex(serial))::uuid END, tenant_id, traceparent,
            {_NOW}, {from_ms("run_at_ms")}, greatest({_NOW}, {from_ms("run_at_ms")}),
            type, size, priority, declared_ms, timeout_ms, max_attempts, labels::jsonb, payload, retry_of,
            start_within_ms
        FROM {_JOBS.table("j", 1 + len(_REQUESTS), hide_length=True)}
        WHERE serial = ANY(ARRAY(SELECT serial FROM admitted))
        RETURNING id, tenant_id, type, size, -priority AS rank, enqueue_seq, created_at, ready_at, labels,
            start_within_ms
    ),
    queued AS (
        INSERT INTO queue (tenant_id, type, size, rank, enqueue_seq, job_id)
        SELECT tenant_id, type, size, rank, enqueue_seq, id FROM made WHERE ready_at = created_at
    ),
    put_off AS (
        INSERT INTO delayed (job_id, tenant_id, ready_at)
        SELECT id, tenant_id, ready_at FROM made WHERE ready_at > created_at
    ),
    hurried AS (
        INSERT INTO start_deadlines (job_id, start_by)
        SELECT id, ready_at + start_within_ms * interval '1 ms' FROM made WHERE start_within_ms IS NOT NULL
    ),
    labelled AS (
        INSERT INTO job_labels (label, job_id, tenant_id)
        SELECT key || '=' || value, id, tenant_id FROM made, jsonb_each_text(labels) WHERE labels IS NOT NULL
    ),
    published AS (
        INSERT INTO events (tenant_id, created_at, subject_id, attempt, type)
        SELECT tenant_id, created_at, id, 0, 'job.queued' FROM made
    ),
    logged AS (
        INSERT INTO changes (body)
        SELECT json_build_object('lanes', json_agg(lane)) FROM (
            SELECT json_build_array(tenant_id, type, size, min(rank), min(enqueue_seq)) AS lane
            FROM made WHERE ready_at = created_at GROUP BY tenant_id, type, size
        ) lanes HAVING count(*) > 0
    )
    SELECT {_NOW}, {_HEAD}, ARRAY(SELECT serial FROM admitted), ARRAY(SELECT tenant_id FROM locked),
        ARRAY(SELECT tenant_id FROM fitting WHERE serial NOT IN (SELECT serial FROM admitted)),
        pg_notify('{Channel.WORK}', ''), pg_notify('{Channel.EVENTS}', '')
"""


_SUBMIT_BY_WAITING = {True: _SUBMIT.format(skip=""), False: _SUBMIT.format(skip="SKIP LOCKED")}


async def submit(
    connection: Connection, submissions: list[Submission], *, wait: bool = True
) -> list[Verdict | None]:
    """Call it outside a transaction. None means undecided: submit that one again.

    Without `wait`, so are those of a tenant whose row another transaction holds.
    """
    if not any(submission.retry_of for submission in submissions):
        return await _store(connection, submissions, wait)
    # Retries are rare, so they pay for a transaction and the statement stays short for the rest.
    async with transaction(connection):
        verdicts = await _store(connection, submissions, wait)
        made = (s for s, verdict in zip(submissions, verdicts, strict=True) if isinstance(verdict, Accepted))
        await _mark_retried(connection, [s.retry_of for s in made if s.retry_of])
    return verdicts


async def _store(connection: Connection, submissions: list[Submission], wait: bool) -> list[Verdict | None]:
    requests = [
        (s.serial, s.tenant_id, s.max_queued, len(s.jobs), s.is_batch, s.key, s.fingerprint)
        for s in submissions
    ]
    jobs = [
        (s.serial, number, s.tenant_id, s.traceparent, *job)
        for s in submissions
        for number, job in enumerate(s.jobs, int(s.is_batch))
    ]
    [(created_at, head, admitted, open_tenants, with_repeats, *_)] = await connection.fetch(
        _SUBMIT_BY_WAITING[wait], *_REQUESTS.arguments(requests), *_JOBS.arguments(jobs)
    )
    admitted = set(admitted)
    keys = [(s.tenant_id, s.key) for s in submissions if s.key and s.serial not in admitted]
    earlier = await find_keys(connection, keys) if keys else {}

    def verdict(submission: Submission) -> Verdict | None:
        if submission.serial in admitted:
            return _accepted(submission, created_at, head)
        if submission.tenant_id not in open_tenants:
            return Refusal.TENANT_DELETED if wait else None
        if submission.key and (repeated := earlier.get((submission.tenant_id, submission.key))):
            return repeated
        # A repeat beside it was counted as new, so there may be room after all.
        return None if submission.tenant_id in with_repeats else Refusal.QUEUE_FULL

    return [verdict(submission) for submission in submissions]


def _accepted(submission: Submission, created_at: datetime, head: str) -> Accepted:
    subject_id = _id(f"{head[:8]}-{head[8:12]}-{head[12:]}-", submission.serial + 2**64)
    if submission.is_batch:
        return Accepted(created_at, subject_id, batch_job_ids(subject_id, len(submission.jobs)))
    return Accepted(created_at, None, [subject_id])


def batch_job_ids(batch_id: str, total: int) -> list[str]:
    """In the order in which they were submitted, erased ones included."""
    first_half, serial = batch_id[:19], int(batch_id[19:].replace("-", ""), 16)
    return [_id(first_half, serial + number) for number in range(1, total + 1)]


def _id(first_half: str, serial: int) -> str:
    tail = f"{serial:x}"
    return f"{first_half}{tail[:4]}-{tail[4:]}"


def retry_key(job_id: str) -> str:
    """The idempotency key that says a job was retried. No caller's own can have a line break."""
    return f"retry\n{job_id}"


async def _mark_retried(connection: Connection, job_ids: list[str]) -> None:
    """Keep each job's `retry_key` for as long as the job, whatever becomes of its retry."""
    await connection.execute(
        """
        INSERT INTO idempotency_keys (tenant_id, key, fingerprint, subject_id)
        SELECT tenant_id, $2::text || id, '', id FROM jobs WHERE id = ANY($1::text[]::uuid[]) ORDER BY id
        ON CONFLICT (tenant_id, key) DO UPDATE SET subject_id = excluded.subject_id
        """,
        job_ids,
        retry_key(""),
    )


async def find_keys(connection: Connection, keys: list[tuple[int, str]]) -> dict[tuple[int, str], Repeated]:
    """What each of these tenants' idempotency keys was first used for."""
    rows = await connection.fetch(
        """
        SELECT k.* FROM unnest($1::bigint[], $2::text[]) AS r (tenant_id, key), LATERAL (
            SELECT tenant_id, key, subject_id, fingerprint FROM idempotency_keys
            WHERE tenant_id = r.tenant_id AND key = r.key LIMIT 1
        ) k
        """,
        [tenant_id for tenant_id, _ in keys],
        [key for _, key in keys],
    )
    return {(row[0], row[1]): Repeated(row[2], row[3]) for row in rows}
