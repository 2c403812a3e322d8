import pytest

from tests.api.harness import running_replica


@pytest.fixture
async def api(database_url):
    async with running_replica(database_url) as replica:
        yield replica


@pytest.fixture
async def acme(api):
    """A gold tenant's client, with the job type `echo` defined."""
    await api.job_type()
    return await api.tenant("acme")
