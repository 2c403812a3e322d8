"""A reply that stays open: until its content ends, its reader leaves, or it is cut short."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from fairshare.errors import FairshareError, UnavailableError
from fairshare_api.auth import authenticate, caller_of
from fairshare_api.events.loop import POLL_SECONDS
from fairshare_api.problems import RefusedError
from fairshare_api.state import ApiState

Result = TypeVar("Result")

MAX_STREAMS = 100
"""For each tenant on each replica. Each holds at most one page while its reader is slow."""

# The last keeps nginx from holding the reply back.
HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


class LiveResponse(StreamingResponse):
    """Shutdown or a revoked key cuts it short.

    Unless it is `resumable`, that leaves the body unfinished, so that no reader takes it for the whole.
    """

    def __init__(
        self,
        api: ApiState,
        request: Request,
        chunks: AsyncGenerator[bytes, None],
        media_type: str,
        *,
        resumable: bool,
    ) -> None:
        super().__init__(chunks, headers=HEADERS, media_type=media_type)
        self._api = api
        self._allowance = caller_of(request).allowance
        self._chunks = chunks
        self._resumable = resumable

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._allowance.streams >= MAX_STREAMS:
            raise RefusedError(429, "rate_limited", f"more than {MAX_STREAMS} streams at once", 1)
        self._allowance.streams += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if await self._stream(scope, receive, send) or self._resumable:
                await send({"type": "http.response.body"})
        finally:
            self._allowance.streams -= 1

    async def _stream(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Says whether the content reached its end."""
        async with asyncio.TaskGroup() as group:
            sending = group.create_task(self._send_chunks(send))
            tasks = [
                sending,
                group.create_task(self.listen_for_disconnect(receive)),
                group.create_task(self._until_dismissed(scope)),
            ]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
        return sending in done

    async def _send_chunks(self, send: Send) -> None:
        async with aclosing(self._chunks):
            async for chunk in self._chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def _until_dismissed(self, scope: Scope) -> None:
        with suppress(FairshareError):
            while not self._api.stopping.is_set():
                with suppress(UnavailableError):
                    await authenticate(self._api, scope["fairshare.headers"])
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._api.stopping.wait(), POLL_SECONDS)


async def outlasting_outages(read: Callable[[], Awaitable[Result]]) -> Result:
    """A reply that has begun cannot become a 503, so it waits for the database."""
    while True:
        with suppress(UnavailableError):
            return await read()
        await asyncio.sleep(POLL_SECONDS)
