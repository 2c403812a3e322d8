"""What one caller may take of this process, so that its flood leaves room for the others."""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from fairshare.errors import UnavailableError
from fairshare.store.address import CONNECT_TIMEOUT_SECONDS
from fairshare.store.database import Connection, Database, transaction
from fairshare_api.problems import RefusedError
from fairshare_api.settings import ApiSettings

_BURST_SECONDS = 10
_LARGEST_BODIES_AT_ONCE = 4
_BYTES_PER_REQUEST = 16 * 1_024
"""This much of a body counts against the rate as one more request."""


class Allowance:
    """A caller's request rate, requests under way, bytes of bodies and replies, and database connections."""

    def __init__(self, settings: ApiSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._burst = max(1, settings.api_requests_per_second * _BURST_SECONDS)
        self._tokens = self._burst
        self._counted_at = time.monotonic()
        self.streams = 0
        self._requests = 0
        self._body_bytes = 0
        self._max_bytes = _LARGEST_BODIES_AT_ONCE * settings.api_max_body_bytes
        self.unread_bytes = 0
        """Of replies that the caller is slow to take."""
        self._connections = asyncio.Semaphore(settings.api_database_connections // 3)

    def enter(self) -> None:
        rate, now = self._settings.api_requests_per_second, time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * rate)
        self._counted_at = now
        if self._tokens < 1:
            raise _slow_down(f"more than {rate:g} requests a second", (1 - self._tokens) / rate)
        if self._requests >= self._settings.api_concurrent_requests:
            raise _slow_down(f"more than {self._requests} requests at once")
        self.require_room_for_a_reply()
        self._tokens -= 1
        self._requests += 1

    def require_room_for_a_reply(self) -> None:
        """Ask again before a large one: a thousand requests may have entered before the first replied."""
        if self.unread_bytes > self._max_bytes:
            raise _slow_down(f"more than {self._max_bytes} bytes of replies are unread")

    def hold(self, body_bytes: int) -> None:
        if self._body_bytes + body_bytes > self._max_bytes:
            raise _slow_down(f"more than {self._max_bytes} bytes of requests at once")
        self._body_bytes += body_bytes
        self._tokens -= body_bytes // _BYTES_PER_REQUEST

    def leave(self, body_bytes: int) -> None:
        self._requests -= 1
        self._body_bytes -= body_bytes

    def is_as_new(self) -> bool:
        return self._requests == 0 and time.monotonic() - self._counted_at > _BURST_SECONDS

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                await self._connections.acquire()
        except TimeoutError:
            raise UnavailableError("the caller's earlier queries have not ended") from None
        try:
            async with self._database.connection() as connection:
                yield connection
        finally:
            self._connections.release()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, transaction(connection):
            yield connection


class Allowances:
    def __init__(self, settings: ApiSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._by_caller: dict[Hashable, Allowance] = {}
        self._sweep_at = 1_000

    def of(self, caller: Hashable) -> Allowance:
        if caller not in self._by_caller:
            if len(self._by_caller) >= self._sweep_at:
                self._by_caller = {key: kept for key, kept in self._by_caller.items() if not kept.is_as_new()}
                self._sweep_at = 1_000 + 2 * len(self._by_caller)
            self._by_caller[caller] = Allowance(self._settings, self._database)
        return self._by_caller[caller]


def _slow_down(what: str, retry_after_seconds: float = 1) -> RefusedError:
    return RefusedError(429, "rate_limited", f"{what}; slow down", retry_after_seconds)
