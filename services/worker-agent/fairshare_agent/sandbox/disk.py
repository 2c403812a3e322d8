"""Holds a job to its limit of disk by polling, and keeps a reserve of the host's disk free.

Measuring a job is slow and misses a deleted file that is still open. Reading the free space is
quick and misses nothing, but cannot tell whose the bytes are. So both are done.
"""

import asyncio
import shutil
from contextlib import suppress

from fairshare.errors import InvalidError, SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.clock import now
from fairshare_agent.sandbox.interface import Sandbox
from fairshare_agent.settings import AgentSettings

_FREE_SPACE_SECONDS = 0.1
_REST_FACTOR = 4
"""A measurement is followed by a rest this many times as long, so many files cannot tie up the engine."""


class Disk:
    def __init__(self, settings: AgentSettings, sandbox: Sandbox, spec: wire.Spec) -> None:
        self._sandbox = sandbox
        self._limit_bytes = sandbox.disk_limit_bytes
        self._limit_name = "the type's `disk`" if spec.disk_bytes else "what volumes may gain without `disk`"
        self._reserve_bytes = int(settings.disk_reserve_bytes)
        self._poll_seconds = settings.poll_seconds

    def check_room(self) -> None:
        if self._limit_bytes + self._reserve_bytes > self._free_bytes():
            raise SetupError(
                f"the agent's disk has no room for {self._limit_name}, {self._limit_bytes:,} bytes, "
                f"beside its reserve of {self._reserve_bytes:,} (FAIRSHARE_DISK_RESERVE_BYTES)"
            )

    async def check_use(self) -> None:
        """Raises `InvalidError` if the job is past its limit."""
        with suppress(UnavailableError):
            if await self._sandbox.disk_bytes() > self._limit_bytes:
                raise InvalidError(
                    f"out of disk; the limit is {self._limit_name}, {self._limit_bytes:,} bytes"
                )

    async def watch_use(self) -> None:
        rest_seconds = 0.0
        while True:
            await self._until_short_of(self._reserve_bytes, max(self._poll_seconds, rest_seconds))
            began = now()
            await self.check_use()
            rest_seconds = (now() - began) * _REST_FACTOR

    async def watch_reserve(self) -> None:
        """The first half of the reserve is time to find a job that is past its limit, and spare the rest."""
        await self._until_short_of(self._reserve_bytes // 2, None)
        raise UnavailableError(
            "stopped because the agent's disk is nearly full: "
            f"half of its reserve of {self._reserve_bytes:,} bytes (FAIRSHARE_DISK_RESERVE_BYTES) is gone"
        )

    async def _until_short_of(self, free_bytes: int, at_most_seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most_seconds):
                while True:
                    await asyncio.sleep(_FREE_SPACE_SECONDS)
                    if self._free_bytes() < free_bytes:
                        return

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self._sandbox.disk_folder).free
