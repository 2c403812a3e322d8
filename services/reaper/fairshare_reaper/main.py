"""`fairshare-reaper`: ends what is overdue and removes what is old. Any number may run at once."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from fairshare.config.fields import Seconds
from fairshare.errors import UnavailableError
from fairshare.monitoring.readiness import ready_when
from fairshare.service import ServiceSettings, run_service
from fairshare.store.database import Database
from fairshare_reaper.metrics import Surveyor
from fairshare_reaper.passes import Reaper

log = structlog.get_logger()


class ReaperSettings(ServiceSettings):
    database_url: str
    reaper_interval_seconds: Seconds = 1.0


async def serve(settings: ReaperSettings, stopping: asyncio.Event) -> None:
    async def repeat(run_once: Callable[[], Awaitable[bool]], interval_seconds: float) -> None:
        while not stopping.is_set():
            try:
                if await run_once():
                    continue
            except UnavailableError as error:
                log.warning("a pass did not finish", error=str(error))
            except Exception:
                log.exception("a pass failed")
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), interval_seconds)

    async with (
        Database.open(settings.database_url, max_connections=3) as database,
        asyncio.TaskGroup() as tasks,
    ):
        reaper = Reaper(database)
        ready_when(lambda: reaper.ready)
        log.info("started")
        # Apart, so that a long deletion never delays the expiry of a lease, or the pruning of hot tables.
        tasks.create_task(repeat(reaper.expire_once, settings.reaper_interval_seconds))
        tasks.create_task(repeat(reaper.erase_once, 5 * settings.reaper_interval_seconds))
        tasks.create_task(repeat(reaper.prune_once, 5 * settings.reaper_interval_seconds))
        if settings.metrics_listen:
            tasks.create_task(repeat(Surveyor(database).survey_once, 5 * settings.reaper_interval_seconds))


def main() -> None:
    run_service("reaper", ReaperSettings, serve)


if __name__ == "__main__":
    main()
