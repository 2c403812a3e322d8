"""The reaper's two passes. Each handles bounded batches and says whether more may be waiting."""

from dataclasses import asdict

import structlog

from fairshare.store import changes
from fairshare.store.database import Database
from fairshare.store.rounds.expiry import expire

log = structlog.get_logger()

BATCH = 1_000


async def expire_once(database: Database) -> bool:
    async with database.connection() as connection:
        counts = asdict(await expire(connection, BATCH))
    if any(counts.values()):
        log.warning("expired", **counts)
    return sum(counts.values()) >= BATCH


async def retain_once(database: Database) -> bool:
    async with database.connection() as connection:
        return await changes.drop_old(connection, BATCH) == BATCH
