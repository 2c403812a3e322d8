"""Usage for invoices, and the trace for the simulator. Both are streamed, a few thousand rows at a time.

No cell can be taken for a formula by a spreadsheet: every name starts with a letter or a digit.
"""

import csv
import io
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import UNSET, UnsetType
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from fairshare.config.fields import Name
from fairshare.core.lifecycle import Outcome
from fairshare.errors import InvalidError
from fairshare.store import usage as store
from fairshare.store.job_search import first_id_at
from fairshare.store.policy import Catalog
from fairshare.store.usage import AMOUNTS, Dimension, TracedJob, UsageQuery
from fairshare_api.auth import ADMIN, ADMIN_OR_APP, CurrentTenant, Db
from fairshare_api.openapi import content
from fairshare_api.parameters import Time, epoch_ms
from fairshare_api.state import Api

router = APIRouter(prefix="/v1", tags=["usage"])

Rows = Sequence[Sequence[Any]]

_TENANTS_AT_ONCE = 200
_JOBS_AT_ONCE = 2_000
_CSV = {"text/csv": {"schema": {"type": "string"}}}
_TRACE_COLUMNS = (
    *("job", "tenant", "tier", "type", "size", "submit_seconds", "run_seconds", "cpu_seconds"),
    *("est_cpu_seconds", "max_running", "priority"),
)


class UsageRow(msgspec.Struct):
    """The fields named in `group_by`, and their sums."""

    attempts: int
    cpu_seconds: float
    slot_seconds: float
    day: date | UnsetType = UNSET
    hour: datetime | UnsetType = UNSET
    tenant: str | UnsetType = UNSET
    tier: str | UnsetType = UNSET
    type: str | UnsetType = UNSET
    outcome: Outcome | UnsetType = UNSET


class Usage(msgspec.Struct):
    items: list[UsageRow]


def _on_the_hour(time: datetime) -> datetime:
    if not 1970 <= time.year < 9999 or epoch_ms(time) % 3_600_000:
        raise ValueError("usage is kept by whole UTC hours since 1970; give a date, or a time on the hour")
    return time.astimezone(UTC)


def _split_commas(values: list[str]) -> list[str]:
    return list(dict.fromkeys(part.strip() for value in values for part in value.split(",")))


Hour = Annotated[Time, AfterValidator(_on_the_hour)]
Dimensions = Annotated[list[Dimension], Field(min_length=1), BeforeValidator(_split_commas)]


class UsageParameters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    start: Hour | None = Field(None, alias="from")
    end: Hour | None = Field(None, alias="to", description="Not included.")
    group_by: Dimensions = ["day", "type"]
    outcome: Annotated[list[Outcome], BeforeValidator(_split_commas)] = []
    format: Literal["json", "csv"] | None = None

    def query(self) -> UsageQuery:
        if self.start and self.end and self.start > self.end:
            raise InvalidError("`from` is later than `to`")
        return UsageQuery(self.group_by, self.start, self.end, self.outcome)


class AdminUsageParameters(UsageParameters):
    group_by: Dimensions = ["tenant", "tier", "type", "outcome"]
    tenant: Name | None = None


_USAGE: dict[int | str, Any] = {200: {"content": content(Usage)["content"] | _CSV}}


@router.get("/usage", responses=_USAGE)
async def get_usage(
    asked: Annotated[UsageParameters, Query()], request: Request, tenant: CurrentTenant, db: Db
) -> Response:
    """The sums of started attempts. Each counts in the UTC hour in which it ended."""

    async def pages() -> AsyncIterator[Rows]:
        async with db.connection() as connection:
            rows = await store.sum_usage(connection, asked.query(), [tenant.id])
        yield rows

    return await _usage_reply(request, asked, pages())


@router.get("/admin/usage", responses=_USAGE, dependencies=[ADMIN_OR_APP])
async def get_all_usage(
    asked: Annotated[AdminUsageParameters, Query()], request: Request, db: Db
) -> Response:
    """The same across tenants, deleted ones included."""
    return await _usage_reply(request, asked, _usage_pages(db, asked.query(), asked.tenant))


@router.get("/admin/trace", response_class=Response, responses={200: {"content": _CSV}}, dependencies=[ADMIN])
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
    return await _streamed(_as_csv(_TRACE_COLUMNS, pages), "text/csv")


async def _usage_pages(db: Db, query: UsageQuery, name: str | None) -> AsyncIterator[Rows]:
    if name is None and "tenant" not in query.group_by:
        async with db.connection() as connection:
            rows = await store.sum_usage(connection, query, None)
        yield rows
        return
    ids = [0]
    while ids:
        async with db.connection() as connection:
            ids = await store.billable_tenants(connection, name, ids[-1], _TENANTS_AT_ONCE)
            rows = await store.sum_usage(connection, query, ids)
        yield rows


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


async def _usage_reply(request: Request, asked: UsageParameters, pages: AsyncIterator[Rows]) -> Response:
    columns = (*asked.group_by, *AMOUNTS)
    if asked.format == "csv" or (
        not asked.format and request.headers.get("accept", "").startswith("text/csv")
    ):
        return await _streamed(_as_csv(columns, pages), "text/csv")
    return await _streamed(_as_json(columns, pages), "application/json")


async def _as_csv(columns: Sequence[str], pages: AsyncIterator[Rows]) -> AsyncIterator[bytes]:
    unsent = _csv_lines([columns])
    async for rows in pages:
        yield unsent + _csv_lines(rows)
        unsent = b""
    yield unsent


def _csv_lines(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(msgspec.to_builtins(rows))
    return text.getvalue().encode()


async def _as_json(columns: Sequence[str], pages: AsyncIterator[Rows]) -> AsyncIterator[bytes]:
    opening = before = b'{"items":['
    async for rows in pages:
        if rows:
            yield before + msgspec.json.encode([dict(zip(columns, row, strict=True)) for row in rows])[1:-1]
            before = b","
    yield opening + b"]}" if before is opening else b"]}"


async def _streamed(chunks: AsyncIterator[bytes], media_type: str) -> Response:
    """The first chunk is made before the status is sent, so that an early failure is a proper refusal."""
    first = await anext(chunks)

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamingResponse(whole(), media_type=media_type)
