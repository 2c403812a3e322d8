"""However an agent ends or stalls, its jobs end too and nothing is left behind."""

import asyncio
import os
import signal
import uuid
from pathlib import Path

import aiodocker
import psutil
import pytest

from fairshare.certs import Certificates
from fairshare.protocol import worker_pb2 as wire
from tests.agent.harness import RUNTIMES, AgentProcess, Dispatcher, container_of
from tests.support.processes import living
from tests.support.waiting import eventually


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param


@pytest.fixture
def image(runtime, request):
    return request.getfixturevalue("job_image") if runtime == "docker" else "none"


@pytest.fixture
async def dispatcher(certs, image):
    async with Dispatcher(certs, image) as dispatcher:
        yield dispatcher


class Traces:
    """All that a running job and its agent have on the machine."""

    @classmethod
    async def of(cls, agent, dispatcher, runtime, script="echo up; sleep 100"):
        self = cls()
        self.agent = agent
        self.job = await dispatcher.assign(script)
        await self.job.printed(b"up")
        parent = psutil.Process(agent.process.pid)
        [self.watchdog] = [one for one in parent.children() if "fairshare_agent.watchdog" in one.cmdline()]
        self.processes = [one for one in parent.children(recursive=True) if one != self.watchdog]
        self.container = await container_of(self.job) if runtime == "docker" else None
        if self.container:
            self.processes = [psutil.Process(self.container["State"]["Pid"])]
        assert living(self.processes)
        return self

    async def left(self):
        found = [*living([self.watchdog, *self.processes]), *self.agent.homes]
        if self.container:
            parent = self.container["HostConfig"]["CgroupParent"].lstrip("/")
            for pattern in (parent, f"*/{parent}"):
                found += [path for path in Path("/sys/fs/cgroup").glob(pattern) if removable(path)]
            async with aiodocker.Docker() as docker:
                volumes = {volume["Name"] for volume in (await docker.volumes.list())["Volumes"]}
            found += volumes & {mount.get("Name") for mount in self.container["Mounts"]}
            found += filter(None, [await container_of(self.job)])
        return found


def removable(cgroup):
    return os.access(cgroup.parent, os.W_OK) and cgroup.suffix != ".slice"


async def test_sigterm_requeues_the_job_and_leaves_nothing(dispatcher, runtime, tmp_path):
    async with AgentProcess(dispatcher, tmp_path, runtime=runtime, drain_seconds=0.2) as agent:
        script = "trap 'exit 0' TERM; echo up; while :; do sleep 0.1; done"
        traces = await Traces.of(agent, dispatcher, runtime, script)
        agent.process.terminate()
        assert await agent.process.wait() == 0
        end = await traces.job.end()
        assert (end.outcome, end.exit_code, await traces.left()) == (wire.OUTCOME_DRAINED, 0, [])


async def test_a_second_signal_ends_the_drain(dispatcher, runtime, tmp_path):
    async with AgentProcess(dispatcher, tmp_path, runtime=runtime, drain_seconds=1_000) as agent:
        traces = await Traces.of(agent, dispatcher, runtime)
        agent.process.send_signal(signal.SIGINT)
        await eventually(lambda: any(frame.leaving for frame in dispatcher.frames))
        assert living(traces.processes)
        agent.process.send_signal(signal.SIGINT)
        assert await agent.process.wait() == 0
        end = await traces.job.end()
        assert (end.outcome, end.exit_code, await traces.left()) == (wire.OUTCOME_DRAINED, 137, [])


async def test_the_watchdog_is_replaced_and_cleans_up_after_sigkill(dispatcher, runtime, tmp_path):
    async with AgentProcess(dispatcher, tmp_path, runtime=runtime) as agent:
        traces = await Traces.of(agent, dispatcher, runtime)
        traces.watchdog.kill()
        known = {traces.watchdog, *traces.processes}
        parent = psutil.Process(agent.process.pid)
        [traces.watchdog] = await eventually(lambda: set(parent.children()) - known)
        agent.process.kill()
        await eventually(lambda: not living([traces.watchdog]))
        await eventually(lambda: not living(traces.processes), timeout_seconds=10)
        assert await traces.left() == []


async def test_the_watchdog_kills_the_job_of_a_frozen_agent(dispatcher, runtime, tmp_path):
    async with AgentProcess(dispatcher, tmp_path, runtime=runtime) as agent:
        traces = await Traces.of(agent, dispatcher, runtime, "echo up; sleep 1; exec yes")
        dispatcher.welcome(self_kill_after_ms=2_000)
        beats = len(traces.job.heartbeats)
        await eventually(lambda: len(traces.job.heartbeats) > beats + 2 or traces.job.finished)
        agent.process.send_signal(signal.SIGSTOP)
        await eventually(lambda: not living(traces.processes), timeout_seconds=30)
        dispatcher.limits["self_kill_after_ms"] = 60_000
        agent.process.send_signal(signal.SIGCONT)
        end = await traces.job.end()
        assert (end.outcome, end.cpu_ms > 0) == (wire.OUTCOME_LOST, True)


async def test_a_restart_sweeps_its_own_jobs_before_hello_and_no_others(dispatcher, runtime, image, tmp_path):
    settings = {"runtime": runtime, "agent_name": f"twin-{uuid.uuid4().hex[:8]}"}
    async with (
        Dispatcher(Certificates.issue(tmp_path / "certs"), image) as other_system,
        AgentProcess(other_system, tmp_path, **settings) as namesake,
        AgentProcess(dispatcher, tmp_path, **settings) as agent,
    ):
        theirs, ours = await asyncio.gather(
            Traces.of(namesake, other_system, runtime), Traces.of(agent, dispatcher, runtime)
        )
        agent.process.send_signal(signal.SIGSTOP)
        ours.watchdog.kill()
        agent.process.kill()
        await agent.process.wait()
        assert living(ours.processes)

        async with AgentProcess(dispatcher, tmp_path, **settings):
            await eventually(lambda: dispatcher.hellos[-1].instance != dispatcher.hellos[0].instance)
            assert living(ours.processes) == []
            assert living(theirs.processes)


async def test_a_job_that_had_exited_before_its_signal_still_completes(dispatcher, runtime, tmp_path):
    script = """trap 'echo 1 > "$FAIRSHARE_RESULT"; exit 0' USR1; echo up; while :; do sleep 0.1; done"""
    async with AgentProcess(dispatcher, tmp_path, runtime=runtime) as agent:
        traces = await Traces.of(agent, dispatcher, runtime, script)
        # The agent learns of the cancel and of the exit at the same moment.
        agent.process.send_signal(signal.SIGSTOP)
        dispatcher.cancel(traces.job, 100_000)
        traces.processes[0].send_signal(signal.SIGUSR1)
        await eventually(lambda: not living(traces.processes[:1]))

        async def engine_knows():
            return runtime == "process" or not (await container_of(traces.job))["State"]["Running"]

        await eventually(engine_knows)
        agent.process.send_signal(signal.SIGCONT)
        end = await traces.job.end()
    assert (end.outcome, end.result) == (wire.OUTCOME_COMPLETED, b"1")
