"""Erases jobs that ended longer ago than the retention period."""

from fairshare.store.database import Connection, from_ms, to_ms
from fairshare.store.erasure import erase_jobs
from fairshare.store.job_search import first_id_at

START = first_id_at(0)


async def erase_old_jobs(
    connection: Connection, retention_seconds: float, after: str, limit: int
) -> str | None:
    """Look at the `limit` oldest jobs after an id. Returns the id to go on from, or None at the end.

    No index covers `finished_at`, but ids sort by creation, and only a job that old can have ended that
    long ago. The cursor keeps old jobs that are still queued from being looked at in every batch.
    """
    cutoff_ms = max(
        0, await connection.fetchval(f"SELECT {to_ms('now()')}") - round(retention_seconds * 1000)
    )
    rows = await connection.fetch(
        f"SELECT id, finished_at < {from_ms('$1::bigint')} FROM jobs"
        " WHERE id > $2 AND id < $3 ORDER BY id LIMIT $4",
        *(cutoff_ms, after, first_id_at(cutoff_ms), limit),
    )
    if old := [job_id for job_id, is_old in rows if is_old]:
        await erase_jobs(connection, old)
    return rows[-1][0] if len(rows) == limit else None
