"""Each row of the state table, against real Postgres."""

import asyncio

import pytest

from fairshare.protocol import worker_pb2 as pb
from tests.support.waiting import eventually

RUN_TIMES = ("assigned_at", "started_at", "timeout_at")


async def test_a_job_is_assigned_started_and_completed(stage):
    agent, work = await stage.assigned(payload=b'{"n": 18446744073709551617}')
    assert (work.attempt, work.tenant, work.payload) == (1, "acme", b'{"n": 18446744073709551617}')
    assert await stage.standing(work.job) == ("assigned", 1, 0)
    lease = await stage.lease(work)
    assert (lease["expires_at"] - lease["assigned_at"]).total_seconds() == 10

    assert await agent.start(work, image_digest="sha256:abc")
    lease = await stage.lease(work)
    assert (lease["expires_at"] - lease["started_at"]).total_seconds() == 30
    assert (lease["timeout_at"] - lease["started_at"]).total_seconds() == 3_600

    assert await agent.finish(work, result=b"9007199254740993", exit_code=0)
    job = await stage.job(work.job)
    assert (job["state"], job["result"], job["error"]) == ("completed", b"9007199254740993", None)
    assert await stage.events(work.job) == ["queued", "assigned", "running", "completed"]
    assert await stage.column("SELECT image_digest FROM attempts") == ["sha256:abc"]


@pytest.mark.parametrize("delay_seconds", [None, 3_600])
async def test_a_queued_job_is_cancelled_at_once_and_never_dispatched(stage, delay_seconds):
    agent = await stage.agent()
    first, cancelled, last = (
        await stage.submit(),
        await stage.submit(delay_seconds=delay_seconds),
        await stage.submit(),
    )
    assert (await agent.run()).job == first
    await stage.cancel(cancelled)
    assert await stage.standing(cancelled) == ("cancelled", 0, 0)
    assert (await agent.run()).job == last


async def test_an_assigned_job_is_cancelled_at_once_and_refunded(stage):
    agent, work = await stage.assigned()
    await stage.cancel(work.job)
    assert await stage.standing(work.job) == ("cancelled", 1, 0)
    assert (await agent.receive("rejected")).job == work.job
    assert not await agent.start(work)
    assert await stage.column("SELECT charged_ms FROM attempts") == [0]
    assert await stage.rows("SELECT FROM usage_totals") == []


@pytest.mark.parametrize("how", ["declined", "unacknowledged", "started too late", "omitted from Hello"])
async def test_an_assignment_that_never_starts_is_requeued_first_with_no_failure(stage, how):
    agent, work = await stage.assigned()
    await stage.submit()
    if how == "declined":
        await agent.decline(work)
    elif how == "omitted from Hello":
        await agent.disconnect()
        await agent.connect()
    else:
        await stage.lapse(work)
        if how == "unacknowledged":
            assert (await stage.reap()).assignments == 1
            assert (await agent.receive("rejected")).job == work.job
        else:
            assert not await agent.start(work)
    assert await stage.standing(work.job) == ("queued", 1, 0)
    assert await stage.outcomes(work.job) == ["unstarted"]
    again = await agent.take()
    assert (again.job, again.attempt) == (work.job, 2)


async def test_a_job_that_cannot_start_counts_as_a_failed_run(stage):
    agent, work = await stage.assigned()
    assert await agent.finish(work, pb.OUTCOME_FAILED, error="no such image")
    assert await stage.standing(work.job) == ("queued", 1, 1)
    assert (await stage.job(work.job))["error"] == "no such image"


async def test_heartbeats_keep_an_assignment_up_to_the_pull_limit(stage):
    agent, work = await stage.assigned()
    await stage.age(work, 5, "assigned_at", "expires_at")
    before = await stage.lease(work)
    assert await agent.heartbeat(work)
    assert (await stage.lease(work))["expires_at"] > before["expires_at"]
    await stage.age(work, 900, "assigned_at")
    assert not await agent.heartbeat(work)
    assert await stage.standing(work.job) == ("queued", 1, 0)
    assert "pull" in (await stage.job(work.job))["error"]


@pytest.mark.parametrize("report", ["heartbeat", "start"])
async def test_a_confirmed_report_moves_the_lease_and_never_the_timeout(stage, report):
    agent, work = await stage.running()
    await stage.age(work, 5, "expires_at", *RUN_TIMES)
    before = await stage.lease(work)
    assert await getattr(agent, report)(work)
    after = await stage.lease(work)
    assert after["expires_at"] > before["expires_at"]
    assert after["timeout_at"] == before["timeout_at"]
    assert await stage.events(work.job) == ["queued", "assigned", "running"]


async def test_an_expired_lease_is_never_renewed(stage):
    agent, work = await stage.running()
    await stage.lapse(work)
    assert not await agent.heartbeat(work)
    assert await stage.outcomes(work.job) == ["lost"]


async def ask_to_stop(stage, work, reason):
    if reason == "user":
        await stage.cancel(work.job)
    else:
        await stage.age(work, 3_601, *RUN_TIMES)
        await stage.reap()


@pytest.mark.parametrize(("reason", "state"), [("user", "cancelled"), ("timeout", "timed_out")])
@pytest.mark.parametrize("end", [pb.OUTCOME_STOPPED, pb.OUTCOME_FAILED, pb.OUTCOME_DRAINED, "expiry"])
async def test_a_stopped_job_ends_by_its_reason(stage, reason, state, end):
    agent, work = await stage.running()
    await ask_to_stop(stage, work, reason)
    cancel = await agent.receive("cancels")
    assert (cancel.job, cancel.reason, cancel.grace_ms) == (work.job, reason, 10_000)
    assert await stage.standing(work.job) == ("running", 1, 0)
    if end == "expiry":
        await stage.age(work, 30, "expires_at")
        await stage.reap()
    else:
        assert await agent.finish(work, end)
    assert await stage.standing(work.job) == (state, 1, 0)
    assert (await stage.events(work.job))[3:] == ["cancel_requested", state]


@pytest.mark.parametrize(("first", "second"), [("user", "timeout"), ("timeout", "user"), ("user", "user")])
async def test_the_first_final_reason_stays_and_its_grace_does_not_restart(stage, first, second):
    _, work = await stage.running()
    await ask_to_stop(stage, work, first)
    asked_at = (await stage.lease(work))["stop_asked_at"]
    await ask_to_stop(stage, work, second)
    lease = await stage.lease(work)
    assert (lease["stop_reason"], lease["stop_asked_at"]) == (first, asked_at)


async def test_a_users_cancel_replaces_a_reason_that_requeues(stage):
    await stage.apply(
        sizes={"sm": {"max_cpu_seconds": 1}}, job_types={"work": {"escalate": True, "max_size": "md"}}
    )
    agent, work = await stage.running()
    await stage.age(work, 5, *RUN_TIMES)
    assert await agent.heartbeat(work, cpu_ms=2_000)
    assert (await agent.receive("cancels")).reason == "cpu_cap"
    await stage.cancel(work.job)
    assert await agent.finish(work, pb.OUTCOME_STOPPED)
    assert await stage.standing(work.job) == ("cancelled", 1, 0)


async def test_a_job_completes_although_a_cancel_was_on_its_way(stage):
    agent, work = await stage.running()
    await stage.cancel(work.job)
    assert await agent.finish(work)
    assert await stage.standing(work.job) == ("completed", 1, 0)


async def test_a_cancel_is_repeated_on_heartbeats_and_on_reconnecting(stage):
    agent, work = await stage.running()
    await stage.cancel(work.job)
    await agent.receive("cancels")
    assert await agent.heartbeat(work)
    assert (await agent.receive("cancels")).job == work.job
    await agent.disconnect()
    await agent.connect(work)
    assert [cancel.job for cancel in agent.inbox["cancels"]] == [work.job]


async def test_renewals_stop_thirty_seconds_after_the_grace(stage):
    agent, work = await stage.running()
    await stage.cancel(work.job)
    await stage.age(work, 41, "stop_asked_at")
    before = await stage.lease(work)
    await agent.send(heartbeats=[pb.Heartbeat(job=work.job, attempt=1, seq=0)])
    await agent.sync()
    assert 0 not in [answer.seq for answer in agent.inbox["confirmed"]]
    assert (await stage.lease(work))["expires_at"] == before["expires_at"]


@pytest.mark.parametrize(
    "end", [pb.OUTCOME_FAILED, pb.OUTCOME_OUT_OF_MEMORY, pb.OUTCOME_LOST, "expiry", "Hello"]
)
async def test_failed_and_lost_runs_are_retried_up_to_max_attempts(stage, end):
    agent = await stage.agent()
    job = await stage.submit()
    for attempt, state in [(1, "queued"), (2, "queued"), (3, "failed")]:
        work = await agent.take()
        assert await agent.start(work)
        if end == "expiry":
            await stage.lapse(work)
            assert (await stage.reap()).leases == 1
        elif end == "Hello":
            await agent.disconnect()
            await agent.connect()
        else:
            assert await agent.finish(work, end, exit_code=1)
        assert await stage.standing(job) == (state, attempt, attempt)


@pytest.mark.parametrize("report", [{"exit_code": 65}, {"permanent": True}])
async def test_a_permanent_failure_is_not_retried(stage, report):
    await stage.apply(job_types={"work": {"permanent_exit_codes": [65]}})
    agent, work = await stage.running()
    assert await agent.finish(work, pb.OUTCOME_FAILED, **report)
    assert await stage.standing(work.job) == ("failed", 1, 1)


@pytest.mark.parametrize(
    ("failures", "outcome", "wait_seconds"),
    [
        (0, pb.OUTCOME_FAILED, 100),
        (2, pb.OUTCOME_FAILED, 400),
        (3, pb.OUTCOME_FAILED, 600),
        (2, pb.OUTCOME_LOST, 0),
    ],
)
async def test_only_a_failed_run_waits_out_a_capped_doubling_backoff(stage, failures, outcome, wait_seconds):
    await stage.apply(job_types={"work": {"max_attempts": 9, "retry_backoff_seconds": 100}})
    agent, work = await stage.running()
    for _ in range(failures):
        assert await agent.finish(work, pb.OUTCOME_LOST)
        assert await agent.start(work := await agent.take())
    assert await agent.finish(work, outcome)
    ended_at = max(await stage.column("SELECT finished_at FROM attempts"))
    assert ((await stage.job(work.job))["ready_at"] - ended_at).total_seconds() == wait_seconds


async def test_a_job_starts_once_its_backoff_is_over(stage):
    await stage.apply(job_types={"work": {"retry_backoff_seconds": 0.2}})
    agent, work = await stage.running()
    assert await agent.finish(work, pb.OUTCOME_FAILED)
    again = await agent.take()
    assert (await stage.lease(again))["assigned_at"] >= (await stage.job(work.job))["ready_at"]


@pytest.mark.parametrize(
    ("outcome", "standing"),
    [
        (pb.OUTCOME_DRAINED, ("queued", 1, 0)),
        (pb.OUTCOME_TIMED_OUT, ("timed_out", 1, 0)),
    ],
)
async def test_an_agent_may_stop_a_job_itself(stage, outcome, standing):
    agent, work = await stage.running()
    assert await agent.finish(work, outcome)
    assert await stage.standing(work.job) == standing


async def report_everything(agent, work):
    assert not await agent.start(work)
    assert not await agent.heartbeat(work)
    for outcome in pb.Outcome.values():
        assert not await agent.finish(work, outcome)
    await agent.decline(work)


@pytest.mark.parametrize("state", ["completed", "failed", "cancelled", "timed_out"])
async def test_a_final_state_never_changes(stage, state):
    agent, work = await stage.running()
    if state == "cancelled":
        await stage.cancel(work.job)
    outcome = {"completed": pb.OUTCOME_COMPLETED, "timed_out": pb.OUTCOME_TIMED_OUT}.get(
        state, pb.OUTCOME_FAILED
    )
    assert await agent.finish(work, outcome, permanent=True)
    assert (await stage.job(work.job))["state"] == state
    agent.inbox.clear()
    before = await stage.snapshot()
    await report_everything(agent, work)
    await stage.cancel(work.job)
    await stage.reap()
    assert await stage.snapshot() == before


@pytest.mark.parametrize("successor", ["queued", "assigned", "running"])
async def test_only_the_current_attempt_of_the_right_agent_counts(stage, successor):
    agent, stale = await stage.running()
    other = await stage.agent()
    assert await agent.finish(stale, pb.OUTCOME_LOST)
    if successor != "queued":
        current = await agent.take()
    if successor == "running":
        assert await agent.start(current)
    before = await stage.snapshot()
    await report_everything(agent, stale)
    await report_everything(agent, pb.Assign(job=stale.job, attempt=3))
    await report_everything(other, pb.Assign(job=stale.job, attempt=2))
    assert await stage.snapshot() == before


async def test_events_that_do_not_fit_the_state_change_nothing(stage):
    agent, work = await stage.assigned()
    before = await stage.snapshot()
    assert not await agent.finish(work, pb.OUTCOME_COMPLETED)
    assert await stage.snapshot() == before
    assert await agent.start(work)
    before = await stage.snapshot()
    await agent.decline(work)
    assert await stage.snapshot() == before


async def test_a_batch_gets_one_event_after_its_last_job(stage):
    agent = await stage.agent()
    jobs = await stage.submit(count=3)
    await stage.cancel(jobs[0])
    await agent.run()
    assert await stage.column("SELECT unfinished FROM batches") == [1]
    await agent.run()
    types = await stage.column("SELECT type FROM events ORDER BY id")
    assert types.index("batch.completed") == len(types) - 1


async def test_completion_races_the_reaper_at_the_moment_of_expiry(stage):
    slots = 25
    await stage.apply(tenants={"acme": {"max_running": slots}}, job_types={"work": {"max_attempts": 1}})
    agent = await stage.agent(*["sm"] * slots)
    await stage.submit(count=500)
    for race in range(500 // slots):
        await agent.send(ready=range(slots))
        works = [await agent.receive("assigned") for _ in range(slots)]
        for work in works:
            assert await agent.start(work)
            await stage.lapse(work)

        # The reaper takes about as long to reach the lock as a few reports, so vary its head start.
        reaping = asyncio.create_task(stage.reap()) if race % 2 else None
        for work in works:
            await agent.finish(work)
            reaping = reaping or asyncio.create_task(stage.reap())
        await reaping

    await eventually(lambda: stage.column("SELECT 1 FROM jobs HAVING count(finished_at) = 500"))
    assert set(await stage.column("SELECT outcome FROM attempts")) == {"completed", "lost"}
    assert await stage.column("SELECT sum(attempts) FROM usage_totals") == [500]
