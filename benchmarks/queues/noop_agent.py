"""The real agent, with the benchmarks' job in place of a container."""

import argparse

import msgspec

from benchmarks.queues.work import Work
from fairshare.service import run_service
from fairshare_agent.agent import run_agent
from fairshare_agent.runtime import Exit
from fairshare_agent.settings import AgentSettings


class NoContainer:
    def __init__(self):
        self._work = Work()

    async def prepare(self, attempt):
        return ""

    async def release(self, attempt):
        pass

    async def run(self, attempt):
        await self._work(*msgspec.json.decode(attempt.assign.payload))
        return Exit(exit_code=0)


if __name__ == "__main__":
    flags = argparse.ArgumentParser()
    flags.add_argument("--slots")
    flags.add_argument("--name", dest="agent_name")
    flags.add_argument("--drain-seconds")
    run_service(
        "agent",
        AgentSettings,
        lambda settings, stopping: run_agent(settings, NoContainer(), stopping),
        **vars(flags.parse_known_args()[0]),
    )
