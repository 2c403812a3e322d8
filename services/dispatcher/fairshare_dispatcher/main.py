"""`fairshare-dispatcher`."""

import asyncio
from pathlib import Path

import structlog

from fairshare.monitoring.certificate import watch_certificate
from fairshare.monitoring.readiness import ready_when
from fairshare.service import ServiceSettings, run_service
from fairshare.store.database import Database
from fairshare.store.notifications import Channel, listen
from fairshare_dispatcher.dispatcher import Dispatcher
from fairshare_dispatcher.server import serving

log = structlog.get_logger()


class DispatcherSettings(ServiceSettings):
    database_url: str
    dispatcher_listen: str = "127.0.0.1:7443"
    tls_ca: Path
    dispatcher_cert: Path
    dispatcher_key: Path


async def serve(settings: DispatcherSettings, stopping: asyncio.Event) -> None:
    async with Database.open(settings.database_url, max_connections=4) as database:
        dispatcher = Dispatcher(database)
        files = settings.tls_ca, settings.dispatcher_cert, settings.dispatcher_key
        async with (
            serving(dispatcher, database, settings.dispatcher_listen, *files),
            asyncio.TaskGroup() as tasks,
        ):
            listening = tasks.create_task(listen(database, {Channel.WORK: dispatcher.notified}))
            tasks.create_task(dispatcher.run())
            watch_certificate(settings.dispatcher_cert)
            ready_when(lambda: dispatcher.ready)
            log.info("listening", address=settings.dispatcher_listen)
            await stopping.wait()
            dispatcher.stop()
            listening.cancel()


def main() -> None:
    run_service("dispatcher", DispatcherSettings, serve)


if __name__ == "__main__":
    main()
