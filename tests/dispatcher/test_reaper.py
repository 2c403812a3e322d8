import asyncio
from unittest.mock import Mock

import pytest

from fairshare.errors import UnavailableError
from fairshare.protocol import worker_pb2 as pb
from fairshare.store import erasure
from fairshare.store.erasure import delete_tenant
from fairshare.store.logs import BLOCK_BYTES
from fairshare.store.policy import lock_policy
from fairshare_reaper import passes
from fairshare_reaper.passes import Reaper
from tests.support.waiting import LOCK_WAITS, eventually


async def retain(stage):
    reaper = Reaper(stage.database)
    while await reaper.erase_once() or await reaper.prune_once():
        pass


async def with_ten_rows_of_log(stage):
    agent, work = await stage.running()
    await agent.send(logs=[pb.Logs(job=work.job, attempt=1, data=b"x" * 10 * BLOCK_BYTES)])
    assert await agent.finish(work)
    return work


async def test_many_reapers_expire_a_lease_once(stage):
    _, work = await stage.running()
    await stage.lapse(work)
    assert sum(expired.leases for expired in await asyncio.gather(*(stage.reap() for _ in range(5)))) == 1
    assert await stage.standing(work.job) == ("queued", 1, 1)


async def test_a_healthy_system_is_left_alone(stage):
    await stage.running()
    await (await stage.assigned())[0].sync()
    before = await stage.snapshot()
    await stage.reap()
    await retain(stage)
    assert await stage.snapshot() == before


async def test_a_silent_agent_gets_no_work_until_it_is_heard_again(stage):
    agent = await stage.agent()
    await stage.rows("UPDATE agents SET seen_at = now() - interval '16 seconds'")
    assert (await stage.reap()).silent_agents == 1
    job = await stage.submit()
    await stage.apply(scheduler={"heartbeat_interval_seconds": 0.001})
    await agent.receive("welcome")
    assert (await agent.take()).job == job


async def test_retention_erases_ended_jobs_and_dead_agents_and_keeps_the_totals(stage, monkeypatch):
    monkeypatch.setattr(passes, "BATCH", 2)
    waiting = await stage.submit(count=3, delay_seconds=3_600)
    agent = await stage.agent()
    await stage.submit(count=5)
    for _ in range(5):
        await agent.run()
    await agent.disconnect()
    totals = await stage.rows("SELECT * FROM usage_totals")
    await stage.apply(scheduler={"retention_seconds": 0.001})

    async def all_gone():
        await stage.reap()
        await retain(stage)
        return not await stage.rows("SELECT FROM attempts UNION ALL SELECT FROM agents")

    await eventually(all_gone)
    assert await stage.column("SELECT id FROM jobs ORDER BY id") == waiting
    assert await stage.column("SELECT total FROM batches") == [3]
    assert await stage.rows("SELECT * FROM usage_totals") == totals


async def test_large_logs_are_erased_in_steps_that_a_timeout_does_not_undo(stage, monkeypatch):
    async def time_out_after_a_step(*arguments, real=erasure._erase_some):
        patch.setattr(erasure, "_erase_some", Mock(side_effect=TimeoutError))
        return await real(*arguments)

    work = await with_ten_rows_of_log(stage)
    monkeypatch.setattr(erasure, "LOG_ROWS_AT_ONCE", 3)
    left = "SELECT count(*) FROM logs UNION ALL SELECT count(*) FROM jobs"
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(erasure, "_erase_some", time_out_after_a_step)
        async with stage.database.connection() as connection:
            await erasure.erase_jobs(connection, [work.job])
    assert await stage.column(left) == [7, 1]
    async with stage.database.connection() as connection:
        assert await erasure.erase_jobs(connection, [work.job]) == 1
    assert await stage.column(left) == [0, 0]


async def test_two_erasers_leave_no_log_behind(stage, monkeypatch):
    async def erase():
        async with stage.database.connection() as connection:
            return await erasure.erase_jobs(connection, [work.job])

    work = await with_ten_rows_of_log(stage)
    monkeypatch.setattr(erasure, "LOG_ROWS_AT_ONCE", 3)
    async with stage.database.transaction() as connection:
        await connection.execute(
            "SET LOCAL idle_in_transaction_session_timeout = 0; SELECT FROM jobs FOR UPDATE"
        )
        erasers = asyncio.gather(erase(), erase())
        await eventually(lambda: stage.rows(f"{LOCK_WAITS} OFFSET 1"))
    assert (sum(await erasers), await stage.rows("SELECT FROM logs")) == (1, [])


async def test_a_deleted_tenant_is_erased_once_its_running_job_stops(stage):
    agent, work = await stage.running()
    await stage.submit(count=3)
    async with stage.database.transaction() as connection:
        await lock_policy(connection)
        await delete_tenant(connection, (await stage.job(work.job))["tenant_id"])
    await retain(stage)
    assert await stage.column("SELECT id FROM jobs") == [(await agent.receive("cancels")).job]
    assert await agent.finish(work)
    await retain(stage)
    assert await stage.rows("SELECT FROM jobs") == []
    assert await stage.column("SELECT attempts FROM usage_totals") == [1]
