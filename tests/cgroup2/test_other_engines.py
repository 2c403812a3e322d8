"""Engines that the tests start as root: the one of the Kubernetes manifests, and Podman."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from fairshare.config.policy import MIB
from fairshare.dev import images
from fairshare.protocol import worker_pb2 as wire
from tests.agent.harness import AgentProcess, Dispatcher
from tests.support.waiting import eventually, wait_until

pytestmark = [pytest.mark.cgroup2, pytest.mark.docker]

START_ENGINE = Path(__file__).parents[2] / "deploy/k8s/engine/start-engine"


def docker(*words):
    return subprocess.run(["docker", *words], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.fixture
def engines_cgroup(job_image, tmp_path):
    """Runs `start-engine` as its pod does, with the VM's programs, and points DOCKER_HOST at it."""
    address = f"unix://{tmp_path}/docker.sock"
    borrowed = {f"/usr/{name}": f"/{name}" for name in ("bin", "sbin", "lib")}
    borrowed |= {"/usr": "/usr", "/etc/alternatives": "/etc/alternatives", START_ENGINE: "/start-engine"}
    container = docker(
        *("run", "--detach", "--privileged", "--cgroupns=host", f"--env=DOCKER_HOST={address}"),
        *(f"--volume={source}:{target}:ro" for source, target in borrowed.items()),
        *(f"--volume={tmp_path}:{tmp_path}", "--volume=/var/lib/docker", job_image),
        *("tini", "--", "unshare", "--cgroup", "/start-engine"),
    )
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", address)
            wait_until(lambda: images.docker_problem() is None, timeout_seconds=120, poll_seconds=1)
            yield Path(f"/sys/fs/cgroup/system.slice/docker-{container}.scope")
    finally:
        subprocess.run(["docker", "logs", "--tail=5", container], check=False)
        docker("rm", "--force", "--volumes", container)


async def test_start_engine_keeps_jobs_inside_its_own_cgroup(engines_cgroup, certs, tmp_path):
    with images.job_image() as image:
        async with Dispatcher(certs, image) as dispatcher, AgentProcess(dispatcher, tmp_path):
            job = await dispatcher.assign("burn 0.3; echo up; sleep 900", {"memory_bytes": 64 * MIB})
            await job.printed(b"up")
            [limit] = engines_cgroup.glob("fairshare_*/*/memory.max")
            assert int(limit.read_text()) == 64 * MIB
            dispatcher.cancel(job, 0)
            end = await job.end()
            assert (end.cpu_sampled, end.cpu_ms >= 300) == (False, True)

            _, end = await dispatcher.run("tail /dev/zero; sleep 900", {"memory_bytes": 32 * MIB})
            assert end.outcome == wire.OUTCOME_OUT_OF_MEMORY


async def test_podman_is_refused(certs, tmp_path):
    socket = tmp_path / "podman.sock"
    podman = await asyncio.create_subprocess_exec(
        "podman", "system", "service", "--time=0", f"unix://{socket}"
    )
    try:
        await eventually(socket.exists)
        async with (
            Dispatcher(certs) as dispatcher,
            AgentProcess(dispatcher, tmp_path, {"DOCKER_HOST": f"unix://{socket}"}) as agent,
        ):
            assert await agent.process.wait() == 1
    finally:
        podman.terminate()
        await podman.wait()
    assert ("the engine is Podman" in agent.output, dispatcher.hellos) == (True, [])
