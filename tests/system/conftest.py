import pytest

from fairshare.dev.process import run_blocking
from fairshare.store import invariants
from fairshare.store.database import Database
from tests.support.systems import start_services


@pytest.fixture
def start(empty_system):
    """Starts one of each service with these settings, and checks the invariants after the test."""

    def start(slots, runtime="process", **settings):
        empty_system.apply({"tenants": {"acme": {"tier": "gold"}, "globex": {"tier": "gold"}}, **settings})
        return start_services(empty_system, slots, runtime)

    async def violations():
        async with Database.open(empty_system.database_url) as database, database.connection() as connection:
            return await invariants.violations(connection)

    yield start
    assert run_blocking(violations()) == []
