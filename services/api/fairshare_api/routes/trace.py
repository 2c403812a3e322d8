"""The jobs that have run, as input for the simulator."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fairshare.store import usage as store
from fairshare.store.job_search import first_id_at
from fairshare.store.policy import Catalog
from fairshare.store.usage import TracedJob
from fairshare_api.auth import ADMIN, Db
from fairshare_api.exports import CSV, Rows, as_csv, streamed
from fairshare_api.parameters import Time, epoch_ms
from fairshare_api.state import Api

router = APIRouter(prefix="/v1", tags=["usage"])

_JOBS_AT_ONCE = 2_000
_TRACE_COLUMNS = (
    *("job", "tenant", "tier", "type", "size", "submit_seconds", "run_seconds", "cpu_seconds"),
    *("est_cpu_seconds", "max_running", "priority"),
)


@router.get("/admin/trace", response_class=Response, responses={200: {"content": CSV}}, dependencies=[ADMIN])
async def export_trace(
    api: Api,
    db: Db,
    start: Annotated[Time | None, Query(alias="from")] = None,
    end: Annotated[Time | None, Query(alias="to")] = None,
) -> Response:
    """The jobs created in the range that ran and have ended, as input for `fairshare simulate`."""
    after_id = first_id_at(epoch_ms(start) if start else 0)
    before_id = first_id_at(epoch_ms(end or datetime.max.replace(tzinfo=UTC)))
    pages = _trace_pages(db, api.directory.catalog, after_id, before_id)
    return await streamed(as_csv(_TRACE_COLUMNS, pages), "text/csv")


async def _trace_pages(db: Db, catalog: Catalog, after_id: str, before_id: str) -> AsyncIterator[Rows]:
    origin_ms = None
    while True:
        async with db.connection() as connection:
            jobs = await store.trace_jobs(connection, after_id, before_id, _JOBS_AT_ONCE)
        if not jobs:
            return
        after_id, origin_ms = jobs[-1].id, origin_ms or jobs[0].created_ms
        yield [row for job in jobs if (row := _trace_row(catalog, job, origin_ms))]


def _trace_row(catalog: Catalog, job: TracedJob, origin_ms: int) -> Sequence[Any]:
    if job.run_ms is None or job.cpu_ms is None:
        return ()
    job_type = catalog.job_types.get(job.type)
    return (
        *(job.id, job.tenant, job.tier, job.type, job.size),
        *(time_ms / 1_000 for time_ms in (job.due_ms - origin_ms, max(job.run_ms, 1), job.cpu_ms)),
        job.declared_ms / 1_000 if job.declared_ms else job_type and job_type.est_cpu_seconds,
        job.max_running,
        job.priority,
    )
