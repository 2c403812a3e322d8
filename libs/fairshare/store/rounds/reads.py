"""What a round reads. Each query costs in proportion to what it returns, whatever the tables hold."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from fairshare.config.tenant import TenantSettings
from fairshare.core.lifecycle import State, Stop
from fairshare.core.model import Account, Booking
from fairshare.core.rests import Rests, StoredRests
from fairshare.store import changes
from fairshare.store.changes import Change, Cursor, LaneChange
from fairshare.store.database import Connection, from_ms, to_ms
from fairshare.store.policy import PLAN_COLUMNS, plan_of
from fairshare.store.rounds.records import Job, Lease

_JOB_COLUMNS = f"""
    j.id, j.tenant_id, j.type, j.size, j.priority, j.enqueue_seq, j.declared_ms, j.timeout_ms,
    {to_ms("j.ready_at")}, j.overran, j.state, j.attempt, j.failures, j.preemptions, j.max_attempts,
    j.batch_id, j.traceparent, coalesce(j.hand_backs, 0), j.start_within_ms,
    CASE WHEN j.start_within_ms IS NOT NULL AND j.started_at IS NULL
        THEN {to_ms("greatest(j.created_at, j.run_at)")} + j.start_within_ms END
"""
_JOB_WIDTH = 20

_decode_account = msgspec.json.Decoder(Account).decode
_decode_booking = msgspec.json.Decoder(Booking).decode
_decode_rests = msgspec.json.Decoder(StoredRests).decode
_STATES = {state.value: state for state in State}


def _job(row: Iterable[Any]) -> Job:
    job = Job(*row)
    job.state = _STATES[job.state]
    return job


@dataclass(frozen=True, slots=True)
class Opening:
    """What every round reads first."""

    now_ms: int
    groups: str
    next_due_ms: int | None
    """When the next delayed job may start."""
    changes: list[Change]
    cursor: Cursor


async def opening(connection: Connection, since: Cursor | None) -> Opening:
    """The changes after `since`, but for those of the transaction that read `since`."""
    row = await connection.fetchrow(
        f"""
        SELECT {to_ms("clock_timestamp()")}, groups, (SELECT {to_ms("min(ready_at)")} FROM delayed),
            ARRAY(
                SELECT body::text FROM changes WHERE xid = ANY($1)
                UNION ALL SELECT body::text FROM changes WHERE xid >= $2 AND xid < $3
                UNION ALL SELECT body::text FROM changes WHERE xid >= $2 AND xid > $3
            ),
            pg_current_snapshot()::text, pg_current_xact_id()::text
        FROM scheduler_state WHERE id
        """,
        *((since.in_progress, since.first_unseen, since.own) if since else ([], None, None)),
    )
    assert row is not None
    now_ms, groups, next_due_ms, bodies, snapshot, xid = row
    return Opening(
        now_ms, groups, next_due_ms, list(map(changes.decode, bodies)), Cursor.parse(snapshot, xid)
    )


async def rests(connection: Connection) -> Rests:
    return Rests(_decode_rests(await connection.fetchval("SELECT rests FROM scheduler_state WHERE id")))


async def tenants(
    connection: Connection, ids: Collection[int]
) -> list[tuple[int, str, TenantSettings, Account]]:
    """An erased tenant comes back paused."""
    rows = await connection.fetch(
        f"""
        SELECT t.id, t.name, a.state, t.deleted_at IS NOT NULL, {PLAN_COLUMNS}
        FROM tenants t JOIN accounts a ON a.tenant_id = t.id WHERE t.id = ANY($1)
        """,
        ids,
    )
    plans: dict[tuple[object, ...], TenantSettings] = {}
    found = []
    for row in rows:
        # Most tenants share one of a few plans, and building one costs more than the rest of the row.
        if (plan := plans.get(key := row[3:])) is None:
            plan = plans[key] = plan_of(row).model_copy(update={"paused": row["paused"] or row[3]})
        found.append((row[0], row[1], plan, _decode_account(row[2])))
    return found


async def accounts(connection: Connection, ids: Collection[int]) -> list[tuple[int, Account]]:
    rows = await connection.fetch("SELECT tenant_id, state FROM accounts WHERE tenant_id = ANY($1)", ids)
    return [(tenant, _decode_account(state)) for tenant, state in rows]


async def leases(connection: Connection, slot_ids: Collection[int]) -> list[Lease]:
    rows = await connection.fetch(
        f"""
        SELECT {_JOB_COLUMNS}, s.id, a.name, s.booking, {to_ms("s.assigned_at")}, {to_ms("s.expires_at")},
            {to_ms("s.started_at")}, s.stop_reason, {to_ms("s.stop_asked_at")}, s.cpu_ms,
            s.image_digest, s.progress
        FROM slots s JOIN jobs j ON j.id = s.job_id JOIN agents a ON a.id = s.agent_id
        WHERE s.id = ANY($1)
        """,
        slot_ids,
    )
    found = []
    for row in rows:
        slot_id, agent, booking, assigned, expires, started, stop, *rest = row[_JOB_WIDTH:]
        job, booking = _job(row[:_JOB_WIDTH]), _decode_booking(booking)
        found.append(
            Lease(job, slot_id, agent, booking, assigned, expires, started, stop and Stop(stop), *rest)
        )
    return found


async def held_slots(connection: Connection) -> list[int]:
    return [row[0] for row in await connection.fetch("SELECT id FROM slots WHERE job_id IS NOT NULL")]


async def due_jobs(connection: Connection, now_ms: int, limit: int) -> tuple[list[str], int | None]:
    """Delayed jobs that may start now, and when the first of the others may."""
    rows = await connection.fetch(
        f"""
        (SELECT job_id, {to_ms("ready_at")} FROM delayed WHERE ready_at < {from_ms("($1::bigint + 0.5)")}
            ORDER BY ready_at LIMIT $2)
        UNION ALL
        SELECT NULL, {to_ms("min(ready_at)")} FROM delayed WHERE ready_at >= {from_ms("($1::bigint + 0.5)")}
        """,
        now_ms,
        limit,
    )
    ids = [job_id for job_id, _ in rows if job_id]
    return ids, now_ms if len(ids) == limit else next(due_ms for job_id, due_ms in rows if not job_id)


async def unfinished_jobs(connection: Connection, ids: Sequence[str]) -> list[tuple[Job, int | None]]:
    """Each with its slot, if it has one."""
    rows = await connection.fetch(
        f"SELECT {_JOB_COLUMNS}, j.slot_id FROM jobs j WHERE id = ANY($1::uuid[]) AND finished_at IS NULL",
        ids,
    )
    return [(_job(row[:_JOB_WIDTH]), row[_JOB_WIDTH]) for row in rows]


async def lane_heads(connection: Connection) -> list[LaneChange]:
    """The first place of every lane, by skipping through the index from one lane to the next."""
    rows = await connection.fetch(
        """
        WITH RECURSIVE head AS (
            (SELECT tenant_id, type, size, rank, enqueue_seq FROM queue ORDER BY 1, 2, 3, 4, 5 LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT tenant_id, type, size, rank, enqueue_seq FROM queue
                WHERE (tenant_id, type, size) > (head.tenant_id, head.type, head.size)
                ORDER BY 1, 2, 3, 4, 5 LIMIT 1
            ) next
        )
        SELECT * FROM head
        """
    )
    return [tuple(row) for row in rows]


async def lane_jobs(
    connection: Connection, wanted: Sequence[tuple[int, str, str, int, int, int]]
) -> list[Job]:
    """For each place and count, that many jobs from that place on."""
    rows = await connection.fetch(
        f"""
        SELECT {_JOB_COLUMNS}
        FROM unnest($1::bigint[], $2::text[], $3::text[], $4::int[], $5::bigint[], $6::int[])
                AS w (tenant_id, type, size, rank, enqueue_seq, count),
            LATERAL (
                SELECT job_id FROM queue q
                WHERE (q.tenant_id, q.type, q.size) = (w.tenant_id, w.type, w.size)
                    AND (q.rank, q.enqueue_seq) >= (w.rank, w.enqueue_seq)
                ORDER BY q.rank, q.enqueue_seq LIMIT w.count
            ) q,
            LATERAL (SELECT * FROM jobs WHERE id = q.job_id OFFSET 0) j
        """,
        *zip(*wanted, strict=True),
    )
    return [_job(row) for row in rows]


@dataclass(frozen=True, slots=True)
class FleetAgent:
    name: str
    epoch: int
    features: frozenset[str]
    slots: list[tuple[int, str]]
    """The id and size of each slot that may be given work."""


async def fleet(connection: Connection) -> dict[int, FleetAgent]:
    rows = await connection.fetch(
        """
        SELECT a.id, a.name, a.epoch, a.features, s.ids, s.sizes
        FROM agents a, LATERAL (
            SELECT array_agg(id ORDER BY number) AS ids, array_agg(size ORDER BY number) AS sizes
            FROM slots WHERE agent_id = a.id AND NOT (a.draining OR a.leaving)
        ) s
        WHERE a.connected ORDER BY a.id
        """
    )
    return {
        agent_id: FleetAgent(name, epoch, frozenset(features), list(zip(ids or (), sizes or (), strict=True)))
        for agent_id, name, epoch, features, ids, sizes in rows
    }
