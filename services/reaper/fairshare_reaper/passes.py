"""The reaper's passes. Each handles bounded batches and says whether more may be waiting."""

from dataclasses import asdict

import structlog

from fairshare.store import changes, retention
from fairshare.store.database import Connection, Database, transaction
from fairshare.store.deliveries import prune_deliveries
from fairshare.store.erasure import erase_deleted_tenants
from fairshare.store.outbox import prune_events
from fairshare.store.policy import load_catalog
from fairshare.store.rounds.expiry import expire

log = structlog.get_logger()

BATCH = 1_000


class Reaper:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._after: str | None = None
        self.ready = False
        """The last look for overdue work reached Postgres."""

    async def expire_once(self) -> bool:
        try:
            async with self._database.connection() as connection:
                counts = asdict(await expire(connection, BATCH))
        except Exception:
            self.ready = False
            raise
        self.ready = True
        more: bool = counts.pop("more")
        if any(counts.values()):
            log.warning("expired", **counts)
        return more

    async def erase_once(self) -> bool:
        async with self._database.connection() as connection:
            self._after = await retention.erase_old_jobs(
                connection, await _retention_seconds(connection), self._after or retention.START, BATCH
            )
            erased = await erase_deleted_tenants(connection, BATCH)
        return self._after is not None or erased >= BATCH

    async def prune_once(self) -> bool:
        async with self._database.connection() as connection:
            seconds = await _retention_seconds(connection)
            counts = [await changes.drop_old(connection, BATCH)]
            for prune in (prune_deliveries, prune_events):
                async with transaction(connection):
                    counts.append(await prune(connection, seconds, BATCH))
        return max(counts) >= BATCH


async def _retention_seconds(connection: Connection) -> float:
    return (await load_catalog(connection)).policy.scheduler.retention_seconds
