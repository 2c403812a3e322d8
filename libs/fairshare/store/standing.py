"""Where things stand in the pool and in one job's queue, for `explain` and the overview.

The cost grows with the slots and the tenants that have work, never with jobs or idle tenants.
"""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from fairshare.core.lifecycle import Outcome, State
from fairshare.core.model import Booking, Group, QueuedJob
from fairshare.store.database import Connection, to_ms
from fairshare.store.jobs import owned
from fairshare.store.workers import SLOT_STATE, TAKES_WORK, SlotState

COUNTED_AHEAD = 2_000
"""The most jobs of one lane that are counted one by one."""

_RECENT = 16

_decode_booking = msgspec.json.Decoder(Booking).decode
_decode_groups = msgspec.json.Decoder(dict[str, Group]).decode


class PoolSlot(NamedTuple):
    id: int
    agent_id: int
    size: str
    state: SlotState
    takes_work: bool
    tenant_id: int | None
    assigned_at_ms: int | None
    booking: Booking | None


class PoolAgent(NamedTuple):
    name: str
    features: frozenset[str]


class History(NamedTuple):
    """Sums over a tenant's latest completed attempts, and its latest submits."""

    slot_ms: int
    charged_ms: int
    submits: int
    first_submit_ms: int | None


@dataclass(slots=True)
class Subject:
    """The job to explain."""

    now_ms: int
    state: State
    last_outcome: Outcome | None
    last_error: str | None
    job: QueuedJob


class OwnLane(NamedTuple):
    """One of the tenant's lanes, and its jobs that go before the subject."""

    type: str
    size: str
    ahead: int
    declared_ms: list[int | None]
    """Of the first few of those."""
    first_seq: int
    last_seq: int


async def read_clocks(connection: Connection) -> tuple[int, dict[str, Group]]:
    """The time, and each group's virtual clock."""
    [(now_ms, groups)] = await connection.fetch(f"SELECT {to_ms('now()')}, groups FROM scheduler_state")
    return now_ms, _decode_groups(groups)


async def read_slots(connection: Connection, heartbeat_seconds: float) -> list[PoolSlot]:
    """Those that may be given work, and those that still have some."""
    rows = await connection.fetch(
        f"""
        SELECT s.id, a.id, s.size, {SLOT_STATE}, {TAKES_WORK}, s.tenant_id,
            {to_ms("s.assigned_at")}, s.booking
        FROM slots s JOIN agents a ON a.id = s.agent_id WHERE {TAKES_WORK} OR s.job_id IS NOT NULL
        """,
        heartbeat_seconds,
    )
    return [PoolSlot._make((*fields, booking and _decode_booking(booking))) for *fields, booking in rows]


async def read_agents(connection: Connection) -> dict[int, PoolAgent]:
    rows = await connection.fetch("SELECT id, name, features FROM agents WHERE connected")
    return {agent_id: PoolAgent(name, frozenset(features)) for agent_id, name, features in rows}


async def tenants_with_delayed_jobs(connection: Connection) -> list[int]:
    rows = await connection.fetch(
        """
        WITH RECURSIVE found (id) AS (
            SELECT min(tenant_id) FROM delayed
            UNION ALL
            SELECT (SELECT min(tenant_id) FROM delayed WHERE tenant_id > id) FROM found WHERE id IS NOT NULL
        )
        SELECT id FROM found WHERE id IS NOT NULL
        """
    )
    return [row[0] for row in rows]


async def count_lanes(connection: Connection, tenant_ids: list[int]) -> dict[tuple[int, str, str], int]:
    """The length of each of these tenants' lanes. Unlike the rest here, this reads an index entry a job."""
    rows = await connection.fetch(
        """
        SELECT t.id, lane.* FROM unnest((SELECT $1::bigint[])) AS t (id),
        LATERAL (SELECT type, size, count(*) FROM queue WHERE tenant_id = t.id GROUP BY type, size) lane
        """,
        tenant_ids,
    )
    return {(tenant_id, job_type, size): count for tenant_id, job_type, size, count in rows}


async def allow_pauses(connection: Connection) -> None:
    """For a transaction that holds no lock, and works long on one statement's rows before the next."""
    await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '60s'")


async def read_histories(connection: Connection, tenant_ids: list[int]) -> dict[int, History]:
    rows = await connection.fetch(
        f"""
        SELECT t.id, ran.*, sent.* FROM unnest((SELECT $1::bigint[])) AS t (id),
        LATERAL (
            SELECT coalesce(sum({to_ms("(finished_at - assigned_at)")}), 0)::bigint,
                coalesce(sum(charged_ms), 0)::bigint
            FROM (
                SELECT * FROM attempts WHERE tenant_id = ANY(ARRAY[t.id]) AND outcome = 'completed'
                ORDER BY tenant_id DESC, job_id DESC LIMIT {_RECENT}
            ) latest
        ) ran,
        LATERAL (
            SELECT count(*), {to_ms("min(created_at)")} FROM (
                SELECT created_at FROM jobs WHERE tenant_id = ANY(ARRAY[t.id])
                ORDER BY tenant_id DESC, id DESC LIMIT {_RECENT}
            ) latest
        ) sent
        """,
        tenant_ids,
    )
    return {tenant_id: History(*fields) for tenant_id, *fields in rows}


async def read_subject(connection: Connection, tenant_id: int, job_id: str) -> Subject | None:
    row = await connection.fetchrow(
        f"""
        SELECT {to_ms("now()")}, state, error,
            (SELECT outcome FROM attempts WHERE job_id = j.id ORDER BY attempt DESC LIMIT 1),
            id, tenant_id, type, size, priority, enqueue_seq, declared_ms, timeout_ms, {to_ms("ready_at")},
            overran
        FROM {owned("jobs", "j")}
        """,
        tenant_id,
        job_id,
    )
    if row is None:
        return None
    now_ms, state, error, outcome, *job = row
    return Subject(now_ms, State(state), outcome and Outcome(outcome), error, QueuedJob(*job))


async def read_own_lanes(connection: Connection, job: QueuedJob) -> list[OwnLane]:
    in_lane = "queue WHERE (tenant_id, type, size) = ($1, lane.type, lane.size)"
    ahead = f"{in_lane} AND (rank, enqueue_seq) < ($2, $3) ORDER BY rank, enqueue_seq"
    rows = await connection.fetch(
        f"""
        WITH RECURSIVE lane AS (
            (SELECT * FROM queue WHERE tenant_id = $1 ORDER BY type, size, rank, enqueue_seq LIMIT 1)
            UNION ALL
            SELECT next.* FROM lane, LATERAL (
                SELECT * FROM queue WHERE (tenant_id, type, size) > ($1, lane.type, lane.size)
                ORDER BY tenant_id, type, size, rank, enqueue_seq LIMIT 1
            ) next WHERE next.tenant_id = $1
        )
        SELECT type, size, (SELECT count(*) FROM (SELECT FROM {ahead} LIMIT {COUNTED_AHEAD}) counted),
            ARRAY(SELECT (SELECT declared_ms FROM jobs WHERE id = job_id) FROM {ahead} LIMIT {_RECENT}),
            enqueue_seq, (SELECT enqueue_seq FROM {in_lane} ORDER BY rank DESC, enqueue_seq DESC LIMIT 1)
        FROM lane
        """,
        *(job.tenant, -job.priority, job.enqueue_seq),
    )
    return [OwnLane(*row) for row in rows]
