"""That the dispatcher's cache of the queue and the accounts gives the picks that the store calls for."""

import random

import pytest

from fairshare.protocol import worker_pb2 as pb
from fairshare.store.rounds.round import open_round

RUN_TIMES = ("assigned_at", "started_at", "timeout_at")


async def test_a_tenants_jobs_go_by_priority_and_then_in_order_across_two_dispatchers(stage):
    await stage.add_dispatcher()
    await stage.apply(job_types={"other": {"image": "none", "command": ["true"]}})
    agents = [await stage.agent(), await stage.agent(dispatcher=1)]
    chance, waiting = random.Random(7), []
    for _ in range(150):
        step = chance.random()
        if step < 0.25 or not waiting:
            priority, kind = chance.choice([0, 0, 1, -1]), chance.choice(["work", "other"])
            jobs = await stage.submit(count=chance.randint(1, 12), priority=priority, type=kind)
            waiting = sorted([*waiting, *((priority, job) for job in jobs)], key=lambda entry: -entry[0])
        elif step < 0.35:
            await stage.cancel(waiting.pop(chance.randrange(min(6, len(waiting))))[1])
        else:
            assert (await chance.choice(agents).run()).job == waiting.pop(0)[1]


async def test_a_late_arrival_passes_a_flood(stage):
    agent = await stage.agent()
    await stage.submit(count=200)
    await agent.run()
    await stage.submit("globex")
    assert (await agent.run()).tenant == "globex"


async def test_one_round_reads_on_through_a_long_lane(stage):
    slots = 300
    await stage.apply(tenants={"acme": {"max_running": slots}})
    jobs = await stage.submit(count=slots + 1)
    agent = await stage.agent(*["sm"] * slots)
    await agent.send(ready=range(slots))
    assert [(await agent.receive("assigned")).job for _ in range(slots)] == jobs[:slots]


async def test_a_cap_holds_across_sizes_and_dispatchers(stage):
    await stage.add_dispatcher()
    await stage.apply(tenants={"acme": {"max_running": 1}})
    small, large = await stage.agent("sm"), await stage.agent("lg", dispatcher=1)
    await stage.submit(size="sm")
    work = await small.take()
    second = await stage.submit(size="lg")
    await large.send(ready=[0])
    await large.sync()
    assert await stage.standing(second) == ("queued", 0, 0)
    assert await small.start(work)
    assert await small.finish(work)
    assert (await large.receive("assigned")).job == second


async def test_capped_tenants_with_backlogs_do_not_hide_another(stage):
    capped = {f"capped-{n}": {"tier": "diamond", "max_running": 1} for n in range(500)}
    await stage.apply(tenants=capped)
    for name in capped:
        await stage.submit(name, count=10)
    agent = await stage.agent(*["sm"] * 501)
    await agent.send(ready=range(501))
    assert {(await agent.receive("assigned")).tenant for _ in capped} == set(capped)
    job = await stage.submit()
    assert (await agent.receive("assigned")).job == job


@pytest.mark.parametrize(("table", "name"), [("tenants", "acme"), ("job_types", "work")])
async def test_a_paused_job_blocks_nothing_and_runs_when_resumed(stage, table, name):
    await stage.apply(job_types={"other": {"image": "none", "command": ["true"]}})
    agent = await stage.agent()
    _, paused = await stage.submit(count=2)
    await agent.run()
    await stage.apply(**{table: {name: {"paused": True}}})
    other = await stage.submit("globex", type="other")
    assert (await agent.run()).job == other
    await agent.send(ready=[0])
    await agent.sync()
    assert await stage.standing(paused) == ("queued", 0, 0)
    await stage.apply(**{table: {name: {"paused": False}}})
    assert (await agent.receive("assigned")).job == paused


async def test_a_job_waits_for_its_run_at_and_blocks_nothing(stage):
    agent = await stage.agent()
    await stage.submit(delay_seconds=3_600)
    soon = await stage.submit(delay_seconds=0.3)
    work = await agent.take()
    assert work.job == soon
    assert (await stage.lease(work))["assigned_at"] >= (await stage.job(soon))["ready_at"]


async def test_a_stolen_job_gets_the_slots_limits(stage):
    await stage.submit(size="sm")
    work = await (await stage.agent("lg")).take()
    assert (work.spec.memory_bytes, work.spec.millicpus) == (12 * 2**30, 4_000)


async def test_reported_cpu_is_cut_to_what_the_slot_could_do(stage):
    agent, work = await stage.running()
    assert await agent.finish(work, cpu_ms=10**12)
    (total,) = await stage.rows("SELECT cpu_ms, slot_ms FROM usage_totals")
    assert total["cpu_ms"] == total["slot_ms"]


async def test_a_stale_attempts_cpu_is_billed_once_and_changes_no_job(stage):
    agent, work = await stage.running(est_cpu_seconds=1)
    await stage.age(work, 20, *RUN_TIMES)
    assert await agent.heartbeat(work, cpu_ms=12_000)
    await stage.lapse(work)
    await stage.reap()
    await agent.receive("rejected")
    job = await stage.job(work.job)
    for _ in range(2):
        assert not await agent.finish(work, pb.OUTCOME_STOPPED, cpu_ms=19_000)
        assert await stage.rows("SELECT cpu_ms, charged_ms FROM attempts") == [
            {"cpu_ms": 19_000, "charged_ms": 19_000}
        ]
        assert await stage.column("SELECT cpu_ms FROM usage_totals") == [19_000]
    assert await stage.job(work.job) == job


async def test_a_tier_that_is_added_during_a_round_does_not_fail_it(stage):
    [tenant] = await stage.column("SELECT id FROM tenants WHERE name = 'acme'")
    async with stage.database.connection() as connection, open_round(connection) as round_:
        await stage.apply(
            tiers={"platinum": {"weight": 32, "max_running": 7}}, tenants={"acme": {"tier": "platinum"}}
        )
        await round_.cache.load_tenants(connection, [tenant])
    assert round_.cache.tenants[tenant].terms.max_running == 7
