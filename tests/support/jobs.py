"""Jobs put straight into the store, for tests that run no API."""

import time

from fairshare.store import submit as store
from fairshare.store.policy import load_catalog


async def submit(
    database, tenant, count, *, type, size="sm", priority=0, payload=b"null",
    delay_seconds=None, est_cpu_seconds=None, start_within_seconds=None,
):  # fmt: skip
    async with database.connection() as connection:
        job_type = (await load_catalog(connection)).job_types[type]
        spec = store.JobSpec(
            type=type,
            size=size,
            priority=priority,
            run_at_ms=delay_seconds and round((time.time() + delay_seconds) * 1000),
            declared_ms=est_cpu_seconds and round(est_cpu_seconds * 1000),
            timeout_ms=round(job_type.timeout_seconds * 1000),
            max_attempts=job_type.max_attempts,
            labels=None,
            payload=payload,
            retry_of=None,
            start_within_ms=start_within_seconds and round(start_within_seconds * 1000),
        )
        tenant_id = await connection.fetchval("SELECT id FROM tenants WHERE name = $1", tenant)
        submission = store.Submission(tenant_id, 1_000_000, [spec] * count, count > 1)
        [accepted] = await store.submit(connection, [submission])
    return accepted.job_ids
