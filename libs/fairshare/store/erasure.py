"""Erases ended jobs and deleted tenants. Billing totals stay, and so do events, which hold only ids."""

from collections.abc import Sequence

from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.store.changes import Change, announce
from fairshare.store.database import Connection, transaction
from fairshare.store.job_search import JobFilter, find_job_ids, search_snapshot
from fairshare.store.notifications import Channel, notify
from fairshare.store.rounds.cancel import cancel_jobs
from fairshare.store.webhooks import delete_webhooks_of

LOG_ROWS_AT_ONCE = 4_000


async def erase_jobs(connection: Connection, job_ids: Sequence[str]) -> int:
    """Erase those of these jobs that have ended, and each batch that this empties. Returns how many.

    Call it outside a transaction, with at most 1,000 ids. The caller checks whose jobs they are.
    """
    count = None
    while count is None:
        async with transaction(connection, "BEGIN; SET LOCAL enable_seqscan = off"):
            count = await _erase_some(connection, job_ids)
    return count


async def _erase_some(connection: Connection, job_ids: Sequence[str]) -> int | None:
    """None while their logs, which can be gigabytes, are not all gone."""
    [(done, count, batch_ids)] = await connection.fetch(
        """
        WITH ended AS (
            SELECT id FROM jobs WHERE id = ANY($1::text[]::uuid[]) AND finished_at IS NOT NULL
            ORDER BY id FOR UPDATE
        ),
        picked AS (
            SELECT ctid FROM logs WHERE job_id = ANY(ARRAY(SELECT id FROM ended)) ORDER BY job_id LIMIT $2
        ),
        output AS (DELETE FROM logs WHERE ctid = ANY(ARRAY(SELECT ctid FROM picked))),
        -- Not by how many it deletes: an eraser that held the jobs first may have taken these very rows.
        logs_gone AS (SELECT count(*) < $2 AS done FROM picked),
        erased AS (
            DELETE FROM jobs WHERE id = ANY(ARRAY(SELECT id FROM ended, logs_gone WHERE done))
            RETURNING id, batch_id, labels
        ),
        runs AS (DELETE FROM attempts WHERE job_id = ANY(ARRAY(SELECT id FROM erased))),
        keys AS (DELETE FROM idempotency_keys WHERE subject_id = ANY(ARRAY(SELECT id FROM erased))),
        unlabelled AS (
            DELETE FROM job_labels WHERE ctid = ANY(ARRAY(
                SELECT (SELECT ctid FROM job_labels WHERE label = key || '=' || value AND job_id = id)
                FROM erased, jsonb_each_text(labels)
            ))
        )
        SELECT (SELECT done FROM logs_gone), count(*),
            array_agg(DISTINCT batch_id::text) FILTER (WHERE batch_id IS NOT NULL)
        FROM erased
        """,
        job_ids,
        LOG_ROWS_AT_ONCE,
    )
    if batch_ids:
        await _erase_empty_batches(connection, batch_ids)
    return count if done else None


async def _erase_empty_batches(connection: Connection, batch_ids: list[str]) -> None:
    # Without the lock, two erasures of a batch's last jobs would each still see the other's. A batch with
    # unfinished jobs cannot be empty, and leaving it alone keeps this out of the rounds' way.
    await connection.execute(
        "SELECT FROM batches WHERE id = ANY($1::text[]::uuid[]) AND unfinished = 0 ORDER BY id FOR UPDATE",
        batch_ids,
    )
    await connection.execute(
        """
        WITH erased AS (
            DELETE FROM batches b WHERE id = ANY($1::text[]::uuid[])
                AND (SELECT true FROM jobs WHERE batch_id = b.id LIMIT 1) IS NULL
            RETURNING id
        )
        DELETE FROM idempotency_keys WHERE subject_id = ANY(ARRAY(SELECT id FROM erased))
        """,
        batch_ids,
    )


async def delete_tenant(connection: Connection, tenant_id: int) -> None:
    """Shut a tenant out. Once this commits, no job of its can be accepted or dispatched.

    Call it in a transaction, after `lock_policy`; `erase_tenant` does the rest.
    """
    # First, because it may wait for the relay, and submits wait for the row that is closed next.
    await delete_webhooks_of(connection, tenant_id)
    await connection.execute(
        """
        WITH closed AS (UPDATE admissions SET closed = true WHERE tenant_id = $1),
        revoked AS (DELETE FROM api_keys WHERE tenant_id = $1)
        UPDATE tenants SET deleted_at = now(), paused = true WHERE id = $1
        """,
        tenant_id,
    )
    await announce(connection, Change(tenants=[tenant_id]))
    await notify(connection, Channel.SETTINGS)


async def erase_tenant(connection: Connection, tenant_id: int, limit: int) -> int:
    """Cancel and erase up to `limit` each of a deleted tenant's jobs. Returns how many it erased."""
    async with search_snapshot(connection):
        unfinished = JobFilter(tenant_id, frozenset(State) - FINAL_STATES)
        to_cancel = await find_job_ids(connection, unfinished, None, limit)
    if to_cancel:
        await cancel_jobs(connection, to_cancel)
    async with search_snapshot(connection):
        ended = await find_job_ids(connection, JobFilter(tenant_id, FINAL_STATES), None, limit)
    erased = await erase_jobs(connection, ended)
    await connection.execute(
        """
        UPDATE tenants SET erased = true
        WHERE id = $1 AND (
            SELECT id FROM jobs WHERE tenant_id = ANY($2) ORDER BY tenant_id, id LIMIT 1
        ) IS NULL
        """,
        tenant_id,
        [tenant_id],
    )
    return erased


async def erase_deleted_tenants(connection: Connection, limit: int) -> int:
    """One bounded step of every erasure under way, outside a transaction. Returns the jobs erased."""
    # In no fixed order, so that tenants whose last jobs are slow to stop cannot hold up the others.
    rows = await connection.fetch(
        "SELECT id FROM tenants WHERE deleted_at IS NOT NULL AND NOT erased ORDER BY random() LIMIT 100"
    )
    erased = 0
    for (tenant_id,) in rows:
        if erased < limit:
            erased += await erase_tenant(connection, tenant_id, limit - erased)
    return erased
