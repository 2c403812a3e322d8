import asyncio

from fairshare.protocol import worker_pb2 as pb
from fairshare.store.erasure import erase_deleted_tenants
from tests.api.running import JOB, read, start, submit, submit_many

TABLES = ("jobs", "attempts", "logs", "job_labels", "idempotency_keys", "batches", "queue", "delayed")


async def tables_with_rows(api):
    return [table for table in TABLES if await api.sql(f"SELECT FROM {table} LIMIT 1")]


async def test_erasing_a_batchs_jobs_leaves_nothing_of_them(api, acme, stage):
    body = {"jobs": [JOB | {"labels": {"k": "v"}}] * 2}
    batch = (await acme.post("/v1/batches", json=body, headers={"Idempotency-Key": "k"})).json()
    assert (await acme.delete(f"/v1/jobs/{batch['job_ids'][0]}")).status_code == 409
    agent = await stage.agent()
    await agent.run(), await agent.run()
    await api.sql("INSERT INTO logs (job_id, attempt, first_byte, data) SELECT id, 1, 0, 'x' FROM jobs")
    assert await tables_with_rows(api) == list(TABLES[:6])
    replies = await asyncio.gather(*(acme.delete(f"/v1/jobs/{job}") for job in batch["job_ids"]))
    assert [reply.status_code for reply in replies] == [204, 204]
    assert await tables_with_rows(api) == []
    assert (await read(acme, "/v1/usage"))["items"][0]["attempts"] == 2


async def test_a_deleted_tenant_is_shut_out_at_once_and_erased_when_its_jobs_stop(api, acme, stage):
    await submit_many(acme, 700), await submit_many(acme, 700)
    agent = await stage.agent()
    work = await start(agent)
    assert (await api.admin.delete("/v1/admin/tenants/acme")).status_code == 204
    assert (await acme.get("/v1/jobs")).status_code == 401
    assert await read(await api.tenant("acme"), "/v1/jobs") == {"items": [], "next_cursor": None}

    async with api.database.connection() as connection:
        assert await erase_deleted_tenants(connection, 1_000) > 0
        assert [row[0] for row in await api.sql("SELECT id FROM jobs")] == [work.job]
        await agent.receive("cancels")
        await agent.finish(work, pb.OUTCOME_STOPPED)
        assert await erase_deleted_tenants(connection, 1_000) == 1
    assert await tables_with_rows(api) == []
    assert [row[0] for row in await api.sql("SELECT erased FROM tenants ORDER BY id")] == [True, False]


async def test_a_submit_that_waits_behind_the_deletion_is_refused(api, acme):
    await submit(acme)
    async with api.database.transaction() as connection:
        await connection.execute("UPDATE admissions SET closed = true")
        racing = asyncio.create_task(acme.post("/v1/jobs", json=JOB))
        while not await connection.fetchval(
            "SELECT true FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        ):
            await asyncio.sleep(0.01)
    assert (await racing).status_code == 404
    assert len(await api.sql("SELECT FROM jobs")) == 1
