"""Erases jobs that ended longer ago than the retention period."""

from fairshare.store.database import Connection
from fairshare.store.erasure import erase_jobs

START = "00000000-0000-0000-0000-000000000000"


async def erase_old_jobs(
    connection: Connection, retention_seconds: float, after: str, limit: int
) -> str | None:
    """Look at the `limit` oldest jobs after an id. Returns the id to go on from, or None at the end.

    No index covers `finished_at`, but ids sort by creation, and only a job that old can have ended that
    long ago. The cursor keeps old jobs that are still queued from being looked at in every batch.
    """
    rows = await connection.fetch(
        """
        WITH cutoff AS (SELECT greatest(now() - $1 * interval '1 second', 'epoch') AS at)
        SELECT id, finished_at < (SELECT at FROM cutoff) FROM jobs
        WHERE id > $2 AND id < (
            SELECT rpad(lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0'), 32, '0')::uuid
            FROM cutoff
        )
        ORDER BY id LIMIT $3
        """,
        retention_seconds,
        after,
        limit,
    )
    if old := [job_id for job_id, is_old in rows if is_old]:
        await erase_jobs(connection, old)
    return rows[-1][0] if len(rows) == limit else None
