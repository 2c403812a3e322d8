import pytest

from fairshare.config.tenant import TenantSettings
from fairshare.store.policy import save_plans
from tests.api.harness import running_replica
from tests.events.outbox import Outbox
from tests.support.receiver import Receiver


@pytest.fixture
async def api(database_url):
    """With no relay, so that no URL that a test registers is called."""
    async with running_replica(database_url) as replica:
        yield replica


@pytest.fixture
async def acme(api):
    return await api.tenant("acme")


@pytest.fixture
async def relay(database_url):
    """A replica which delivers, and lets tenants' webhooks reach loopback receivers."""
    async with running_replica(database_url, relay=True, webhook_allowed_networks="127.0.0.1") as replica:
        yield replica


@pytest.fixture
async def outbox(database):
    async with database.transaction() as connection:
        await save_plans(connection, {"acme": TenantSettings(tier="gold")})
    return Outbox(database)


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver
