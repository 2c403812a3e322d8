"""Half an hour of load, in which nothing that a service holds may keep growing."""

import asyncio
import os
import time
from statistics import median

import psutil
import pytest

from fairshare.client import AsyncAdmin
from tests.faults.harness.checker import Checker
from tests.faults.harness.cluster import Shape, running_cluster
from tests.faults.harness.load import Load
from tests.support.receiver import Receiver

MINUTES = float(os.environ.get("LEVEL_MINUTES", "30"))

_SAMPLES = 180
# What each may gain between the second and the last sixth of the run.
_SLACK = {"MiB": 5, "descriptors": 6, "connections": 6, "threads": 3}


def _levels(service):
    process = psutil.Process(service.pid)
    return {
        "MiB": process.memory_info().rss / 2**20,
        "descriptors": process.num_fds(),
        "connections": len(process.net_connections()),
        "threads": process.num_threads(),
    }


@pytest.mark.soak
@pytest.mark.docker
@pytest.mark.timeout(MINUTES * 60 + 600)
async def test_memory_descriptors_and_connections_stay_level(tmp_path, job_image):
    agents = [("light", "sm=32"), ("process", "md=1"), ("docker", "lg=1")]
    timers = {"heartbeat_interval_seconds": 1}
    async with running_cluster(tmp_path, Shape(agents, 2, timers, job_image)) as cluster, Receiver() as hook:
        async with AsyncAdmin(cluster.system.url, cluster.system.admin_token) as admin:
            await admin.create_webhook(hook.url, event_types=["job.failed", "batch.completed"])
        load, samples = Load(cluster), {node.service.name: [] for node in cluster.nodes}
        async with load.following(), load.running(60, ["md", "lg"]):
            started = time.monotonic()
            for number in range(1, _SAMPLES + 1):
                await asyncio.sleep(started + MINUTES * 60 * number / _SAMPLES - time.monotonic())
                for node in cluster.nodes:
                    samples[node.service.name].append(_levels(node.service))
        print(f"\n{len(load.accepted):,} jobs and {len(hook.accepted):,} webhook calls. Medians by sixths:")
        rising = []
        for node in cluster.nodes:
            for what, slack in _SLACK.items():
                values, step = [sample[what] for sample in samples[node.service.name]], _SAMPLES // 6
                sixths = [round(median(values[at : at + step]), 1) for at in range(0, _SAMPLES, step)]
                print(f"{node.kind:10} {what:11} {sixths}")
                if sixths[-1] > sixths[1] + slack:
                    rising.append((node.service.name, what))
        await Checker(cluster, load).check()
    assert not rising
