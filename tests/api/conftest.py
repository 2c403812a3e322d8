import asyncio
import contextlib

import pytest

from fairshare.store import invariants
from tests.api.harness import running_replica
from tests.dispatcher.stage import Stage


@pytest.fixture
async def api(database_url):
    async with running_replica(database_url) as replica:
        yield replica


@pytest.fixture
async def acme(api):
    """A gold tenant's client, with the job type `echo` defined."""
    await api.job_type()
    return await api.tenant("acme")


@pytest.fixture
async def stage(api, database_url, certs):
    """A real dispatcher. Afterwards, the database must still hold its invariants."""
    async with contextlib.AsyncExitStack() as stack:
        stage = Stage(stack, api.database, database_url, certs)
        # Played agents send no heartbeats, and must not count as silent on a slow machine.
        timers = {
            "heartbeat_interval": 60,
            "self_kill_after": 90,
            "lease_timeout": 99,
            "assign_ack_timeout": 99,
        }
        await stage.apply(scheduler={f"{name}_seconds": seconds for name, seconds in timers.items()})
        await stage.add_dispatcher()
        yield stage
        await asyncio.gather(*(agent.disconnect() for agent in stage.agents))
    async with api.database.connection() as connection:
        assert await invariants.violations(connection) == []
