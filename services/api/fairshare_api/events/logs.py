"""A job's output over HTTP."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from fairshare.backoff import backoff_seconds
from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.errors import NotFoundError
from fairshare.store.logs import LogPage, read_logs
from fairshare_api import openapi
from fairshare_api.auth import ADMIN, CurrentTenant, Db
from fairshare_api.events.live import HEADERS, LiveResponse, outlasting_outages
from fairshare_api.events.transcript import Transcript
from fairshare_api.parameters import Id
from fairshare_api.state import Api

router = APIRouter(tags=["jobs"], default_response_class=Response)

MEDIA_TYPE = "text/plain"
_TEXT = openapi.content(str, MEDIA_TYPE)
# Output has no notification, which would cost every writer. A follower asks less often while it is quiet.
_FIRST_POLL_SECONDS = 0.1
_MAX_POLL_SECONDS = 1


@dataclass
class _Reader:
    api: Api
    db: Db
    request: Request
    job_id: Id
    attempt: Annotated[int | None, Query(ge=1, lt=2**31, description="The latest if left out.")] = None
    follow: Annotated[bool, Query(description="Stream until the job, or the named attempt, ends.")] = False

    async def open(self, tenant_id: int | None) -> Response:
        page = await self._read(tenant_id, self.attempt, 0)
        if page is None:
            raise NotFoundError(f"no job {self.job_id}")
        may_come = self.follow and page.state not in FINAL_STATES
        if self.attempt and self.attempt > page.latest_attempt and not may_come:
            raise NotFoundError(
                f"job {self.job_id} has no attempt {self.attempt}; it has had {page.latest_attempt}"
            )
        chunks = self._output(tenant_id, self.attempt or max(1, page.latest_attempt), page)
        if self.follow:
            return LiveResponse(self.api, self.request, chunks, MEDIA_TYPE, resumable=False)
        return StreamingResponse(chunks, headers=HEADERS, media_type=MEDIA_TYPE)

    async def _output(
        self, tenant_id: int | None, attempt: int, page: LogPage | None
    ) -> AsyncGenerator[bytes, None]:
        """All of an attempt's output is stored before its end, so an empty page after that is the last."""
        transcript, quiet_polls = Transcript(), 0
        while page is not None:
            if page.runs:
                quiet_polls = 0
                yield b"".join(transcript.add(*run) for run in page.runs)
            elif self.follow and self.attempt is None and page.latest_attempt > attempt:
                attempt += 1
                yield transcript.end() + b"\n[fairshare: attempt %d]\n" % attempt
                transcript = Transcript()
            elif self.follow and not self._has_ended(page):
                quiet_polls += 1
                pause_seconds = backoff_seconds(quiet_polls, _FIRST_POLL_SECONDS, _MAX_POLL_SECONDS)
                await self.api.events.waiters.until_ended(self.job_id, pause_seconds)
            else:
                break
            read = partial(self._read, tenant_id, attempt, transcript.next_byte)
            page = await (outlasting_outages(read) if self.follow else read())
        yield transcript.end()

    def _has_ended(self, page: LogPage) -> bool:
        if page.state in FINAL_STATES or self.attempt is None:
            return page.state in FINAL_STATES
        last_ended = page.latest_attempt if page.state is State.QUEUED else page.latest_attempt - 1
        return self.attempt <= last_ended

    async def _read(self, tenant_id: int | None, attempt: int | None, from_byte: int) -> LogPage | None:
        async with self.db.connection() as connection:
            return await read_logs(connection, tenant_id, self.job_id, attempt, from_byte)


Reader = Annotated[_Reader, Depends()]


@router.get("/v1/jobs/{job_id}/logs", responses={200: _TEXT})
async def get_logs(tenant: CurrentTenant, reader: Reader) -> Response:
    """What an attempt wrote to its standard output and error."""
    return await reader.open(tenant.id)


@router.get("/v1/admin/jobs/{job_id}/logs", responses={200: _TEXT}, dependencies=[ADMIN])
async def get_any_logs(reader: Reader) -> Response:
    """The same for any tenant's job."""
    return await reader.open(None)
