"""Wakes services when the database changes. A notification is a hint; the tables are the truth."""

import asyncio
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NoReturn

import structlog

from fairshare.errors import UnavailableError
from fairshare.store.database import Connection, Database, end_stuck_sessions

log = structlog.get_logger()

POLL_SECONDS = 1.0
_PING_TIMEOUT_SECONDS = 5.0


class Channel(StrEnum):
    WORK = "fairshare_work"
    """There may be something new to dispatch or to tell an agent."""
    EVENTS = "fairshare_events"
    """The outbox has grown."""
    SETTINGS = "fairshare_settings"
    """The policy, a job type, a tenant or a key changed."""


Wake = Callable[[str], None]
"""Takes the notification's payload, which is empty for a poll."""


async def notify(connection: Connection, channel: Channel, payload: str = "") -> None:
    await connection.execute("SELECT pg_notify($1, $2)", channel, payload)


async def listen(database: Database, wakes: Mapping[Channel, Wake]) -> NoReturn:
    """Call each function on its channel's notifications, and once a second in case one was missed."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_stay_subscribed(database, wakes))
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for wake in wakes.values():
                wake("")
    raise AssertionError("unreachable")


async def _stay_subscribed(database: Database, wakes: Mapping[Channel, Wake]) -> NoReturn:
    def heard(_connection: object, _pid: int, channel: str, payload: object) -> None:
        wakes[Channel(channel)](str(payload))

    while True:
        try:
            async with database.session() as connection:
                for channel in wakes:
                    await connection.add_listener(channel, heard)
                while True:
                    await asyncio.sleep(POLL_SECONDS)
                    # Also a ping: a connection that only listened would never notice a silent drop.
                    await end_stuck_sessions(connection, _PING_TIMEOUT_SECONDS)
        except UnavailableError as error:
            log.warning("not listening; polling meanwhile", error=str(error))
            await asyncio.sleep(POLL_SECONDS)
