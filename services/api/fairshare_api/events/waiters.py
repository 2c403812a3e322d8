"""Holds requests until their job ends.

One query asks after all awaited jobs, so the cost follows the number of waiters and not the rate of
events, and no end can slip between a caller's own read and the start of its wait.
"""

import asyncio
from typing import NoReturn

from fairshare.store.database import Database
from fairshare.store.outbox import ended_among
from fairshare_api.events.loop import run_when_woken, wait_for_flag

# The pause between two queries grows with their size, which bounds their share of a core.
_PAUSE_SECONDS = 0.02
_PAUSE_SECONDS_PER_JOB = 0.000_04


class Waiters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._flags: dict[str, set[asyncio.Event]] = {}
        self._woken = asyncio.Event()
        self._closed = False

    async def until_ended(self, job_id: str, timeout_seconds: float) -> None:
        """Also returns when the job is erased, the time has passed or the service is stopping."""
        if self._closed:
            return
        ended = asyncio.Event()
        flags = self._flags.setdefault(job_id, set())
        flags.add(ended)
        self.wake()
        try:
            await wait_for_flag(ended, timeout_seconds)
        finally:
            flags.remove(ended)
            if not flags:
                del self._flags[job_id]

    def wake(self) -> None:
        if self._flags:
            self._woken.set()

    def close(self) -> None:
        self._closed = True
        self._release(list(self._flags))

    async def run(self) -> NoReturn:
        await run_when_woken("waiters", self._woken, self._release_ended)

    async def _release_ended(self) -> None:
        if not self._flags:
            return
        async with self._database.connection() as connection:
            self._release(await ended_among(connection, list(self._flags)))
        await asyncio.sleep(_PAUSE_SECONDS + _PAUSE_SECONDS_PER_JOB * len(self._flags))

    def _release(self, job_ids: list[str]) -> None:
        for job_id in job_ids:
            for flag in self._flags.get(job_id, ()):
                flag.set()
