"""A job that does nothing, in a real container: through the whole system, and by bare Docker calls."""

import asyncio
import statistics
import time

import aiodocker

from benchmarks.queues.contender import TENANTS
from fairshare.dev.images import job_image
from fairshare.protocol import worker_pb2
from fairshare_agent.docker.archive import get_outputs, put_payload
from fairshare_agent.docker.images import fetch_image
from fairshare_agent.docker.lockdown import container_config
from fairshare_agent.settings import AgentSettings

JOBS = 10


async def _bare(docker, name, settings):
    spec = worker_pb2.Spec(command=["true"], memory_bytes=2**30, millicpus=1_000)
    config = container_config(settings, spec, await fetch_image(docker, name, "never"), 1)
    container = await docker.containers.create(config)
    try:
        await put_payload(container, b"null")
        output = await container.attach(stdout=True, stderr=True).__aenter__()
        await container.start()
        while await output.read_out():
            pass
        await container.wait()
        await container.show()
        await get_outputs(container, 1_024)
    finally:
        await container.delete(force=True, v=True)


async def job_times_ms(queue):
    """Medians of the time per job, one after another on one slot: ours, and the bare calls'."""
    system, ours, bare = queue.system, [], []
    certs = system.certs
    settings = AgentSettings(
        slots="sm=1",
        dispatchers="unused:1",
        tls_ca=certs.ca,
        agent_cert=certs.agent.cert,
        agent_key=certs.agent.key,
    )
    with job_image() as image:
        system.apply({"job_types": {"work": {"image": image, "command": ["true"]}}})
        agent = system.add_agent("sm=1", env={"FAIRSHARE_PULL": "never"})
        system.wait_until_ready()
        async with aiodocker.Docker() as docker:
            for turn in range(1, 6):
                began = time.perf_counter()
                await queue.submit_batch(TENANTS[0], JOBS)
                while await queue.completed() < turn * JOBS:
                    await asyncio.sleep(0.02)
                ours.append(time.perf_counter() - began)
                began = time.perf_counter()
                for _ in range(JOBS):
                    await _bare(docker, image, settings)
                bare.append(time.perf_counter() - began)
        agent.stop()
    return (statistics.median(seconds) * 1000 / JOBS for seconds in (ours, bare))
