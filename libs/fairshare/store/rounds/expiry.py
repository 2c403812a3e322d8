"""The reaper's rounds: deadlines that have passed, and agents that have gone quiet."""

from dataclasses import dataclass

from fairshare.core.lifecycle import Stop
from fairshare.store.database import Connection, from_ms
from fairshare.store.rounds.agents import silent_since_ms
from fairshare.store.rounds.round import Round, open_round


@dataclass(slots=True)
class Expired:
    assignments: int = 0
    leases: int = 0
    timeouts: int = 0
    silent_agents: int = 0
    dead_agents: int = 0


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
        expired = Expired()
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
        await _expire_agents(round_, expired)
    return expired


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
