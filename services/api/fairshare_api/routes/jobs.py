"""Reading, cancelling and erasing jobs."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.errors import ConflictError, NotFoundError
from fairshare.store import jobs as store
from fairshare.store.erasure import erase_jobs
from fairshare.store.job_search import find_job_ids, search_snapshot
from fairshare.store.jobs import Attempt, Batch, Job
from fairshare.store.rounds.cancel import cancel_jobs
from fairshare.tasks import race
from fairshare_api.auth import ADMIN, CurrentTenant, Db, authenticate
from fairshare_api.bodies import reply
from fairshare_api.job_filters import AdminListing, Listing
from fairshare_api.openapi import content
from fairshare_api.parameters import Id, PageSize
from fairshare_api.state import Api

router = APIRouter(prefix="/v1", tags=["jobs"])

Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to hold the reply until the job ends.")]


class JobPage(msgspec.Struct):
    """Newest first. A page of large jobs can be shorter than `limit`; the last has no `next_cursor`."""

    items: list[Job]
    next_cursor: str | None


class AttemptPage(msgspec.Struct):
    items: list[Attempt]
    next_cursor: str | None


def no_such_job(job_id: str) -> NotFoundError:
    return NotFoundError(f"no job {job_id}")


async def require_job(db: Db, tenant_id: int | None, job_id: str) -> Job:
    async with db.connection() as connection:
        job = await store.get_job(connection, tenant_id, job_id)
    if job is None:
        raise no_such_job(job_id)
    return job


@router.get("/jobs/{job_id}", responses={200: content(Job)})
async def get_job(
    job_id: Id, request: Request, api: Api, tenant: CurrentTenant, db: Db, wait: Wait = 0
) -> Response:
    job = await require_job(db, tenant.id, job_id)
    if wait and job.state not in FINAL_STATES:
        del job  # A thousand waiting requests must not each keep a payload.
        # An abandoned wait would otherwise keep one of the tenant's places for minutes.
        await race(api.events.waiters.until_ended(job_id, wait), _until_disconnected(request))
        # The key may have been revoked meanwhile.
        await authenticate(api, request.scope["fairshare.headers"])
        job = await require_job(db, tenant.id, job_id)
    db.require_room_for_a_reply()
    return reply(job)


async def _until_disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


@router.get("/admin/jobs/{job_id}", responses={200: content(Job)}, dependencies=[ADMIN])
async def get_any_job(job_id: Id, db: Db) -> Response:
    """A job of any tenant."""
    return reply(await require_job(db, None, job_id))


@router.get("/jobs", responses={200: content(JobPage)})
async def list_jobs(listing: Annotated[Listing, Query()], tenant: CurrentTenant, db: Db) -> Response:
    return reply(await _page(db, tenant.id, listing))


@router.get("/admin/jobs", responses={200: content(JobPage)}, dependencies=[ADMIN])
async def list_all_jobs(listing: Annotated[AdminListing, Query()], api: Api, db: Db) -> Response:
    return reply(await _page(db, await api.directory.tenant_id(listing.tenant), listing))


async def _page(db: Db, tenant_id: int | None, listing: Listing) -> JobPage:
    async with db.connection() as connection, search_snapshot(connection):
        ids = await find_job_ids(connection, listing.of_tenant(tenant_id), listing.cursor, listing.limit + 1)
        jobs = await store.read_jobs(connection, tenant_id, ids[: listing.limit]) if ids else []
    db.require_room_for_a_reply()
    return JobPage(jobs, jobs[-1].id if len(jobs) < len(ids) else None)


@router.post("/jobs/{job_id}/cancel", responses={200: content(Job)})
async def cancel_job(job_id: Id, tenant: CurrentTenant, db: Db) -> Response:
    """A job that has not started is cancelled at once. A running one is asked to stop."""
    job = await require_job(db, tenant.id, job_id)
    if job.state not in FINAL_STATES:
        async with db.connection() as connection:
            await cancel_jobs(connection, [job_id])
        job = await require_job(db, tenant.id, job_id)
    if job.state in FINAL_STATES and job.state is not State.CANCELLED:
        raise ConflictError(f"the job has already ended as {job.state}")
    return reply(job)


@router.delete("/jobs/{job_id}", status_code=204)
async def erase_job(job_id: Id, tenant: CurrentTenant, db: Db) -> None:
    """Erase an ended job with its payload, result, attempts and logs. Its usage stays in the totals."""
    job = await require_job(db, tenant.id, job_id)
    if job.state not in FINAL_STATES:
        raise ConflictError(f"the job is {job.state}; cancel it, and erase it when it has ended")
    async with db.connection() as connection:
        await erase_jobs(connection, [job_id])


@router.get("/jobs/{job_id}/attempts", responses={200: content(AttemptPage)})
async def list_attempts(
    job_id: Id,
    tenant: CurrentTenant,
    db: Db,
    cursor: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: PageSize = 1_000,
) -> Response:
    """Oldest first, ending with the one in a slot, if any."""
    async with db.connection() as connection:
        attempts = await store.list_attempts(connection, tenant.id, job_id, cursor, limit + 1)
    if attempts is None:
        raise no_such_job(job_id)
    more = len(attempts) > limit
    return reply(AttemptPage(attempts[:limit], str(attempts[limit - 1].attempt) if more else None))


@router.get("/batches/{batch_id}", responses={200: content(Batch)})
async def get_batch(batch_id: Id, tenant: CurrentTenant, db: Db) -> Response:
    async with db.connection() as connection:
        batch = await store.get_batch(connection, tenant.id, batch_id)
    if batch is None:
        raise NotFoundError(f"no batch {batch_id}")
    return reply(batch)
