"""One API process's readers of the outbox."""

import asyncio

from aiohttp import AsyncResolver

from fairshare.store.database import Database
from fairshare_api.events.addresses import AddressGuard
from fairshare_api.events.caller import Caller
from fairshare_api.events.horizon import Horizon
from fairshare_api.events.relay import Relay
from fairshare_api.events.settings import RelaySettings
from fairshare_api.events.waiters import Waiters


class EventHub:
    def __init__(self, database: Database, settings: RelaySettings) -> None:
        self.waiters = Waiters(database)
        self.horizon = Horizon(database)
        self.guard = AddressGuard(settings.webhook_allowed_networks)
        self._database = database
        self._settings = settings

    def wake(self, _payload: str = "") -> None:
        """Costs next to nothing while nobody waits, streams or has a webhook."""
        self.waiters.wake()
        self.horizon.wake()

    def close(self) -> None:
        self.waiters.close()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.waiters.run())
            tasks.create_task(self.horizon.run())
            if self._settings.relay:
                tasks.create_task(self._relay())

    async def _relay(self) -> None:
        # The system's resolver runs on a few threads, which one tenant's slow name server could fill.
        resolver = AsyncResolver()
        try:
            async with Caller.open(self.guard, resolver, self._settings.webhook_timeout_seconds) as caller:
                await Relay(self._database, self.horizon, caller).run()
        finally:
            await resolver.close()
