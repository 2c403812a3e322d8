"""What only containers have: limits, isolation and the ways to measure them."""

import json
from pathlib import Path

import aiodocker
import pytest
import pytest_asyncio

from fairshare.config.policy import MIB
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.cgroups import Cgroups
from tests.agent.harness import AgentProcess, Dispatcher, container_of
from tests.support.waiting import eventually

pytestmark = [pytest.mark.docker, pytest.mark.asyncio(loop_scope="module")]

FOLDER = 'cd "${FAIRSHARE_RESULT%/*}"; '


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def dispatcher(certs, job_image, tmp_path_factory):
    """Beside every test's job runs a neighbour, which must come to no harm."""
    settings = {"scratch_bytes": "8MiB", "max_pids": 32, "reconcile_seconds": 0.3}
    async with (
        Dispatcher(certs, job_image) as dispatcher,
        AgentProcess(dispatcher, tmp_path_factory.mktemp("agent"), **settings),
    ):
        dispatcher.neighbour = neighbour = await dispatcher.assign(
            "trap 'echo 1 > $FAIRSHARE_RESULT; exit' TERM; echo up; sleep 900 & wait", timeout_ms=900_000
        )
        await neighbour.printed(b"up")
        yield dispatcher
        assert neighbour.finished == []
        dispatcher.cancel(neighbour, 30_000)
        await neighbour.end()


async def test_a_job_is_locked_down(dispatcher):
    job, _ = await dispatcher.run("""id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls /sys/class/net
        touch /a; echo > "$FAIRSHARE_PAYLOAD"; touch /fairshare/a""")
    lines = job.output.decode().splitlines()
    assert {"65534", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "lo"} <= set(lines)
    assert "eth0" not in lines
    assert (job.output.count(b"Read-only file system"), job.output.count(b"Permission denied")) == (1, 2)


async def test_the_engine_keeps_no_log_on_disk(dispatcher):
    async with aiodocker.Docker() as docker:
        details = await docker.containers.container((await container_of(dispatcher.neighbour))["Id"]).show()
    assert (details["HostConfig"]["LogConfig"]["Type"], details["LogPath"]) == ("none", "")


async def test_cpus_are_clamped_to_the_hosts(dispatcher):
    job, end = await dispatcher.run("true", {"millicpus": 4_096_000})
    assert end.outcome == wire.OUTCOME_COMPLETED
    assert job.started[0].image_digest.startswith("sha256:")


async def test_a_job_joins_the_network_of_its_type(dispatcher):
    name = dispatcher.neighbour.assign.job
    _, end = await dispatcher.run("true", {"network": name})
    assert (end.outcome, name in end.error) == (wire.OUTCOME_AGENT_CANNOT_START, True)
    async with aiodocker.Docker() as docker:
        network = await docker.networks.create({"Name": name, "Internal": True})
        try:
            job, _ = await dispatcher.run("ls /sys/class/net", {"network": name})
        finally:
            await network.delete()
    assert b"eth0" in job.output


@pytest.mark.parametrize("script", ["exec tail /dev/zero", "tail /dev/zero; sleep 0.2; exit 0"])
async def test_running_out_of_memory_is_told_apart(dispatcher, script):
    _, end = await dispatcher.run(script, {"memory_bytes": 32 * MIB})
    assert end.outcome == wire.OUTCOME_OUT_OF_MEMORY
    _, end = await dispatcher.run("kill -9 $$")
    assert (end.outcome, end.exit_code) == (wire.OUTCOME_FAILED, 137)


async def test_peak_memory_is_each_jobs_own(dispatcher):
    _, large = await dispatcher.run("dd if=/dev/zero of=/dev/null bs=100M count=1; sleep 0.5")
    _, small = await dispatcher.run("true")
    assert small.peak_memory_bytes < 50 * MIB < large.peak_memory_bytes


async def test_scratch_space_is_bounded(dispatcher):
    job, _ = await dispatcher.run("cat /dev/zero > /tmp/a; stat -c %s /tmp/a")
    assert b"No space left" in job.output
    assert str(8 * MIB).encode() in job.output


async def test_a_file_in_the_result_folder_is_bounded(dispatcher):
    script = FOLDER + "head -c 99999999 /dev/zero > a; stat -c %s a"
    job, end = await dispatcher.run(script, {"memory_bytes": 64 * MIB})
    assert all(int(word) < 65 * MIB for word in job.output.split() if word.isdigit())
    assert (end.outcome, end.permanent) == (wire.OUTCOME_FAILED, True)


@pytest.mark.parametrize("fill", ["head -c 1000000 /dev/zero > $i", "touch $i.a $i.b $i.c $i.d"])
async def test_a_job_that_fills_the_result_folder_is_killed(dispatcher, fill):
    _, end = await dispatcher.run(FOLDER + f"for i in $(seq 20); do {fill}; done; sleep 100")
    assert (end.outcome, end.exit_code, end.permanent) == (wire.OUTCOME_FAILED, 137, True)
    assert "its folder may hold" in end.error


async def test_processes_are_bounded(dispatcher):
    _, end = await dispatcher.run("for i in $(seq 64); do sleep 100 & done")
    assert end.outcome == wire.OUTCOME_FAILED
    assert "32 processes and threads; the agent's FAIRSHARE_MAX_PIDS" in end.error


async def test_root_has_few_capabilities_and_a_read_only_image(dispatcher):
    job, end = await dispatcher.run(
        "grep -E 'CapBnd|NoNewPrivs' /proc/self/status; touch /a", {"user": "root"}
    )
    assert job.output.splitlines()[:2] == [b"CapBnd:\t00000000000404fb", b"NoNewPrivs:\t1"]
    assert "read-only" in end.error


async def test_a_program_with_a_process_group_of_its_own_hears_the_signal(dispatcher):
    program = "trap 'sleep 0.3; echo saved; exit' TERM; echo up; while :; do sleep 0.1; done"
    command = ["bash", "-c", 'set -m; sh -c "$0" 2> /dev/null & wait', program]
    job = await dispatcher.assign("", {"command": command})
    await job.printed(b"up")
    dispatcher.cancel(job, 100_000)
    assert ((await job.end()).outcome, job.output) == (wire.OUTCOME_STOPPED, b"up\nsaved\n")


async def test_a_container_that_someone_removes_is_lost(dispatcher):
    job = await dispatcher.assign("echo up; sleep 100")
    await job.printed(b"up")
    async with aiodocker.Docker() as docker:
        await docker.containers.container((await container_of(job))["Id"]).delete(force=True, v=True)
    assert (await job.end()).outcome in (wire.OUTCOME_LOST, wire.OUTCOME_FAILED)


async def test_only_its_own_strays_are_removed(dispatcher, job_image):
    labels = (await container_of(dispatcher.neighbour))["Config"]["Labels"]
    own = {"fairshare.scope": labels["fairshare.scope"]}
    async with aiodocker.Docker() as docker:
        config = {"Image": job_image, "Cmd": ["true"]}
        unrelated = await docker.containers.create(config | {"Labels": {"fairshare.scope": "other"}})
        stray = await docker.containers.create(config | {"Labels": own})

        async def stray_is_gone():
            return not await docker.containers.list(all=True, filters=json.dumps({"id": [stray.id]}))

        try:
            await eventually(stray_is_gone)
            assert (await unrelated.show())["State"]["Status"] == "created"
        finally:
            await unrelated.delete()


async def test_cpu_is_sampled_and_marked_where_cgroups_are_out_of_reach(certs, job_image, tmp_path):
    async with (
        Dispatcher(certs, job_image) as dispatcher,
        AgentProcess(dispatcher, tmp_path, cgroup_root=tmp_path / "absent") as agent,
    ):
        job = await dispatcher.assign("burn 0.3; sleep 100")
        await eventually(lambda: job.heartbeats and job.heartbeats[-1].cpu_ms >= 300)
        parent = (await container_of(job))["HostConfig"]["CgroupParent"]
        dispatcher.cancel(job, 0)
        end = await job.end()
    Cgroups(Path("/sys/fs/cgroup"), "").remove(parent)
    assert (end.cpu_sampled, end.cpu_ms >= 300, end.peak_memory_bytes > 0) == (True, True, True)
    assert "FAIRSHARE_CGROUP_ROOT" in agent.output
