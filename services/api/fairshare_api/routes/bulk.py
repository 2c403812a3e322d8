"""Cancels or retries every job that the list's filters choose, a few seconds' worth in each call."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request

from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.errors import InvalidError, NotFoundError
from fairshare.store.job_search import UNSUCCESSFUL_STATES, JobFilter, find_job_ids, search_snapshot
from fairshare.store.jobs import Job, read_jobs
from fairshare.store.rounds.cancel import cancel_jobs
from fairshare.store.submit import Accepted, retry_key
from fairshare_api.auth import ADMIN, CurrentTenant, Db, caller_of
from fairshare_api.job_filters import AdminChoice, Choice, Filters
from fairshare_api.problems import RefusedError
from fairshare_api.routes.submit import again
from fairshare_api.state import Api

_STEP_JOBS = 500
_CALL_SECONDS = 2


async def _refuse_a_body(request: Request) -> None:
    # Filters sent there would be ignored, and the call would then act on every job.
    if request.scope["fairshare.body"].strip() not in (b"", b"{}"):
        raise InvalidError("this call takes no body; give its filters in the query, as for the list")


async def _refuse_an_ignored_tenant(request: Request) -> None:
    named = caller_of(request).tenant
    if named and request.query_params.get("tenant") != named.name:
        raise InvalidError(
            "this call reaches across tenants whatever Fairshare-Tenant says; "
            f"add ?tenant={named.name}, or leave the header out"
        )


_ACROSS_TENANTS = [ADMIN, Depends(_refuse_an_ignored_tenant)]

router = APIRouter(prefix="/v1", tags=["jobs"], dependencies=[Depends(_refuse_a_body)])


@dataclass
class BulkResult:
    """Unless `next_cursor` is null, call again with it as `cursor`."""

    count: int
    skipped: int
    queue_full: int
    next_cursor: str | None


Tally = Literal["count", "skipped", "queue_full"]
Step = Callable[[list[str]], Awaitable[list[Tally]]]
"""Handles the first of these jobs, at least one, and says what became of each."""


@router.post("/jobs/cancel")
async def cancel_many(filters: Annotated[Choice, Query()], tenant: CurrentTenant, db: Db) -> BulkResult:
    """Cancel the chosen jobs that have not ended."""
    return await _cancel(db, tenant.id, filters)


@router.post("/admin/jobs/cancel", dependencies=_ACROSS_TENANTS)
async def cancel_across_tenants(filters: Annotated[AdminChoice, Query()], api: Api, db: Db) -> BulkResult:
    return await _cancel(db, await api.directory.tenant_id(filters.tenant), filters)


@router.post("/jobs/retry")
async def retry_many(
    filters: Annotated[Choice, Query()], api: Api, tenant: CurrentTenant, db: Db
) -> BulkResult:
    """Retry the chosen jobs that have ended; without `state`, those that did not complete.

    A job that was retried before is skipped, so a repeat of the call is safe.
    """
    return await _retry(api, db, tenant.id, filters)


@router.post("/admin/jobs/retry", dependencies=_ACROSS_TENANTS)
async def retry_across_tenants(filters: Annotated[AdminChoice, Query()], api: Api, db: Db) -> BulkResult:
    return await _retry(api, db, await api.directory.tenant_id(filters.tenant), filters)


async def _cancel(db: Db, tenant_id: int | None, filters: Filters) -> BulkResult:
    async def step(ids: list[str]) -> list[Tally]:
        async with db.connection() as connection:
            await cancel_jobs(connection, ids)
        return ["count"] * len(ids)

    states = frozenset(filters.state or State) - FINAL_STATES
    return await _in_steps(db, replace(filters.of_tenant(tenant_id), states=states), filters.cursor, step)


async def _retry(api: Api, db: Db, tenant_id: int | None, filters: Filters) -> BulkResult:
    async def step(ids: list[str]) -> list[Tally]:
        async with db.connection() as connection:
            jobs = await read_jobs(connection, tenant_id, ids)
        results = await asyncio.gather(*map(partial(_retry_once, api), jobs), return_exceptions=True)
        outcomes = dict(zip((job.id for job in jobs), results, strict=True))
        handled = [job_id for job_id in ids if not jobs or job_id >= jobs[-1].id]
        return [_tally(outcomes.get(job_id, False), across_tenants=tenant_id is None) for job_id in handled]

    states = frozenset(filters.state or UNSUCCESSFUL_STATES) & FINAL_STATES
    return await _in_steps(db, replace(filters.of_tenant(tenant_id), states=states), filters.cursor, step)


def _tally(outcome: bool | BaseException, *, across_tenants: bool) -> Tally:
    """One tenant's full queue or deletion must not keep the other tenants' jobs from their retry."""
    if isinstance(outcome, bool):
        return "count" if outcome else "skipped"
    if across_tenants and isinstance(outcome, RefusedError | NotFoundError):
        return "queue_full" if isinstance(outcome, RefusedError) else "skipped"
    raise outcome


async def _retry_once(api: Api, job: Job) -> bool:
    """False if it was retried before, or its tenant may no longer submit it."""
    tenant = await api.directory.tenant(job.tenant)
    # A deleted tenant's name can already be a new tenant's.
    if tenant is None or tenant.created_at - job.created_at > timedelta(milliseconds=1):
        return False
    new = again(job, api.directory.catalog)
    try:
        spec = (await api.submitter.checker([new])).check(new, tenant.plan.tier, job.id)
    except (InvalidError, RefusedError):
        return False
    submission = api.submitter.submission(tenant, [spec])
    submission.key, submission.fingerprint = retry_key(job.id), b""
    return isinstance(await api.submitter.submit(submission), Accepted)


async def _in_steps(db: Db, wanted: JobFilter, cursor: str | None, step: Step) -> BulkResult:
    tallies: Counter[Tally] = Counter()
    deadline = time.monotonic() + _CALL_SECONDS
    while True:
        async with db.connection() as connection, search_snapshot(connection):
            ids = await find_job_ids(connection, wanted, cursor, _STEP_JOBS)
        handled = await step(ids) if ids else []
        tallies.update(handled)
        cursor = None if len(handled) == len(ids) < _STEP_JOBS else ids[len(handled) - 1]
        if cursor is None or time.monotonic() >= deadline:
            return BulkResult(tallies["count"], tallies["skipped"], tallies["queue_full"], cursor)
