"""A wait outlasts any number of broken connections, provided that the API answers in between."""

import asyncio

from fairshare.client import AsyncClient
from tests.faults.harness.link import Link


async def test_time_that_the_api_held_a_wait_is_no_outage(empty_system):
    api = empty_system.add_api()
    empty_system.wait_until_ready()
    empty_system.apply({"job_types": {"work": {"image": "none", "command": ["true"]}}})
    key = empty_system.add_tenant("acme")
    async with Link(api.port) as link, AsyncClient(f"http://{link.address}", key, retry_seconds=1) as client:
        job = await client.submit("work")
        waiting = asyncio.create_task(client.wait(job.id))
        for _ in range(2):
            await asyncio.sleep(1.5)
            link.cut()
        await client.cancel(job.id)
        assert (await waiting).state == "cancelled"
