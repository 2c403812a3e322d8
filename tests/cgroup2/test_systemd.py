"""What holds under Docker's systemd driver on cgroup v2, for root and for others alike."""

import pytest

from fairshare.config.policy import MIB
from fairshare.docker_engine import open_docker
from tests.agent.harness import AgentProcess, Dispatcher

pytestmark = [pytest.mark.cgroup2, pytest.mark.docker]


async def test_the_engine_is_the_one_that_these_tests_are_for():
    async with open_docker() as docker:
        info = await docker.system.info()
    assert (info["CgroupVersion"], info["CgroupDriver"]) == ("2", "systemd")


async def test_a_peak_just_before_the_exit_is_exact_after_larger_jobs(certs, job_image, tmp_path):
    async with Dispatcher(certs, job_image) as dispatcher, AgentProcess(dispatcher, tmp_path, slots="sm=1"):
        for megabytes in (200, 150, 100, 50):
            command = ["dd", "if=/dev/zero", "of=/dev/null", f"bs={megabytes}M", "count=1"]
            _, end = await dispatcher.run("", {"command": command})
            assert megabytes * MIB <= end.peak_memory_bytes < (megabytes + 10) * MIB
