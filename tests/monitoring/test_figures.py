"""What the gauges and counters say of known situations."""

import pytest
from prometheus_client import REGISTRY

from fairshare.errors import UnavailableError
from fairshare.store.rounds import reads
from fairshare.store.rounds.round import open_round
from fairshare_reaper.metrics import BUSIEST_TENANTS, survey
from tests.dispatcher.conftest import stage as stage
from tests.monitoring.watched import total

OTHER = {"image": "none", "command": ["true"], "max_size": "lg", "est_cpu_seconds": 10}


async def surveyed(stage):
    async with stage.database.connection() as connection:
        return [sample for family in await survey(connection) for sample in family.samples]


def by(found, name, label):
    values = {sample.labels[label] for sample in found if sample.name == f"fairshare_{name}"}
    return {value: total(found, f"fairshare_{name}", **{label: value}) for value in values}


def counted(name, **labels):
    samples = [sample for family in REGISTRY.collect() for sample in family.samples]
    return total(samples, f"fairshare_{name}", **labels)


async def test_an_empty_system_reports_zeros_for_every_size(stage):
    found = await surveyed(stage)
    for name in ("runnable_jobs", "slots", "fitting_slots", "oldest_ready_seconds"):
        assert by(found, name, "size") == {"sm": 0, "md": 0, "lg": 0}


async def test_work_held_by_a_cap_a_pause_or_a_time_is_not_runnable(stage):
    await stage.apply(
        job_types={"other": OTHER, "halted": OTHER | {"paused": True}},
        tenants={"capped": {"tier": "free"}, "resting": {"tier": "bronze", "paused": True}},
    )
    await stage.submit("acme", 3)
    await stage.submit("acme", 4, type="other", size="lg")
    await stage.submit("acme", 5, type="halted")
    await stage.submit("acme", 6, delay_seconds=3_600)
    await stage.submit("globex", 7, delay_seconds=3_600)
    await stage.submit("capped", 1, type="other", size="md")
    await stage.submit("capped", 100)
    await stage.submit("resting", 8)
    found = await surveyed(stage)
    assert by(found, "runnable_jobs", "size") == {"sm": 3 + 1, "md": 1, "lg": 4}
    assert by(found, "queued_jobs", "waiting_for") == {
        "slot": 9,
        "cap": 99,
        "pause": 5 + 8,
        "repair": 0,
        "time": 6 + 7,
    }
    assert total(found, "fairshare_oldest_ready_seconds", tier="bronze") == 0


async def test_a_tenant_at_its_cap_has_nothing_ready_however_old(stage):
    await stage.apply(tenants={"acme": {"tier": "free", "max_running": 1}})
    await stage.running()
    await stage.submit("acme", 5)
    await stage.submit("globex")
    await stage.rows("UPDATE jobs SET ready_at = now() - interval '1 hour'")
    found = await surveyed(stage)
    assert total(found, "fairshare_runnable_jobs") == 1
    assert total(found, "fairshare_oldest_ready_seconds", tier="free") == 0
    assert total(found, "fairshare_oldest_ready_seconds", tier="gold") >= 3_600


@pytest.mark.parametrize(("limit_seconds", "runnable"), [(35, 3), (5, 1)])
async def test_the_cap_on_cpu_in_flight_holds_work_back_too(stage, limit_seconds, runnable):
    plan = {"tier": "gold", "max_inflight_cpu_seconds": limit_seconds}
    await stage.apply(job_types={"other": OTHER}, tenants={"acme": plan})
    await stage.submit("acme", 10, type="other")
    assert total(await surveyed(stage), "fairshare_runnable_jobs") == runnable


async def test_a_starved_tenant_is_among_the_few_that_are_named(stage):
    crowd = {f"small-{number}": {"tier": "free"} for number in range(BUSIEST_TENANTS + 4)}
    await stage.apply(tenants=crowd)
    agent = await stage.agent(*["sm"] * 5)
    await stage.submit("acme", 4)
    for slot in range(4):
        await agent.take(slot)
    for tenant in crowd:
        await stage.submit(tenant, 9)
    await stage.submit("globex", 2)
    found = await surveyed(stage)
    due = by(found, "tenant_slots_due", "tenant")
    assert len(due) == BUSIEST_TENANTS
    # Four busy slots, for weights of 8, 8 and 24 times 1.
    assert due["globex"] == pytest.approx(4 * 8 / 40, rel=0.05)
    assert total(found, "fairshare_tier_slots_due") == pytest.approx(4)
    assert by(found, "slots", "state") == {"idle": 1, "assigned": 4, "running": 0, "stopping": 0}


async def test_a_lost_lease_and_its_stale_result_are_each_counted_once(stage):
    names = ("leases_lost_total", "stale_reports_total", "attempts_total", "jobs_finished_total")
    before = [counted(name) for name in names]
    agent, work = await stage.running()
    await stage.lapse(work)
    await stage.reap()
    await agent.receive("rejected")
    assert not await agent.finish(work)
    assert [counted(name) - was for name, was in zip(names, before, strict=True)] == [1, 1, 1, 0]


async def test_a_round_that_does_not_commit_counts_only_as_failed(stage):
    job_id = await stage.submit()
    before = counted("jobs_finished_total"), counted("rounds_failed_total")
    with pytest.raises(UnavailableError):
        async with stage.database.connection() as connection, open_round(connection) as round_:
            [(job, _)] = await reads.unfinished_jobs(connection, [job_id])
            await round_.cache.load_tenants(connection, [job.tenant])
            round_.cancel_queued(job)
            await round_.flush()
            raise UnavailableError("the connection broke")
    assert (counted("jobs_finished_total"), counted("rounds_failed_total")) == (before[0], before[1] + 1)
