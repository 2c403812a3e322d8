"""The reaper's rounds: deadlines that have passed, and agents that have gone quiet."""

from dataclasses import dataclass

from fairshare.core.lifecycle import Stop
from fairshare.store.database import Connection, from_ms
from fairshare.store.rounds import reads
from fairshare.store.rounds.agents import silent_since_ms
from fairshare.store.rounds.round import Round, open_round


@dataclass(slots=True)
class Expired:
    assignments: int = 0
    leases: int = 0
    timeouts: int = 0
    missed_starts: int = 0
    silent_agents: int = 0
    dead_agents: int = 0
    more: bool = False
    """It reached its limit, so more may be overdue."""


async def expire(connection: Connection, limit: int) -> Expired:
    """Act on at most `limit` overdue attempts. Deadlines are read under the lock, as renewals are."""
    async with open_round(connection) as round_:
        overdue = await connection.fetch(
            f"""
            SELECT id FROM slots
            WHERE expires_at <= {from_ms("$1::bigint")} OR (
                timeout_at <= {from_ms("$1::bigint")} AND coalesce(stop_reason, '') NOT IN ('user', 'timeout')
            )
            LIMIT $2
            """,
            round_.now_ms,
            limit,
        )
        expired = Expired(more=len(overdue) == limit)
        for lease in await round_.leases([row[0] for row in overdue]):
            # An attempt whose lease ended before its timeout was lost, however late we notice.
            if lease.timeout_at_ms is not None and lease.timeout_at_ms <= min(
                round_.now_ms, lease.expires_at_ms
            ):
                round_.ask_stop(lease, Stop.TIMEOUT)
                expired.timeouts += 1
            if round_.expire(lease):
                expired.assignments += lease.started_at_ms is None
                expired.leases += lease.started_at_ms is not None
        await _expire_waits(round_, limit, expired)
        await _expire_agents(round_, expired)
    return expired


async def _expire_waits(round_: Round, limit: int, expired: Expired) -> None:
    """A job that has only just had leave to start may yet be handed back, so its deadline is kept a while."""
    await round_.flush()
    rows = await round_.connection.fetch(
        f"""
        DELETE FROM start_deadlines WHERE job_id = ANY(ARRAY(
            SELECT job_id FROM start_deadlines WHERE start_by <= {from_ms("$1::bigint")} AND (
                SELECT state = 'running' AND started_at > now() - interval '5 minutes'
                FROM jobs WHERE id = job_id
            ) IS NOT true
            ORDER BY start_by LIMIT $2
        ))
        RETURNING job_id
        """,
        round_.now_ms,
        limit,
    )
    if not rows:
        return
    expired.more |= len(rows) == limit
    jobs = await reads.unfinished_jobs(round_.connection, [row[0] for row in rows])
    late = [(job, slot_id) for job, slot_id in jobs if job.start_by_ms]
    if any(round_.scheduler.rules.types[job.type].features for job, _ in late):
        # So that the error can say if no agent supports the type.
        await round_.cache.load_fleet(round_.connection)
    for job, lease in await round_.with_leases(late):
        round_.miss_start(job, lease)
        expired.missed_starts += 1


async def _expire_agents(round_: Round, expired: Expired) -> None:
    row = await round_.connection.fetchrow(
        f"""
        WITH silent AS (
            UPDATE agents SET connected = false WHERE connected AND seen_at < {from_ms("$1::bigint")}
            RETURNING 1
        ),
        dead AS (
            DELETE FROM agents a WHERE NOT connected AND seen_at < {from_ms("$2::bigint")}
                AND NOT EXISTS (SELECT FROM slots WHERE agent_id = a.id AND job_id IS NOT NULL)
            RETURNING 1
        )
        SELECT (SELECT count(*) FROM silent), (SELECT count(*) FROM dead)
        """,
        silent_since_ms(round_),
        round_.now_ms - round(round_.settings.retention_seconds * 1000),
    )
    assert row is not None
    expired.silent_agents, expired.dead_agents = row
    if expired.silent_agents:
        round_.fleet_changed()
