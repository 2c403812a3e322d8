"""Writes jobs and events as submits and rounds do, but in any order and at any moment."""

from contextlib import asynccontextmanager
from uuid import uuid4

from fairshare.store.notifications import Channel, notify

LIFE = ["job.queued", "job.assigned", "job.running", "job.completed"]


class Outbox:
    def __init__(self, database):
        self.database = database

    async def job(self, tenant="acme", state="queued", **columns):
        job_id = str(uuid4())
        async with self.database.connection() as connection:
            await connection.execute(
                """
                INSERT INTO jobs
                    (id, tenant_id, created_at, ready_at, timeout_ms, max_attempts, type, size, payload)
                SELECT $1, id, now(), now(), 1000, 3, 'echo', 'sm', '' FROM tenants WHERE name = $2
                """,
                job_id,
                tenant,
            )
        await self.move(job_id, state, **columns)
        return job_id

    async def move(self, job_id, state, **columns):
        others = "".join(f", {name} = ${number}" for number, name in enumerate(columns, 3))
        async with self.database.transaction() as connection:
            await connection.execute(
                f"""
                UPDATE jobs SET state = $2, slot_id = CASE WHEN $2 IN ('assigned', 'running') THEN 1 END,
                    finished_at = CASE WHEN $2 NOT IN ('queued', 'assigned', 'running') THEN now() END
                    {others}
                WHERE id = $1
                """,
                job_id,
                state,
                *columns.values(),
            )
            await notify(connection, Channel.EVENTS)

    async def emit(self, subjects=1, types=("job.queued",), **options):
        """Each of `types` for each subject, or for so many made-up ones. Returns the events' ids."""
        async with self.uncommitted(subjects, types, **options) as ids:
            return ids

    @asynccontextmanager
    async def uncommitted(self, subjects=1, types=("job.queued",), tenant="acme", age_days=0):
        """The events have their ids inside the block, and commit at its end."""
        if isinstance(subjects, int):
            subjects = [str(uuid4()) for _ in range(subjects)]
        async with self.database.transaction() as connection:
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            rows = await connection.fetch(
                """
                INSERT INTO events (tenant_id, created_at, subject_id, attempt, type)
                SELECT (SELECT id FROM tenants WHERE name = $1),
                    now() - make_interval(days => $2), subject, 1, type
                FROM unnest($3::uuid[], $4::text[]) AS new (subject, type) RETURNING id
                """,
                tenant,
                age_days,
                [subject for _ in types for subject in subjects],
                [kind for kind in types for _ in subjects],
            )
            await notify(connection, Channel.EVENTS)
            yield [row["id"] for row in rows]
