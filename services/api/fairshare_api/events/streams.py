"""The outbox as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from fairshare.errors import InvalidError
from fairshare.store.outbox import Event, read_page, read_span
from fairshare_api import openapi
from fairshare_api.auth import ADMIN, CurrentTenant, Db
from fairshare_api.events.documents import EventType, encode_event
from fairshare_api.events.live import LiveResponse, outlasting_outages
from fairshare_api.events.loop import wait_for_flag
from fairshare_api.problems import RefusedError
from fairshare_api.state import Api

router = APIRouter(tags=["events"], default_response_class=Response)

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE_SECONDS = 15
MAX_EVENT_ID = 2**63 - 1
_STREAM = openapi.content(str, MEDIA_TYPE)

# In JSON the first two can only be white space, and the rest, at which some readers split, only text.
_LINE_BREAKS = {b"\r": b" ", b"\n": b" "} | {c.encode(): b"\\u%04x" % ord(c) for c in "\x85\u2028\u2029"}


@dataclass
class _Subscription:
    api: Api
    db: Db
    request: Request
    types: Annotated[list[EventType] | None, Query(alias="type", description="Only these; repeatable.")] = (
        None
    )
    after: Annotated[
        int | None, Query(ge=0, le=MAX_EVENT_ID, description="Start after this event; 0 for the oldest kept.")
    ] = None
    last_event_id: Annotated[
        int | None, Header(ge=0, le=MAX_EVENT_ID, description="As `after`, which it overrides.")
    ] = None

    async def open(self, tenant_id: int | None) -> Response:
        chunks = self._follow(tenant_id, await self._start())
        return LiveResponse(self.api, self.request, chunks, MEDIA_TYPE, resumable=True)

    async def _start(self) -> int:
        after_id = self.after if self.last_event_id is None else self.last_event_id
        async with self.db.connection() as connection:
            pruned_through, newest_id = await read_span(connection)
        if after_id is None:
            await self.api.events.horizon.reach(newest_id)
            return newest_id
        if after_id > newest_id:
            raise InvalidError(f"there is no event {after_id} yet; connect without an id to start from now")
        if 0 < after_id < pruned_through:
            raise RefusedError(
                410,
                "events_expired",
                f"some events after {after_id} are past retention; list the jobs instead",
            )
        return after_id or pruned_through

    async def _follow(self, tenant_id: int | None, after_id: int) -> AsyncGenerator[bytes, None]:
        horizon, grown = self.api.events.horizon, asyncio.Event()
        with horizon.watch(tenant_id, grown):
            yield b"retry: 1000\n" + _bookmark(after_id)
            while True:
                through_id = horizon.settled_id
                while after_id < through_id:
                    page = await outlasting_outages(partial(self._read, tenant_id, after_id, through_id))
                    if page is None:
                        # Retention overtook the reader, which is told so when it reconnects.
                        return
                    after_id, chunk = page
                    yield chunk
                if not await wait_for_flag(grown, KEEP_ALIVE_SECONDS):
                    yield b":\n\n"

    async def _read(self, tenant_id: int | None, after_id: int, through_id: int) -> tuple[int, bytes] | None:
        async with self.db.connection() as connection:
            events = await read_page(connection, tenant_id, after_id, through_id)
            if (await read_span(connection)).pruned_through > after_id:
                return None
        reached_id = events[-1].id if events else through_id
        frames = [_frame(event) for event in events if not self.types or event.type in self.types]
        return reached_id, b"".join(frames) or _bookmark(reached_id)


Subscription = Annotated[_Subscription, Depends()]


@router.get("/v1/events", responses={200: _STREAM})
async def stream_events(tenant: CurrentTenant, subscription: Subscription) -> Response:
    """The tenant's events as they happen, from now or from `Last-Event-ID`."""
    return await subscription.open(tenant.id)


@router.get("/v1/admin/events", responses={200: _STREAM}, dependencies=[ADMIN])
async def stream_all_events(subscription: Subscription) -> Response:
    """Every tenant's events."""
    return await subscription.open(None)


def _bookmark(event_id: int) -> bytes:
    """Moves the reader's `Last-Event-ID` without an event, so that a quiet tenant's does not expire."""
    return b"id: %d\n\n" % event_id


def _frame(event: Event) -> bytes:
    data = encode_event(event)
    for line_break, replacement in _LINE_BREAKS.items():
        data = data.replace(line_break, replacement)
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (event.id, event.type.encode(), data)
