"""The agent's end of the watchdog: starts the process and keeps it told of every deadline."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from typing import Self

import structlog

from fairshare.errors import SetupError
from fairshare_agent.sandbox.home import Home
from fairshare_agent.sandbox.interface import Janitor

log = structlog.get_logger()

_CHECK_SECONDS = 0.25


class Watchdog:
    _process: subprocess.Popen[bytes]
    _pipe_fd: int

    def __init__(self, janitor: Janitor, home: Home) -> None:
        self._command = [sys.executable, "-P", "-m", "fairshare_agent.watchdog", str(home.folder)]
        self._command += janitor.arguments
        self._lock_fd = home.lock_fd
        self._deadlines: dict[str, float] = {}

    async def __aenter__(self) -> Self:
        await self._spawn()
        return self

    async def __aexit__(self, *_: object) -> None:
        """The end of its input makes the watchdog remove all that is left."""
        self._tell("exit")
        os.close(self._pipe_fd)
        await asyncio.to_thread(self._process.wait)

    def arm(self, name: str, deadline: float) -> None:
        self._deadlines[name] = deadline
        self._tell(f"arm {name} {deadline}")

    def disarm(self, name: str) -> None:
        self._deadlines.pop(name, None)
        self._tell(f"disarm {name}")

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if self._process.poll() is not None:
                log.warning("the watchdog died; starting another", exit_code=self._process.returncode)
                await self._spawn(replacing=True)

    def _tell(self, line: str) -> None:
        try:
            with suppress(BrokenPipeError):
                os.write(self._pipe_fd, f"{line}\n".encode())
        except BlockingIOError:
            # It has stopped reading, so it guards nothing. Its successor is told everything.
            self._process.kill()

    async def _spawn(self, *, replacing: bool = False) -> None:
        read_fd, write_fd = os.pipe()
        # Its own session spares it the signals that are sent to the agent's process group.
        self._process = process = subprocess.Popen(
            self._command,
            stdin=read_fd,
            stdout=subprocess.PIPE,
            pass_fds=[self._lock_fd],
            start_new_session=True,
        )
        os.close(read_fd)
        os.set_blocking(write_fd, False)
        if replacing:
            os.close(self._pipe_fd)
        self._pipe_fd = write_fd
        for name, deadline in list(self._deadlines.items()):
            self.arm(name, deadline)
        assert process.stdout is not None
        ready = await asyncio.to_thread(process.stdout.readline)
        process.stdout.close()
        if not ready:
            raise SetupError("the watchdog process did not start, and no job may run without it")
