"""Real dispatchers in the test's process, over real gRPC and Postgres, with agents that the test plays."""

import asyncio
import contextlib

import pytest

from fairshare.apply import apply
from fairshare.store import invariants
from tests.dispatcher.stage import Stage


@pytest.fixture
async def stage(database, database_url, certs):
    await apply(
        database_url,
        {
            "job_types": {"work": {"image": "none", "command": ["true"], "retry_backoff_seconds": 0}},
            "tenants": {"acme": {"tier": "gold"}, "globex": {"tier": "gold"}},
        },
    )
    async with contextlib.AsyncExitStack() as stack:
        stage = Stage(stack, database, database_url, certs)
        await stage.add_dispatcher()
        yield stage
        await asyncio.gather(*(agent.disconnect() for agent in stage.agents))
    async with database.connection() as connection:
        assert await invariants.violations(connection) == []
