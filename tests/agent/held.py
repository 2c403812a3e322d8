"""An agent in the test's own process, with a runtime that the test controls."""

import asyncio
import contextlib

from fairshare.tasks import race
from fairshare_agent.agent import Agent
from fairshare_agent.runtime import Exit
from fairshare_agent.settings import AgentSettings
from tests.agent.harness import agent_variables
from tests.support.waiting import eventually


class HeldRuntime:
    """Holds each attempt in each step until that step's gate is open or the attempt is stopped."""

    def __init__(self):
        self.pulled, self.exited = asyncio.Event(), asyncio.Event()
        self.pulled.set()
        self.prepare_error = self.run_error = None
        self.result = b"42"
        self.runs, self.released = [], []

    async def prepare(self, attempt):
        if self.prepare_error:
            raise self.prepare_error
        await race(self.pulled.wait(), attempt.terminating.wait())
        return "sha256:abc"

    async def release(self, attempt):
        self.released.append(attempt.job)

    async def run(self, attempt):
        self.runs.append(attempt)
        if self.run_error:
            raise self.run_error
        await race(self.exited.wait(), attempt.terminating.wait())
        return Exit(exit_code=143) if attempt.terminating.is_set() else Exit(exit_code=0, result=self.result)


@contextlib.asynccontextmanager
async def running(dispatcher, runtime, **settings):
    agent = Agent(AgentSettings(**agent_variables(dispatcher, **{"slots": "sm=1"} | settings)), runtime)
    agent.stopping = asyncio.Event()
    agent.task = asyncio.create_task(agent.run(agent.stopping))
    try:
        yield agent
    finally:
        agent.task.cancel()
        await asyncio.wait([agent.task])


async def start_job(dispatcher, runtime):
    job = await dispatcher.assign()
    await eventually(lambda: runtime.runs and runtime.runs[-1].job == job.assign.job)
    return job
