"""The watchdog process: removes a sandbox at its deadline, and all of them when the agent is gone.

It reads `arm NAME DEADLINE`, `disarm NAME` and `exit` lines. It shares no event loop, lock or
connection with the agent, so it acts when the agent is frozen or killed.
"""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from fairshare.errors import UnavailableError
from fairshare_agent.clock import now
from fairshare_agent.sandbox.interface import Janitor

_TICK_SECONDS = 0.05
_RETRY_SECONDS = 0.5
_LAST_SWEEP_TRIES = 10
_SETTLE_SECONDS = 1.0


class Guard:
    def __init__(self, janitor: Janitor) -> None:
        self._janitor = janitor
        self._deadlines: dict[str, float] = {}

    async def serve(self) -> bool:
        """Whether it left nothing running."""
        enforcing = asyncio.create_task(self._enforce())
        orderly = await self._read()
        enforcing.cancel()
        swept = await self._sweep()
        if self._deadlines and not orderly:
            # A container that the agent was creating as it died may appear only now.
            await asyncio.sleep(_SETTLE_SECONDS)
            swept = await self._sweep()
        await self._janitor.close()
        return swept

    async def _read(self) -> bool:
        lines = asyncio.StreamReader()
        loop = asyncio.get_running_loop()
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
        async for line in lines:
            match line.decode().split():
                case ["arm", name, deadline]:
                    self._deadlines[name] = float(deadline)
                case ["disarm", name]:
                    self._deadlines.pop(name, None)
                case ["exit"]:
                    return True
        return False

    async def _enforce(self) -> None:
        removals: dict[str, asyncio.Task[None]] = {}
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            removals = {name: task for name, task in removals.items() if not task.done()}
            at = now()
            for name, deadline in self._deadlines.items():
                if at >= deadline and name not in removals:
                    removals[name] = asyncio.create_task(self._remove(name))

    async def _remove(self, name: str) -> None:
        """Repeated until the agent disarms it: a frozen agent may wake and create the sandbox late."""
        with suppress(UnavailableError):
            await self._janitor.remove(name)
        await asyncio.sleep(_RETRY_SECONDS)

    async def _sweep(self) -> bool:
        for _ in range(_LAST_SWEEP_TRIES):
            with suppress(UnavailableError):
                await asyncio.gather(*map(self._janitor.remove, await self._janitor.names()))
                return True
            await asyncio.sleep(_RETRY_SECONDS)
        return False


def _janitor(home: Path, arguments: list[str]) -> Janitor:
    # Each is imported only if used, which keeps this process small.
    if not arguments:
        from fairshare_agent.process.janitor import ProcessJanitor

        return ProcessJanitor(home)
    from fairshare_agent.docker.janitor import DockerJanitor

    return DockerJanitor(arguments[0], Path(arguments[1]), *arguments[2:])


async def _watch(home: Path, arguments: list[str]) -> None:
    guard = Guard(_janitor(home, arguments))
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), b"ready\n")
    if await guard.serve():
        shutil.rmtree(home, ignore_errors=True)
    else:
        # The agent leaves a folder that is not empty, and that tells `fairshare-sweeper` to try again.
        (home / "unswept").mkdir(exist_ok=True)


if __name__ == "__main__":
    # A service manager signals every process of the agent, whose jobs need a guard while it drains.
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)
    asyncio.run(_watch(Path(sys.argv[1]), sys.argv[2:]))
