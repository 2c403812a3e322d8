"""The calls that exist both for one tenant and, under /v1/admin, across tenants."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any, ClassVar, Self, Unpack

from fairshare.client.errors import InvalidError, NotFoundError, WaitTimeoutError
from fairshare.client.events import Event
from fairshare.client.models import (
    Attempt,
    BulkResult,
    DeliveryFailure,
    Explanation,
    Job,
    JobFilter,
    NewWebhook,
    UsageFilter,
    UsageRow,
    Webhook,
)
from fairshare.client.session import Page, Query, Session, given, segment
from fairshare.client.streams import EventReader, LogReader, read_stream

# Under the minute after which many load balancers drop a quiet request.
_HOLD_SECONDS = 30
# A replica that is shutting down answers a wait at once.
_PAUSE_BETWEEN_WAITS_SECONDS = 0.05


class _Step(BulkResult, frozen=True):
    next_cursor: str | None = None


class AsyncScope:
    _root: ClassVar[str]
    _session: Session

    @classmethod
    def _over(cls, session: Session) -> Self:
        scope = cls.__new__(cls)
        scope._session = session
        return scope

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections, which all clients that came from this one share."""
        await self._session.wire.close()

    def with_retry_seconds(self, retry_seconds: float) -> Self:
        """The same client with another deadline for retries; 0 for a single try."""
        return self._over(replace(self._session, retry_seconds=retry_seconds))

    async def get_job(self, job_id: str) -> Job:
        return await self._session.call(Job, "GET", f"{self._root}/jobs/{segment(job_id)}")

    def list_jobs(
        self, *, limit: int | None = None, **filters: Unpack[JobFilter]
    ) -> AsyncGenerator[Job, None]:
        """Newest first, through all the pages."""
        return self._session.items(Job, f"{self._root}/jobs", _query(filters), limit)

    async def wait(self, job_id: str, *, timeout_seconds: float | None = None) -> Job:
        """The job once it has ended, well or not. Raises `WaitTimeoutError` if the timeout comes first."""
        deadline = deadline_in(timeout_seconds)
        session, path = await self._locate(job_id)
        session = replace(session, last_try_at=deadline)
        while True:
            seconds_left = max(0, deadline - time.monotonic())
            hold = round(min(_HOLD_SECONDS, seconds_left), 3)
            job = await session.call(Job, "GET", path, query={"wait": hold}, held_seconds=hold)
            if job.done:
                return job
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"job {job.id} is still {job.state}")
            await session.wire.sleep(_PAUSE_BETWEEN_WAITS_SECONDS)

    async def cancel(self, job_id: str) -> Job:
        """A running job is only asked to stop. Raises `ConflictError` if it has ended another way."""
        session, path = await self._locate(job_id)
        return await session.call(Job, "POST", f"{path}/cancel")

    async def retry(self, job_id: str, *, idempotency_key: str | None = None) -> Job:
        """A new job like one that has ended."""
        session, path = await self._locate(job_id)
        return await session.call(Job, "POST", f"{path}/retry", idempotency_key=idempotency_key)

    async def erase(self, job_id: str) -> None:
        """Delete an ended job with its payload, result and logs."""
        session, path = await self._locate(job_id)
        await session.delete(path)

    async def explain(self, job_id: str) -> Explanation:
        """Why the job is waiting, and when it should start."""
        session, path = await self._locate(job_id)
        return await session.call(Explanation, "GET", f"{path}/explain")

    async def list_attempts(self, job_id: str) -> list[Attempt]:
        session, path = await self._locate(job_id)
        return [attempt async for attempt in session.items(Attempt, f"{path}/attempts")]

    async def cancel_jobs(self, **filters: Unpack[JobFilter]) -> BulkResult:
        """Cancel all that match and have not ended."""
        return await self._in_steps(f"{self._root}/jobs/cancel", _bulk_query(filters))

    async def retry_jobs(self, **filters: Unpack[JobFilter]) -> BulkResult:
        """Retry, once each, all that match; without `state`, those that ended but did not complete."""
        return await self._in_steps(f"{self._root}/jobs/retry", _bulk_query(filters))

    async def logs(self, job_id: str, *, attempt: int | None = None) -> bytes:
        """What an attempt, by default the latest, has written so far."""
        return await self._session.download(f"{self._root}/jobs/{segment(job_id)}/logs", {"attempt": attempt})

    async def follow_logs(self, job_id: str, *, attempt: int | None = None) -> AsyncGenerator[bytes, None]:
        """Output as it comes: of one attempt, or from the latest until the job ends."""
        if attempt is not None:
            async with aclosing(self._follow(job_id, attempt)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        job = await self.get_job(job_id)
        attempt, heading = max(1, job.attempt), b""
        while attempt <= job.attempt or not job.done:
            # The job can end without this attempt. If it has been erased, the next read says so.
            with suppress(NotFoundError):
                async with aclosing(self._follow(job_id, attempt)) as chunks:
                    async for chunk in chunks:
                        yield heading + chunk
                        heading = b""
            job, attempt = await self.get_job(job_id), attempt + 1
            heading = b"\n[fairshare: attempt %d]\n" % attempt

    def events(self, *, types: Sequence[str] = (), after: int | None = None) -> AsyncGenerator[Event, None]:
        """Events without end or gap: after the given id, or from when the iteration begins."""
        return read_stream(self._session, f"{self._root}/events", EventReader(_several(types), after))

    async def usage(self, **wanted: Unpack[UsageFilter]) -> list[UsageRow]:
        """The sums of attempts, each of which counts in the hour in which it ended."""
        query = _usage_query(wanted)
        return (await self._session.call(Page[UsageRow], "GET", f"{self._root}/usage", query=query)).items

    async def usage_csv(self, **wanted: Unpack[UsageFilter]) -> bytes:
        return await self._session.download(f"{self._root}/usage", {**_usage_query(wanted), "format": "csv"})

    async def create_webhook(self, url: str, *, event_types: Sequence[str] = ()) -> NewWebhook:
        """Keep its `secret`, which is shown only here."""
        body = {"url": url, "event_types": _several(event_types)}
        return await self._session.call(NewWebhook, "POST", f"{self._root}/webhooks", body)

    async def list_webhooks(self) -> list[Webhook]:
        return (await self._session.call(Page[Webhook], "GET", f"{self._root}/webhooks")).items

    async def delete_webhook(self, webhook_id: str) -> None:
        await self._session.delete(f"{self._root}/webhooks/{segment(webhook_id)}")

    def list_webhook_failures(self, webhook_id: str) -> AsyncGenerator[DeliveryFailure, None]:
        return self._session.items(DeliveryFailure, f"{self._root}/webhooks/{segment(webhook_id)}/failures")

    async def redeliver(self, webhook_id: str, *, event_ids: Sequence[int] | None = None) -> int:
        """Try failed deliveries, by default all, again now. Returns how many."""
        path = f"{self._root}/webhooks/{segment(webhook_id)}/redeliver"
        return (await self._in_steps(path, {}, given(event_ids=event_ids))).count

    async def _locate(self, job_id: str) -> tuple[Session, str]:
        """A session that acts for the job's tenant, and the job's path."""
        return self._session, f"/v1/jobs/{segment(job_id)}"

    def _follow(self, job_id: str, attempt: int) -> AsyncGenerator[bytes, None]:
        return read_stream(self._session, f"{self._root}/jobs/{segment(job_id)}/logs", LogReader(attempt))

    async def _in_steps(self, path: str, query: Query, body: object = None) -> BulkResult:
        total, cursor = BulkResult(0), None
        while True:
            step = await self._session.call(_Step, "POST", path, body, query={**query, "cursor": cursor})
            total = BulkResult(
                total.count + step.count, total.skipped + step.skipped, total.queue_full + step.queue_full
            )
            if (cursor := step.next_cursor) is None:
                return total


def deadline_in(seconds: float | None) -> float:
    return float("inf") if seconds is None else time.monotonic() + seconds


def _query(filters: JobFilter) -> dict[str, Any]:
    query: dict[str, Any] = dict(filters)
    query["state"] = _several(query.get("state") or ())
    query["label"] = [f"{name}={value}" for name, value in (query.pop("labels", None) or {}).items()]
    return query


def _bulk_query(filters: JobFilter) -> dict[str, Any]:
    """Taking `batch=None` for no filter, as the list does, would act on every job."""
    for name, value in filters.items():
        if not value:
            raise InvalidError(f"the filter {name} is {value!r}; to choose jobs whatever it is, leave it out")
    return _query(filters) if filters else {"all": "true"}


def _usage_query(wanted: UsageFilter) -> dict[str, Any]:
    query: dict[str, Any] = dict(wanted)
    query["from"], query["to"] = query.pop("start", None), query.pop("end", None)
    query["outcome"] = outcomes = query.pop("outcomes", None)
    if outcomes is not None and not outcomes:
        raise InvalidError("the filter outcomes is empty; to sum all outcomes, leave it out")
    return query


def _several(words: Sequence[str]) -> list[str]:
    return [str(words)] if isinstance(words, str) else [str(word) for word in words]
