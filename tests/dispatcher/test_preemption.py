"""Whom a dispatcher stops for a tenant that has waited too long."""

import pytest

from fairshare.protocol import worker_pb2 as pb
from fairshare.store.workers import set_draining
from fairshare_dispatcher import dispatcher
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
async def preempting(stage, monkeypatch):
    monkeypatch.setattr(dispatcher, "_CHORE_SECONDS", 0)
    await stage.apply(scheduler={"preempt_after_seconds": 1}, job_types={"work": {"preemptible": True}})


async def stopped(stage):
    return await stage.column("SELECT subject_id::text FROM events WHERE type = 'job.cancel_requested'")


async def fill(stage, agent, slots):
    for slot in range(slots):
        await stage.submit()
        work = await agent.take(slot)
        assert await agent.start(work)
    return work


async def test_the_slots_of_jobs_that_have_not_started_count(stage):
    await stage.apply(tenants={"initech": {"tier": "gold"}})
    agent, works = await stage.agent(*["sm"] * 7), []
    for slot, tenant in enumerate(["acme"] * 5 + ["globex"] * 2):
        await stage.submit(tenant)
        works.append(await agent.take(slot))
    for work in works[4:]:
        assert await agent.start(work)
    await stage.submit("initech")
    assert await eventually(lambda: stopped(stage)) == [works[4].job]


async def test_nobody_is_stopped_for_a_tenant_that_a_free_slot_can_serve(stage):
    await stage.apply(tenants={"globex": {"max_running": 1}})
    agent = await stage.agent(*["sm"] * 4)
    await fill(stage, agent, 3)
    await stage.submit("globex", count=2)
    work = await agent.take(3)
    assert await agent.start(work)
    await eventually(lambda: stage.column("SELECT 1 FROM jobs HAVING max(ready_at) < now() - interval '1 s'"))
    end = pb.Finished(slot=3, job=work.job, attempt=work.attempt, outcome=pb.OUTCOME_COMPLETED)
    await agent.send(finished=[end], ready=[3])
    assert ((await agent.receive("assigned")).tenant, await stopped(stage)) == ("globex", [])


async def test_a_job_on_a_drained_agent_is_left_to_finish(stage):
    youngest_of_use = await fill(stage, await stage.agent("sm", "sm"), 2)
    await fill(stage, await stage.agent("sm", "sm", name="drained"), 2)
    [agent_id] = await stage.column("SELECT id FROM agents WHERE name LIKE '%drained'")
    async with stage.database.transaction() as connection:
        await set_draining(connection, agent_id, True)
    await stage.submit("globex")
    assert await eventually(lambda: stopped(stage)) == [youngest_of_use.job]
