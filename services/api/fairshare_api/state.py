"""What one API process holds while it runs, and its background tasks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, Request

from fairshare.store.database import Connection, Database
from fairshare.store.keys import hash_key
from fairshare.store.notifications import Channel, Wake, listen
from fairshare.store.policy import Catalog, load_catalog, lock_policy
from fairshare_api.allowances import Allowance, Allowances
from fairshare_api.directory import Directory
from fairshare_api.events.hub import EventHub
from fairshare_api.insight.pool import PoolWatcher
from fairshare_api.settings import ApiSettings
from fairshare_api.submitter import Submitter


class ApiState:
    def __init__(
        self, settings: ApiSettings, database: Database, catalog: Catalog, stopping: asyncio.Event
    ) -> None:
        self.settings = settings
        self.database = database
        self.stopping = stopping
        """Once it is set, a reply that waits or streams must end."""
        self.admin_token_hash = hash_key(settings.admin_token.get_secret_value().strip().encode())
        self.directory = Directory(database, catalog)
        self.allowances = Allowances(settings, database)
        self.submitter = Submitter(database, self.directory)
        self.pools = PoolWatcher(database, self.directory)
        self.events = EventHub(database, settings)

    @property
    def heartbeat_seconds(self) -> float:
        return self.directory.catalog.policy.scheduler.heartbeat_interval_seconds

    async def is_ready(self) -> bool:
        """False once shutdown has begun. Raises `UnavailableError` if Postgres cannot be reached."""
        if self.stopping.is_set():
            return False
        await self.directory.fresh_catalog()
        return True

    @asynccontextmanager
    async def changing(self, allowance: Allowance) -> AsyncIterator[Connection]:
        """A transaction for a change of settings, which this replica's very next request will see."""
        async with allowance.transaction() as connection:
            await lock_policy(connection)
            yield connection
        self.directory.forget()
        await self.directory.fresh_catalog()


@asynccontextmanager
async def open_state(settings: ApiSettings, stopping: asyncio.Event) -> AsyncIterator[ApiState]:
    """A background task that fails ends the block, and so the process."""
    connections = settings.api_database_connections
    async with Database.open(settings.database_url, max_connections=connections) as database:
        async with database.connection() as connection:
            state = ApiState(settings, database, await load_catalog(connection), stopping)
        wakes: dict[Channel, Wake] = {
            Channel.SETTINGS: state.directory.forget,
            Channel.EVENTS: state.events.wake,
        }
        loops = [listen(database, wakes), state.directory.keep_fresh(), state.events.run()]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            yield state
            for task in tasks:
                task.cancel()


async def _state(request: Request) -> ApiState:
    state: ApiState = request.scope["fairshare.state"]
    return state


Api = Annotated[ApiState, Depends(_state)]
