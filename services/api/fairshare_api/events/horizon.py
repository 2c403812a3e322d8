"""Follows the outbox's settled id (see `store.outbox`), for as long as anyone watches."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from fairshare.errors import UnavailableError
from fairshare.store.database import Connection, Database
from fairshare.store.outbox import Head, read_head, tenants_with_events
from fairshare_api.events.loop import run_when_woken

_PAUSE_SECONDS = 0.025
_SETTLE_TIMEOUT_SECONDS = 10
# Past this, waking every watcher is cheaper than finding out whose the events are.
_MAX_EVENTS_TO_SORT = 20_000


class Horizon:
    def __init__(self, database: Database) -> None:
        self.settled_id = 0
        self._database = database
        self._unsettled: Head | None = None
        self._flags: dict[int | None, set[asyncio.Event]] = {}
        self._woken = asyncio.Event()

    @contextmanager
    def watch(self, tenant_id: int | None, flag: asyncio.Event) -> Iterator[None]:
        """Raise `flag` whenever events of this tenant, or with None of any, have settled."""
        flags = self._flags.setdefault(tenant_id, set())
        flags.add(flag)
        self.wake()
        try:
            yield
        finally:
            flags.remove(flag)
            if not flags:
                del self._flags[tenant_id]

    async def reach(self, event_id: int) -> None:
        """Afterwards, whatever a reader cannot see yet has an event with a higher id."""
        moved = asyncio.Event()
        try:
            with self.watch(None, moved):
                async with asyncio.timeout(_SETTLE_TIMEOUT_SECONDS):
                    while self.settled_id < event_id:
                        await moved.wait()
                        moved.clear()
        except TimeoutError:
            raise UnavailableError("a writer of the outbox has not ended") from None

    def wake(self) -> None:
        if self._flags:
            self._woken.set()

    async def run(self) -> NoReturn:
        await run_when_woken("horizon", self._woken, self._advance)

    async def _advance(self) -> None:
        if not self._flags:
            return
        async with self._database.connection() as connection:
            settled_id = self._settle(await read_head(connection))
            if settled_id > self.settled_id:
                tenant_ids = await self._concerned(connection, settled_id)
                self.settled_id = settled_id
                for tenant_id in (None, *tenant_ids):
                    for flag in self._flags.get(tenant_id, ()):
                        flag.set()
        if self._unsettled is not None:
            # A writer that rolls back sends no notification.
            self.wake()
        await asyncio.sleep(_PAUSE_SECONDS)

    def _settle(self, head: Head) -> int:
        earlier = self._unsettled
        if not head.writers:
            self._unsettled = None
            return head.newest_id
        if earlier is not None and earlier.writers & head.writers:
            return self.settled_id
        self._unsettled = head
        return self.settled_id if earlier is None else earlier.newest_id

    async def _concerned(self, connection: Connection, settled_id: int) -> Iterable[int | None]:
        if self._flags.keys() <= {None} or settled_id - self.settled_id > _MAX_EVENTS_TO_SORT:
            return list(self._flags)
        return await tenants_with_events(connection, self.settled_id, settled_id)
