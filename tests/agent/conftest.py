import pytest

from tests.agent.harness import Dispatcher
from tests.agent.held import HeldRuntime, running
from tests.support.waiting import eventually


@pytest.fixture
def runtime():
    return HeldRuntime()


@pytest.fixture
async def dispatcher(certs):
    async with Dispatcher(certs) as dispatcher:
        yield dispatcher


@pytest.fixture
async def agent(dispatcher, runtime):
    async with running(dispatcher, runtime) as agent:
        await eventually(lambda: dispatcher.credits)
        yield agent
