"""The worker protocol, against a scripted dispatcher and with a runtime that the test controls."""

import asyncio
import shutil

import grpc
import pytest
from structlog.testing import capture_logs

from fairshare.certs import Authority
from fairshare.config.policy import MIB
from fairshare.dev.process import free_port
from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent import slot
from fairshare_agent.clock import now
from tests.agent.harness import Dispatcher
from tests.agent.held import running, start_job
from tests.support.waiting import eventually


async def test_hello_names_every_slot_and_nothing_follows_until_welcome(dispatcher, runtime):
    dispatcher.welcomes = False
    async with running(dispatcher, runtime, slots="sm=2,lg=1", agent_name="one") as agent:
        [hello] = await eventually(lambda: dispatcher.hellos)
        assert (hello.agent, hello.slot_sizes) == ("one", ["sm", "sm", "lg"])
        assert (agent.connected, dispatcher.frames) == (False, [])
        dispatcher.welcome()
        await eventually(lambda: dispatcher.credits == {0, 1, 2})
        assert agent.connected


async def test_a_job_runs_only_once_its_started_is_confirmed(agent, dispatcher, runtime):
    dispatcher.confirms = set()
    runtime.pulled.clear()
    job = await dispatcher.assign()
    await eventually(lambda: job.heartbeats)
    runtime.pulled.set()
    await eventually(lambda: job.started)
    dispatcher.confirm(job.heartbeats[0])
    repeats = len(job.started)
    await eventually(lambda: len(job.started) > repeats + 1)
    assert (runtime.runs, job.started[0].image_digest) == ([], "sha256:abc")
    dispatcher.confirm(job.started[0])
    await eventually(lambda: runtime.runs)


async def test_a_confirmation_past_the_self_kill_time_starts_nothing(agent, dispatcher, runtime):
    dispatcher.confirms = set()
    job = await dispatcher.assign()
    await eventually(lambda: len(job.started) >= 3)
    dispatcher.welcome(heartbeat_interval_ms=50, self_kill_after_ms=100)
    dispatcher.confirm(job.started[0])
    assert ((await job.end()).outcome, runtime.runs) == (wire.OUTCOME_LOST, [])


async def test_finished_and_ready_share_a_frame(agent, dispatcher, runtime):
    runtime.exited.set()
    _, end = await dispatcher.run("")
    frame = next(frame for frame in dispatcher.frames if frame.finished)
    assert (end.outcome, end.result, frame.ready) == (wire.OUTCOME_COMPLETED, b"42", [0])


async def test_large_results_are_spread_over_frames(dispatcher, runtime):
    runtime.result = b"1" * (2 * MIB)
    async with running(dispatcher, runtime, slots="sm=5"):
        jobs = [await start_job(dispatcher, runtime) for _ in range(5)]
        runtime.exited.set()
        assert [len((await job.end()).result) for job in jobs] == [2 * MIB] * 5
        assert len(dispatcher.hellos) == 1


async def test_the_heartbeats_of_a_tick_share_a_frame(dispatcher, runtime):
    async with running(dispatcher, runtime, slots="sm=200"):
        jobs = [await dispatcher.assign() for _ in range(200)]
        await eventually(lambda: any(len(frame.heartbeats) == len(jobs) for frame in dispatcher.frames))


async def test_new_progress_is_sent_before_the_next_heartbeat_is_due(agent, dispatcher, runtime):
    dispatcher.welcome(heartbeat_interval_ms=600_000, self_kill_after_ms=900_000)
    job = await start_job(dispatcher, runtime)
    runtime.runs[0].set_progress(b"5")
    await eventually(lambda: job.heartbeats and job.heartbeats[-1].progress == b"5")


@pytest.mark.parametrize(
    "code", [grpc.StatusCode.OK, grpc.StatusCode.CANCELLED, grpc.StatusCode.ALREADY_EXISTS]
)
async def test_a_job_outlives_its_stream(agent, dispatcher, runtime, code):
    job = await start_job(dispatcher, runtime)
    dispatcher.welcomes = False
    dispatcher.end_stream(code)
    first, second = await eventually(lambda: len(dispatcher.hellos) == 2 and dispatcher.hellos)
    assert list(second.attempts) == [wire.Attempt(**job.key)]
    assert (second.instance, second.seq > first.seq, agent.connected) == (first.instance, True, False)

    runtime.exited.set()
    await eventually(lambda: agent.session.reporter.unanswered)
    dispatcher.welcome()
    assert ((await job.end()).outcome, len(runtime.runs)) == (wire.OUTCOME_COMPLETED, 1)
    await eventually(lambda: dispatcher.credits)


async def test_finished_is_repeated_until_it_is_answered(agent, dispatcher, runtime):
    dispatcher.confirms = {"started", "heartbeats"}
    runtime.exited.set()
    job, end = await dispatcher.run("")
    await eventually(lambda: len(job.finished) > 1)
    assert job.finished[1] == end
    dispatcher.reject(job)
    await eventually(lambda: not agent.session.attempts())


async def test_contact_without_confirmation_ends_in_a_self_kill(agent, dispatcher, runtime):
    job = await start_job(dispatcher, runtime)
    dispatcher.welcome(self_kill_after_ms=1_500)
    await eventually(lambda: runtime.runs[0].self_kill_at < runtime.runs[0].reported_at + 2)
    dispatcher.confirms = set()
    assert (await job.end()).outcome == wire.OUTCOME_LOST
    assert runtime.runs[0].killing.is_set()


async def test_a_silent_dispatcher_is_left_in_time_to_save_the_lease(certs, dispatcher, runtime):
    async with Dispatcher(certs) as other:
        for one in (dispatcher, other):
            one.limits["self_kill_after_ms"] = 6_000
        addresses = f"127.0.0.1:{free_port()}, {dispatcher.address}, {other.address}"
        async with running(dispatcher, runtime, dispatchers=addresses):
            await eventually(lambda: dispatcher.credits or other.credits)
            first, second = (dispatcher, other) if dispatcher.credits else (other, dispatcher)
            job = await start_job(first, runtime)
            first.confirms, first.welcomes, second.jobs = set(), False, first.jobs
            await eventually(lambda: second.frames)
            runtime.exited.set()
            assert (await job.end()).outcome == wire.OUTCOME_COMPLETED


@pytest.mark.soak
@pytest.mark.timeout(420)
async def test_an_idle_stream_lasts_six_minutes(agent, dispatcher):
    dispatcher.welcome(heartbeat_interval_ms=60_000, self_kill_after_ms=300_000)
    await asyncio.sleep(360)
    assert (len(dispatcher.hellos), agent.connected) == (1, True)


async def test_a_rejected_run_is_killed_and_still_reported(agent, dispatcher, runtime):
    job = await start_job(dispatcher, runtime)
    dispatcher.reject(job)
    assert (await job.end()).outcome == wire.OUTCOME_STOPPED
    assert runtime.runs[0].killing.is_set()


async def test_a_reject_during_the_pull_frees_the_slot(agent, dispatcher, runtime):
    runtime.pulled.clear()
    job = await dispatcher.assign()
    await eventually(lambda: job.heartbeats)
    dispatcher.reject(job)
    await eventually(lambda: dispatcher.credits)
    assert job.started == job.finished == runtime.runs == []
    assert runtime.released == [job.assign.job]


async def test_a_reject_of_a_lost_assign_brings_the_credit_back(agent, dispatcher):
    dispatcher.reject(dispatcher.make_job(dispatcher.credits.pop()))
    await eventually(lambda: dispatcher.credits == {0})


async def test_a_busy_slot_declines_and_ignores_other_attempts(agent, dispatcher, runtime):
    job = await start_job(dispatcher, runtime)
    stale, extra = dispatcher.make_job(0), dispatcher.make_job(0)
    dispatcher.cancel(stale, 0)
    dispatcher.reject(stale)
    dispatcher.send(job)
    dispatcher.send(extra)
    await eventually(lambda: extra.declined)
    assert (job.declined, dispatcher.credits, runtime.runs[0].stop_outcome) == ([], set(), None)


async def test_a_job_is_handed_back_while_the_engine_is_down(agent, dispatcher, runtime, monkeypatch):
    monkeypatch.setattr(slot, "REST_SECONDS", 0.1)
    runtime.prepare_error = UnavailableError("down")
    job = await dispatcher.assign()
    await eventually(lambda: job.declined and dispatcher.credits)
    assert job.finished == []


async def test_a_slot_rests_after_its_engine_failed_a_started_job(agent, dispatcher, runtime, monkeypatch):
    monkeypatch.setattr(slot, "REST_SECONDS", 0.5)
    runtime.run_error = UnavailableError("down")
    _, end = await dispatcher.run("")
    frame = next(frame for frame in dispatcher.frames if frame.finished)
    assert (end.outcome, frame.ready) == (wire.OUTCOME_LOST, [])
    await eventually(lambda: dispatcher.credits)


async def test_longer_timers_renew_leases_before_the_old_ones_end(agent, dispatcher, runtime):
    await start_job(dispatcher, runtime)
    [attempt] = runtime.runs
    dispatcher.welcome(heartbeat_interval_ms=500_000, self_kill_after_ms=600_000)
    await eventually(lambda: agent.session.limits.heartbeat_interval_ms == 500_000)
    dispatcher.welcome(heartbeat_interval_ms=1_000_000, self_kill_after_ms=2_000_000)
    await eventually(lambda: attempt.self_kill_at > now() + 1_000)


async def test_a_bug_in_the_runtime_hands_the_job_back_and_keeps_the_slot(agent, dispatcher, runtime):
    runtime.prepare_error = KeyError("private")
    _, end = await dispatcher.run("")
    assert (end.outcome, "private" in end.error) == (wire.OUTCOME_JOB_CANNOT_START, False)
    await eventually(lambda: dispatcher.credits)


async def test_a_drain_finishes_running_jobs_and_hands_back_the_rest(dispatcher, runtime):
    async with running(dispatcher, runtime, slots="sm=3", drain_seconds=100) as agent:
        job = await start_job(dispatcher, runtime)
        runtime.pulled.clear()
        pulling = await dispatcher.assign()
        await eventually(lambda: pulling.heartbeats)
        agent.stopping.set()
        await eventually(lambda: any(frame.leaving for frame in dispatcher.frames))
        late = await dispatcher.assign()
        await eventually(lambda: pulling.declined and late.declined)
        runtime.exited.set()
        await agent.task
        assert (job.finished[0].outcome, dispatcher.credits) == (wire.OUTCOME_COMPLETED, set())


async def test_a_hello_that_can_never_be_accepted_ends_the_agent(dispatcher, runtime):
    dispatcher.refusal = grpc.StatusCode.INVALID_ARGUMENT, "unknown size 'xl'"
    async with running(dispatcher, runtime) as agent:
        with pytest.raises(SetupError, match="unknown size 'xl'"):
            await agent.task


async def test_certificates_are_read_again_for_each_stream(certs, dispatcher, runtime, tmp_path):
    authority = Authority(shutil.copytree(certs.authority.directory, tmp_path / "certs"))
    old, new = authority.issue_agent("old"), authority.issue_agent("new")
    async with running(dispatcher, runtime, agent_cert=old.cert, agent_key=old.key) as agent:
        await eventually(lambda: agent.connected)
        new.cert.replace(old.cert)
        new.key.replace(old.key)
        dispatcher.end_stream()
        await eventually(lambda: dispatcher.names == ["old", "new"])


@pytest.mark.parametrize("fault", ["another CA", "another name"])
async def test_a_dispatcher_that_cannot_prove_itself_hears_nothing(dispatcher, runtime, tmp_path, fault):
    settings = {"tls_ca": Authority(tmp_path).ca} if fault == "another CA" else {"dispatcher_name": "other"}
    with capture_logs() as logs:
        async with running(dispatcher, runtime, **settings):
            await eventually(lambda: any("UNAVAILABLE" in line.get("cause", "") for line in logs))
    assert dispatcher.hellos == []
