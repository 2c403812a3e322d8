"""CPU, memory kills, peak memory and clean-up, on a real engine. `make test-cgroup2` runs these too."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest
import pytest_asyncio

from fairshare.config.policy import MIB
from fairshare.docker_engine import open_docker
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.cgroups import Cgroups
from fairshare_agent.runtime import Exit
from tests.agent.harness import AgentProcess, Dispatcher, container_of
from tests.agent.held import HeldRuntime, running
from tests.support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.asyncio(loop_scope="module")]

CGROUPS = Path("/sys/fs/cgroup")
SMALL = {"memory_bytes": 32 * MIB}
HANGS_AFTER_A_KILL = "tail /dev/zero; sleep 900"
PRINT_OWN_CPU_MS = """if [ -e /sys/fs/cgroup/cgroup.controllers ]
    then read -r _ used < /sys/fs/cgroup/cpu.stat; echo $((used / 1000))
    else read -r used < /sys/fs/cgroup/cpuacct/cpuacct.usage; echo $((used / 1000000)); fi"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def dispatcher(certs, job_image, tmp_path_factory):
    """It has one slot, so each job follows the last under the same parent."""
    async with (
        Dispatcher(certs, job_image) as dispatcher,
        AgentProcess(dispatcher, tmp_path_factory.mktemp("agent"), slots="sm=1"),
    ):
        yield dispatcher


@pytest.mark.parametrize("seconds", [3, 0.3])
async def test_the_bill_is_what_the_jobs_own_cgroup_counted(dispatcher, seconds):
    job, end = await dispatcher.run(f"burn {seconds}; {PRINT_OWN_CPU_MS}")
    own_ms = int(job.output)
    # The job cannot see its own exit. That costs less than its start, however slow the machine is.
    start_ms = own_ms - seconds * 1000
    assert own_ms <= end.cpu_ms <= own_ms + max(50, start_ms)
    assert not end.cpu_sampled


@pytest.mark.parametrize(
    "kills", [4, pytest.param(40, marks=[pytest.mark.cgroup2, pytest.mark.timeout(1200)], id="forty")]
)
async def test_every_memory_kill_is_named(dispatcher, kills):
    scripts = (["exec tail /dev/zero"] * 3 + ["tail /dev/zero; exit 0"]) * (kills // 4)
    ends = [(await dispatcher.run(script, SMALL))[1] for script in scripts]
    named = sum(end.outcome == wire.OUTCOME_OUT_OF_MEMORY and "out of memory" in end.error for end in ends)
    assert named == kills
    assert all(0 < end.peak_memory_bytes <= 32 * MIB for end in ends)


async def test_a_kill_for_another_reason_is_not_put_down_to_memory(dispatcher):
    await dispatcher.run("exec tail /dev/zero", SMALL)
    _, end = await dispatcher.run("kill -9 $$", SMALL)
    assert (end.outcome, end.exit_code) == (wire.OUTCOME_FAILED, 137)


async def test_a_job_that_hangs_after_a_memory_kill_is_ended(dispatcher):
    _, end = await dispatcher.run(HANGS_AFTER_A_KILL, SMALL, timeout_ms=900_000)
    assert (end.outcome, end.permanent) == (wire.OUTCOME_OUT_OF_MEMORY, False)
    assert "out of memory" in end.error


async def test_a_memory_kill_is_named_though_the_attempt_then_times_out(certs):
    class KilledUnnoticed(HeldRuntime):
        async def run(self, attempt):
            await attempt.terminating.wait()
            return Exit(exit_code=143, outcome=wire.OUTCOME_OUT_OF_MEMORY)

    async with Dispatcher(certs) as dispatcher, running(dispatcher, KilledUnnoticed()):
        _, end = await dispatcher.run("", timeout_ms=1)
    assert end.outcome == wire.OUTCOME_OUT_OF_MEMORY


async def test_a_memory_kill_is_noticed_where_cgroups_are_out_of_reach(certs, job_image, tmp_path):
    async with (
        Dispatcher(certs, job_image) as dispatcher,
        AgentProcess(dispatcher, tmp_path, cgroup_root=tmp_path / "absent"),
    ):
        job = await dispatcher.assign(f"sleep 1; {HANGS_AFTER_A_KILL}", SMALL, timeout_ms=900_000)
        await eventually(lambda: job.started)
        scope = (await container_of(job))["Config"]["Labels"]["fairshare.scope"]
        end = await job.end()
    Cgroups(CGROUPS, scope).remove_all()
    assert (end.outcome, end.cpu_sampled) == (wire.OUTCOME_OUT_OF_MEMORY, True)


async def test_peak_memory_is_each_attempts_own(dispatcher):
    for megabytes in (150, 90, 40):
        hold = f"dd if=/dev/zero bs={megabytes}M count=1 | (head -c 1; sleep 0.5)"
        _, end = await dispatcher.run(hold)
        assert megabytes * MIB <= end.peak_memory_bytes < (megabytes + 30) * MIB
    for _ in range(5):
        _, end = await dispatcher.run("true")
        assert 0 < end.peak_memory_bytes < 30 * MIB


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
async def test_an_agent_leaves_at_most_an_empty_parent_for_each_slot(certs, job_image, tmp_path, ending):
    async with (
        Dispatcher(certs, job_image) as dispatcher,
        AgentProcess(dispatcher, tmp_path, slots="sm=1") as agent,
        open_docker() as docker,
    ):
        for _ in range(3):
            await dispatcher.run("true")
        job = await dispatcher.assign("echo up; sleep 900")
        await job.printed(b"up")
        container = await container_of(job)
        scope = container["Config"]["Labels"]["fairshare.scope"]
        agent.process.send_signal(ending)
        await agent.process.wait()
        await eventually(lambda: not agent.homes)

        filters = json.dumps({"label": [f"fairshare.scope={scope}"]})
        containers, volumes = await asyncio.gather(
            docker.containers.list(all=True, filters=filters), docker.volumes.list()
        )
    own_volumes = {mount["Name"] for mount in container["Mounts"] if mount["Destination"] == "/fairshare"}
    assert (containers, len(own_volumes)) == ([], 1)
    assert not own_volumes & {volume["Name"] for volume in volumes["Volumes"] or []}
    parents = [*CGROUPS.glob(f"fairshare_{scope}_*"), *CGROUPS.glob(f"cpuacct/fairshare_{scope}_*")]
    assert len(parents) == (0 if os.geteuid() == 0 else 1)
    assert not any(child.is_dir() for parent in parents for child in parent.iterdir())
