"""Agents and their slots, as operators see them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fairshare.store.changes import Change, announce
from fairshare.store.database import Connection
from fairshare.store.rounds.agents import MISSED_HEARTBEATS

WorkerState = Literal["connected", "draining", "leaving", "suspect", "disconnected"]
SlotState = Literal["idle", "assigned", "running", "stopping"]

# Of `agents a`, with the heartbeat interval in seconds as `$1`.
IS_HEARD = f"(a.connected AND a.seen_at > now() - make_interval(secs => {MISSED_HEARTBEATS} * $1::float8))"
TAKES_WORK = f"({IS_HEARD} AND NOT a.draining AND NOT a.leaving)"

_WORKER_STATE = f"""
    CASE WHEN {IS_HEARD} THEN
        CASE WHEN a.leaving THEN 'leaving' WHEN a.draining THEN 'draining' ELSE 'connected' END
    WHEN EXISTS (SELECT FROM slots WHERE agent_id = a.id AND job_id IS NOT NULL) THEN 'suspect'
    ELSE 'disconnected' END
"""

SLOT_STATE = """
    CASE WHEN s.job_id IS NULL THEN 'idle' WHEN s.stop_reason IS NOT NULL THEN 'stopping'
        WHEN s.started_at IS NULL THEN 'assigned' ELSE 'running' END
"""


@dataclass(slots=True)
class WorkerSlot:
    number: int
    size: str
    state: SlotState
    tenant: str | None
    job_id: str | None
    type: str | None
    attempt: int | None
    started_at: datetime | None
    cpu_seconds: float | None


@dataclass(slots=True)
class Worker:
    """An agent. It is `suspect` while it holds leases but is not heard from."""

    id: int
    name: str
    state: WorkerState
    draining: bool
    seen_at: datetime
    slots: list[WorkerSlot]


async def list_workers(
    connection: Connection, heartbeat_seconds: float, agent_id: int | None = None
) -> list[Worker]:
    rows = await connection.fetch(
        f"""
        SELECT a.id, a.name,
            {_WORKER_STATE},
            a.draining, a.seen_at,
            ARRAY(
                SELECT (
                    number, size, {SLOT_STATE}, (SELECT name FROM tenants WHERE id = s.tenant_id),
                    job_id::text, booking ->> 'type', attempt, started_at, cpu_ms::float8 / 1000
                )
                FROM slots s WHERE agent_id = a.id ORDER BY number
            )
        FROM agents a WHERE $2::bigint IS NULL OR a.id = $2 ORDER BY a.name
        """,
        heartbeat_seconds,
        agent_id,
    )
    return [Worker(*fields, *[[WorkerSlot(*slot) for slot in slots]]) for *fields, slots in rows]


async def count_workers(connection: Connection, heartbeat_seconds: float) -> dict[WorkerState, int]:
    rows = await connection.fetch(
        f"SELECT {_WORKER_STATE}, count(*) FROM agents a GROUP BY 1", heartbeat_seconds
    )
    return {row[0]: row[1] for row in rows}


async def set_draining(connection: Connection, agent_id: int, draining: bool) -> None:
    await connection.execute("UPDATE agents SET draining = $2 WHERE id = $1", agent_id, draining)
    await announce(connection, Change(fleet=True))
