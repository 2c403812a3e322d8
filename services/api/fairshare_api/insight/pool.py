"""This replica's latest picture of the pool."""

import asyncio
import time

from fairshare.pool import Pool, read_pool
from fairshare.store.database import Database
from fairshare.store.job_search import search_snapshot
from fairshare_api.batcher import Batcher
from fairshare_api.directory import Directory

_ALWAYS_FRESH_ROWS = 50
_ROWS_PER_SECOND = 1_000
"""A picture with this many slots and tenants is kept for a second, which bounds the work of reading it."""
_STALE_FACTOR = 3
"""Up to this many times as old, it is still served while the next one is read."""


class PoolWatcher:
    """A small pool is read for each call. A large one is kept a while, and read again behind the caller."""

    def __init__(self, database: Database, directory: Directory) -> None:
        self._database = database
        self._directory = directory
        self._read = Batcher(self._read_for_all)
        self._kept: Pool | None = None
        self._read_at = self._lifetime_seconds = 0.0
        self._reading: asyncio.Future[Pool] | None = None

    async def pool(self) -> Pool:
        kept, age_seconds = self._kept, time.monotonic() - self._read_at
        # Another catalog may have types, tiers or pauses that the kept picture does not know.
        if (
            kept is None
            or kept.catalog is not self._directory.catalog
            or age_seconds > _STALE_FACTOR * self._lifetime_seconds
        ):
            return await self._read(None)
        if age_seconds > self._lifetime_seconds and (self._reading is None or self._reading.done()):
            self._reading = self._read(None)
            # If it fails, the picture ages until a caller has to wait, and that caller gets the error.
            self._reading.add_done_callback(lambda reading: reading.exception())
        return kept

    async def _read_for_all(self, calls: list[None]) -> list[Pool]:
        async with self._database.connection() as connection, search_snapshot(connection):
            pool = await read_pool(connection, self._directory.catalog)
        rows = len(pool.slots) + len(pool.tenants)
        self._kept = pool if rows > _ALWAYS_FRESH_ROWS else None
        self._read_at, self._lifetime_seconds = time.monotonic(), rows / _ROWS_PER_SECOND
        return [pool] * len(calls)
