import asyncio
from uuid import uuid4

import pytest

FOREVER_SECONDS = 3_600


@pytest.fixture
def waiters(api):
    return api.state.events.waiters


async def test_thousands_wait_and_only_the_ended_jobs_are_released(api, outbox, waiters):
    jobs = [await outbox.job() for _ in range(2)]
    first, second = (
        asyncio.gather(*(waiters.until_ended(job, FOREVER_SECONDS) for _ in range(2_000))) for job in jobs
    )
    await outbox.move(jobs[1], "running")
    await outbox.move(jobs[0], "cancelled")
    await first
    assert not second.done()
    api.state.stopping.set()
    await second
    await waiters.until_ended(jobs[1], FOREVER_SECONDS)


async def test_a_job_that_has_ended_or_is_gone_is_not_waited_for(outbox, waiters):
    for job in (await outbox.job(state="failed"), str(uuid4())):
        await asyncio.wait_for(waiters.until_ended(job, FOREVER_SECONDS), 60)


async def test_an_end_without_a_notification_is_found(api, outbox, waiters):
    job = await outbox.job()
    waiting = asyncio.create_task(waiters.until_ended(job, FOREVER_SECONDS))
    await waiters.until_ended(job, 0.1)
    assert not waiting.done()
    await api.sql("UPDATE jobs SET state = 'cancelled', finished_at = now()")
    await asyncio.wait_for(waiting, 60)
