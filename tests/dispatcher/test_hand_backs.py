"""What a job pays when it cannot start, is lost, or waits too long."""

import pytest
from pytest import approx

from fairshare.core.rests import FREE_HAND_BACKS
from fairshare.protocol import worker_pb2 as pb

AGENT, JOB = pb.OUTCOME_AGENT_CANNOT_START, pb.OUTCOME_JOB_CANNOT_START
RUN_TIMES = ("assigned_at", "started_at", "expires_at")


async def only(stage, sql):
    [row] = await stage.rows(sql)
    return tuple(row.values())


@pytest.mark.parametrize("had_leave", [False, True])
async def test_a_job_that_is_handed_back_pays_nothing_and_goes_to_another_agent(stage, had_leave):
    broken, work = await (stage.running if had_leave else stage.assigned)()
    assert await broken.finish(work, AGENT, error="no such user", cpu_ms=30)
    job = await stage.job(work.job)
    assert (job["state"], job["failures"], job["error"], job["started_at"]) == (
        "queued",
        0,
        "no such user",
        None,
    )
    assert await only(stage, "SELECT outcome, charged_ms, started_at FROM attempts") == ("unstarted", 0, None)
    assert await stage.rows("SELECT FROM usage_totals") == []
    assert (await (await stage.agent()).run()).job == work.job


async def test_a_resting_agent_runs_other_types_and_gets_one_probe_for_all_its_slots(stage):
    await stage.apply(job_types={"other": {"image": "none", "command": ["true"]}})
    await stage.add_dispatcher()
    agent = await stage.agent("sm", "sm", "sm")
    await stage.submit(count=5)
    assert await agent.finish(await agent.take(), AGENT, error="broken")
    # The rest is in Postgres, so a round of another process keeps it.
    await stage.reap()
    await stage.submit(type="other")
    await agent.send(ready=[0, 1, 2])
    first, second = await agent.receive("assigned"), await agent.receive("assigned")
    assert {first.spec.type, second.spec.type} == {"other", "work"}
    probe = first if first.spec.type == "work" else second
    assert await agent.start(probe)
    assert agent.inbox["assigned"] == []
    await stage.age(probe, 2, "started_at")
    assert await agent.heartbeat(probe)
    assert (await agent.receive("assigned")).spec.type == "work"


@pytest.mark.parametrize("mend", ["edit", "restart"])
async def test_an_edit_or_a_restart_ends_a_rest(stage, mend):
    agent, work = await stage.assigned()
    assert await agent.finish(work, AGENT, error="broken")
    assert "broken" in (await only(stage, "SELECT rests FROM scheduler_state"))[0]
    if mend == "edit":
        await stage.apply(job_types={"work": {"image": "mended"}})
    else:
        await agent.disconnect()
        await agent.connect()
    await agent.sync()
    assert "broken" not in (await only(stage, "SELECT rests FROM scheduler_state"))[0]


@pytest.mark.parametrize(
    ("fields", "feature"),
    [
        ({"args": ["x"]}, "args"),
        ({"user": 0}, "user"),
        ({"workdir": "/app"}, "workdir"),
        ({"disk": "1GiB"}, "disk"),
        ({"command": []}, "image_command"),
    ],
)
async def test_a_job_goes_only_to_an_agent_that_would_honour_its_type(stage, fields, feature):
    await stage.apply(job_types={"new": {"image": "none", "command": ["true"]} | fields})
    needy, plain = await stage.submit(type="new"), await stage.submit()
    old = await stage.agent("sm", "sm")
    await old.send(ready=[0, 1])
    assert (await old.receive("assigned")).job == plain
    assert (await (await stage.agent(features=[feature])).take()).job == needy


async def test_a_job_that_alone_cannot_start_backs_off_and_then_pays(stage):
    await stage.apply(job_types={"work": {"max_attempts": 1}})
    agent, bad = await stage.agent(), await stage.submit()
    for _ in range(FREE_HAND_BACKS + 1):
        work = await agent.take()
        assert (work.job, await agent.finish(work, JOB, error="status 500")) == (bad, True)
        good = await stage.submit("globex")
        assert (await agent.run()).job == good
    assert await stage.outcomes(bad) == ["unstarted"] * FREE_HAND_BACKS + ["failed"]
    assert (await stage.job(bad))["error"] == "status 500, while other jobs of its type started"
    charges = await stage.column("SELECT charged_ms FROM attempts WHERE job_id = $1 ORDER BY attempt", bad)
    assert [charge > 0 for charge in charges] == [False] + [True] * FREE_HAND_BACKS


async def test_bad_jobs_at_the_front_do_not_take_every_probe(stage):
    agent, (*bad, good) = await stage.agent(), await stage.submit(count=3)
    while (work := await agent.take()).job in bad:
        assert await agent.finish(work, JOB, error="status 500")
    parked = await stage.column("SELECT max(ready_at) FROM delayed")
    assert (work.job, await agent.start(work)) == (good, True)
    assert await stage.column("SELECT max(ready_at) < $1 IS NOT false FROM delayed", *parked) == [True]


async def test_time_in_a_slot_that_a_refused_job_wasted_is_charged(stage):
    agent, work = await stage.assigned()
    await stage.age(work, 8, "assigned_at")
    assert await agent.finish(work, pb.OUTCOME_FAILED, error="refused with status 403")
    assert await stage.standing(work.job) == ("queued", 1, 1)
    assert await stage.column("SELECT charged_ms FROM attempts") == [approx(4_500, abs=500)]


async def test_a_lost_run_pays_a_failure_and_only_what_it_can_have_used(stage):
    _, work = await stage.running(est_cpu_seconds=3_000)
    await stage.age(work, 2, *RUN_TIMES)
    await stage.lapse(work)
    await stage.reap()
    charged_ms, slot_ms = await only(stage, "SELECT charged_ms, slot_ms FROM attempts, usage_totals")
    assert (await stage.standing(work.job), charged_ms) == (("queued", 1, 1), slot_ms)


@pytest.mark.parametrize("reported", [False, True])
async def test_an_attempts_time_ends_with_its_lease(stage, reported):
    agent, work = await stage.running()
    await stage.age(work, 3_600, *RUN_TIMES)
    await (agent.finish(work, pb.OUTCOME_LOST, cpu_ms=25_000) if reported else stage.reap())
    assert await only(stage, "SELECT slot_ms, charged_ms FROM attempts, usage_totals") == (
        30_000,
        25_000 if reported else 30_000,
    )


async def test_a_jobs_own_error_sets_its_code_and_its_wait(stage):
    agent, work = await stage.running()
    assert await agent.finish(work, pb.OUTCOME_FAILED, error="busy", error_code="E1", retry_after_ms=600_000)
    job = await stage.job(work.job)
    [(code, ended_at)] = [
        row.values() for row in await stage.rows("SELECT error_code, finished_at FROM attempts")
    ]
    assert (job["error_code"], code, (job["ready_at"] - ended_at).total_seconds()) == ("E1", "E1", 600)


async def miss_deadline(stage, job_id):
    """As if the job had been submitted an hour ago."""
    await stage.rows("UPDATE jobs SET created_at = created_at - interval '1 hour' WHERE id = $1", job_id)
    await stage.rows(
        "UPDATE start_deadlines SET start_by = start_by - interval '1 hour' WHERE job_id = $1", job_id
    )
    return await stage.reap()


@pytest.mark.parametrize("stands", ["queued", "assigned", "handed back", "handed back after leave"])
async def test_a_job_that_does_not_start_in_time_ends_as_timed_out(stage, stands):
    job_id = await stage.submit(start_within_seconds=600)
    if stands != "queued":
        agent = await stage.agent()
        work = await agent.take()
    if stands == "handed back after leave":
        assert await agent.start(work)
        await miss_deadline(stage, job_id)
    if stands.startswith("handed back"):
        assert await agent.finish(work, AGENT, error="no such image")
    if stands != "handed back after leave":
        assert (await stage.reap()).missed_starts == 0
    assert (await miss_deadline(stage, job_id)).missed_starts == 1
    job = await stage.job(job_id)
    assert (job["state"], job["failures"], (await stage.events(job_id))[-1]) == ("timed_out", 0, "timed_out")
    assert job["error"].endswith(
        "no such image" if stands.startswith("handed back") else "600 s (start_within_seconds)"
    )


async def test_a_job_that_no_agent_supports_says_so_when_it_gives_up(stage):
    await stage.apply(job_types={"work": {"user": "root"}})
    await stage.agent()
    await miss_deadline(stage, job_id := await stage.submit(start_within_seconds=600))
    assert "does not support `user`" in (await stage.job(job_id))["error"]


async def test_a_late_job_gets_no_leave_to_start_though_no_reaper_runs(stage):
    agent, work = await stage.assigned(start_within_seconds=0.001)
    assert not await agent.start(work)
    assert await stage.standing(work.job) == ("timed_out", 1, 0)


async def test_the_deadline_counts_from_when_a_job_is_due_and_only_to_its_first_start(stage):
    later = await stage.submit(delay_seconds=7_200, start_within_seconds=1)
    agent, work = await stage.running(start_within_seconds=600)
    assert await agent.finish(work, pb.OUTCOME_FAILED)
    for job_id in (later, work.job):
        await miss_deadline(stage, job_id)
        assert (await stage.job(job_id))["state"] == "queued"
    assert await stage.column("SELECT job_id FROM start_deadlines") == [later]
