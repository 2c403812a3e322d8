"""Hello, credits and replicas."""

import grpc
import pytest

from fairshare.protocol import worker_pb2 as pb
from tests.support.waiting import eventually


async def refusal(connecting):
    with pytest.raises(grpc.aio.AioRpcError) as refused:
        await connecting
    return refused.value.code(), refused.value.details()


async def gone(stage):
    await eventually(lambda: stage.column("SELECT 1 FROM agents WHERE NOT connected"))


async def test_leases_outlive_a_stream_and_resume_on_another_replica(stage):
    await stage.add_dispatcher()
    agent, work = await stage.running()
    await agent.disconnect()
    await gone(stage)
    assert await stage.standing(work.job) == ("running", 1, 0)
    await agent.connect(work, dispatcher=1)
    await stage.cancel(work.job)
    assert (await agent.receive("cancels")).job == work.job
    assert await agent.finish(work)


async def test_hello_voids_the_credits_of_an_older_stream_on_another_replica(stage):
    await stage.add_dispatcher()
    agent = await stage.agent()
    await agent.send(ready=[0])
    await agent.sync()
    older = agent.call
    await agent.connect(dispatcher=1)
    job = await stage.submit()
    assert await older.code() == grpc.StatusCode.ABORTED
    assert await stage.standing(job) == ("queued", 0, 0)
    assert (await agent.take()).job == job


async def test_hello_is_told_which_of_its_attempts_are_stale(stage):
    agent, work = await stage.running()
    await agent.disconnect()
    await stage.lapse(work)
    await stage.reap()
    await agent.connect(work)
    assert (await agent.receive("rejected")).job == work.job


async def test_a_hello_that_was_held_up_ends_no_attempt(stage):
    agent, work = await stage.running()
    late = stage.new_agent(name=agent.name)
    late.instance = agent.instance
    assert "newer Hello" in (await refusal(late.connect(seq=1)))[1]
    assert await agent.heartbeat(work)


async def test_a_second_process_cannot_take_an_agents_name(stage):
    agent, work = await stage.running()
    twin = stage.new_agent(name=agent.name, host="elsewhere")
    assert "its own --name" in (await refusal(twin.connect()))[1]
    await agent.disconnect()
    await gone(stage)
    assert "still holds leases" in (await refusal(twin.connect()))[1]
    await stage.agent("sm", "md", name=agent.name)
    assert await stage.outcomes(work.job) == ["lost"]


@pytest.mark.parametrize(
    ("sizes", "name", "cause"),
    [(["smal"], "a", "did you mean 'sm'"), (["sm"], "a/b", "slash"), (["sm"], "a\0", "control character")],
)
async def test_a_bad_hello_is_refused_with_its_cause(stage, sizes, name, cause):
    code, details = await refusal(stage.new_agent(*sizes, name=name).connect())
    assert code == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in details


async def test_a_leaving_agent_gets_no_work(stage):
    leaving, staying = await stage.agent(), await stage.agent()
    await leaving.send(ready=[0], leaving=True)
    await leaving.sync()
    job = await stage.submit()
    assert (await staying.take()).job == job


async def test_new_timers_reach_connected_agents(stage):
    agent = await stage.agent()
    await stage.apply(scheduler={"self_kill_after_seconds": 20})
    assert (await agent.receive("welcome")).self_kill_after_ms == 20_000


async def test_the_largest_payloads_are_assigned_at_once_in_frames_that_fit(stage):
    slots, payload = 40, b'"' + b"x" * (256 * 1024 - 2) + b'"'
    await stage.apply(tenants={"acme": {"max_running": slots}})
    await stage.submit(count=slots, payload=payload)
    agent = await stage.agent(*["sm"] * slots)
    await agent.send(ready=range(slots))
    assert [(await agent.receive("assigned")).payload for _ in range(slots)] == [payload] * slots


@pytest.mark.parametrize(
    "result",
    [b"{", b"1 2", b'"\xff"', b"[" * 65 + b"]" * 65, b" " * 300_000 + b"1"],
    ids=lambda raw: repr(raw[:4]),
)
async def test_a_result_that_is_not_acceptable_fails_the_job_once(stage, result):
    agent, work = await stage.running()
    assert await agent.finish(work, result=result)
    job = await stage.job(work.job)
    assert (job["state"], job["result"]) == ("failed", None)
    assert job["error"].startswith("the result was refused: ")


async def test_nonsense_from_an_agent_fails_no_round(stage):
    agent, work = await stage.running()
    most = 2**32 - 1
    await agent.send(
        ready=[most],
        logs=[pb.Logs(slot=most, job="\0", attempt=most, offset=2**64 - 1, data=b"x")],
        heartbeats=[pb.Heartbeat(job=work.job, attempt=1, progress=b"{")],
        finished=[pb.Finished(job=job, attempt=most, cpu_ms=1) for job in ("\0", work.job)],
    )
    assert await agent.finish(work, 99, error="x\0y" * 9_999, cpu_ms=2**64 - 1, peak_memory_bytes=2**64 - 1)
    job = await stage.job(work.job)
    assert (job["failures"], job["error"][:3], job["progress"]) == (1, "x\ufffdy", None)


async def test_a_round_that_cannot_commit_closes_the_stream_and_loses_nothing(stage):
    agent, work = await stage.running()
    await stage.rows(
        """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()
        """
    )
    assert await agent.call.code() == grpc.StatusCode.UNAVAILABLE
    await agent.connect(work)
    assert await agent.finish(work)
