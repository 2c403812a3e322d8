from datetime import UTC, datetime, timedelta

import pytest
from pytest import approx

from fairshare.protocol import worker_pb2 as pb
from fairshare_api.insight.forecast import Flow, Openings, wait_ms
from tests.api.running import read, start, submit, submit_many
from tests.support.waiting import eventually


async def explain(client, job_id):
    return await read(client, f"/v1/jobs/{job_id}/explain")


async def test_a_job_is_explained_through_its_life(api, acme, stage):
    await api.job_type(est_cpu_seconds=1_000, retry_backoff_seconds=500)
    first, second, third = await submit_many(acme, 3)
    told = await explain(acme, first)
    assert (told["reason"], told["estimated_start"], told["weight"]) == ("no_slot_of_size", None, 8)

    agent = await stage.agent("sm")
    assert (await explain(acme, first))["reason"] == "next"
    work = await agent.take()
    assert (await explain(acme, first))["reason"] == "starting"
    await agent.start(work)
    assert (await explain(acme, first))["reason"] == "running"
    told = await explain(acme, second)
    assert (told["reasons"], told["estimated_wait_seconds"]) == (["slots_busy"], approx(1_000, abs=100))
    assert told["weight"] < 8
    told = await explain(acme, third)
    assert (told["reason"], told["jobs_ahead"]) == ("own_jobs_ahead", 1)
    assert told["estimated_wait_seconds"] == approx(2_000, abs=100)
    assert (await explain(acme, await submit(acme, priority=1)))["jobs_ahead"] == 0

    await agent.finish(work, pb.OUTCOME_FAILED, exit_code=1)
    told = await explain(acme, first)
    assert (told["reason"], told["requeued_after"]) == ("backoff", "failed")
    assert told["estimated_wait_seconds"] > 400
    await acme.post(f"/v1/jobs/{first}/cancel")
    assert (await explain(acme, first))["message"] == "It has ended as cancelled."


async def test_pauses_and_run_at(api, acme, stage):
    await stage.agent("sm")
    run_at = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    job = await submit(acme, run_at=run_at.isoformat())
    assert datetime.fromisoformat((await explain(acme, job))["estimated_start"]) == run_at
    await api.admin.patch("/v1/admin/tenants/acme", json={"paused": True})
    await api.admin.patch("/v1/admin/job-types/echo", json={"paused": True})
    told = await explain(acme, job)
    assert (told["reasons"], told["estimated_start"]) == (["tenant_paused", "type_paused", "run_at"], None)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"tenants": {"acme": {"max_running": 1}}}, "cap_reached"),
        ({"tenants": {"acme": {"max_inflight_cpu_seconds": 1_500}}}, "inflight_cap_reached"),
        ({"sizes": {"sm": {"headroom": 1}}}, "headroom"),
        ({"sizes": {"sm": {"express_slots": 1, "express_cpu_seconds": 5}}}, "express_only"),
    ],
)
async def test_a_free_slot_that_the_job_may_not_take(api, acme, stage, settings, reason):
    await stage.apply(**settings)
    await api.job_type(est_cpu_seconds=1_000)
    _, second = await submit_many(acme, 2)
    await start(await stage.agent("sm", "sm"))
    told = await explain(acme, second)
    assert (told["reasons"], told["estimated_wait_seconds"]) == ([reason], approx(1_000, abs=100))


async def test_an_escalation_is_named(api, acme, stage):
    await api.job_type(escalate=True)
    job, agent = await submit(acme), await stage.agent("sm")
    await agent.finish(await start(agent), pb.OUTCOME_OUT_OF_MEMORY)
    told = await explain(acme, job)
    assert (told["reason"], told["requeued_after"]) == ("no_slot_of_size", "escalated")
    assert "moved up to size md" in told["message"]


async def test_a_deep_queue_is_estimated_and_a_rival_stays_unnamed(api, acme, stage):
    await stage.agent("sm", "sm")
    ids = [job for _ in range(3) for job in await submit_many(acme, 1_000)]
    alone = await explain(acme, ids[2_500])
    assert (alone["jobs_ahead"], alone["jobs_ahead_is_exact"]) == (2_500, False)
    assert alone["estimated_wait_seconds"] == approx(2_500 * 60 / 2, rel=0.01)

    alone = await explain(acme, ids[100])
    await submit_many(await api.tenant("rival", "diamond"), 1_000)
    shared = await explain(acme, ids[100])
    assert shared["estimated_wait_seconds"] == approx(3 * alone["estimated_wait_seconds"], rel=0.05)
    assert {name for name in shared if shared[name] != alone[name]} == {
        "estimated_start",
        "estimated_wait_seconds",
    }


@pytest.mark.parametrize(
    ("rival", "expected_ms"),
    [
        ({"jobs": 1_000}, 5_000),
        ({"jobs": 20}, 3_000),
        ({"jobs": 1_000, "cap": 1}, 3_333),
        ({"jobs": 0, "jobs_per_ms": 0.01}, 3_333),
    ],
)
def test_a_rival_takes_its_share_unless_it_lacks_jobs_or_is_capped(rival, expected_ms):
    own, slots = Flow(start=0, stride=1, slot_ms=100, jobs=100), Openings([0] * 4)
    rivals = [Flow(start=0, stride=1, slot_ms=100, **rival)]
    assert wait_ms(own, rivals, slots, None) == approx(expected_ms, rel=0.05)


async def test_the_picture_of_a_large_pool_is_kept_and_then_renewed(api, acme, stage):
    await stage.agent(*["sm"] * 200)
    job = await submit(acme)
    assert (await explain(acme, job))["reason"] == "next"
    await api.admin.patch("/v1/admin/job-types/echo", json={"paused": True})
    assert (await explain(acme, job))["reason"] == "type_paused"
    await submit(acme)

    async def counted():
        return (await read(api.admin, "/v1/admin/overview"))["queued"] == 2

    await eventually(counted)


async def test_the_overview_sets_shares_held_against_shares_due(api, acme, stage):
    await stage.apply(scheduler={"decay": False})
    await submit_many(acme, 10)
    agent = await stage.agent("sm", "sm", "sm", "lg")
    await start(agent, 0), await start(agent, 1), await agent.take(2)
    await submit_many(await api.tenant("late", "silver"), 5)
    await submit(await api.tenant("planner"), run_at=(datetime.now(UTC) + timedelta(days=1)).isoformat())
    await api.tenant("idle")

    overview = await read(api.admin, "/v1/admin/overview")
    assert (overview["running"], overview["queued"]) == (3, 13)
    assert [
        (t["name"], t["running"], t["queued"], t["share"], t["share_due"]) for t in overview["tenants"]
    ] == [
        ("acme", 3, 7, 1, 0.6667),
        ("late", 0, 5, 0, 0.3333),
        ("planner", 0, 1, 0, 0),
    ]
    small, _, large = overview["groups"]
    assert (small["running"], small["assigned"], large["idle"]) == (2, 1, 1)
    assert small["tenants"] == [{"tenant": "acme", "slots": 3}]
