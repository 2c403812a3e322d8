"""Usage for invoices."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from msgspec import UNSET, UnsetType
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from fairshare.config.fields import Name
from fairshare.core.lifecycle import Outcome
from fairshare.errors import InvalidError
from fairshare.store import usage as store
from fairshare.store.usage import AMOUNTS, Dimension, UsageQuery
from fairshare_api.auth import ADMIN_OR_APP, CurrentTenant, Db
from fairshare_api.exports import CSV, Rows, as_csv, as_json, streamed
from fairshare_api.openapi import content
from fairshare_api.parameters import Time, epoch_ms

router = APIRouter(prefix="/v1", tags=["usage"])

_TENANTS_AT_ONCE = 200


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


_USAGE: dict[int | str, Any] = {200: {"content": content(Usage)["content"] | CSV}}


@router.get("/usage", responses=_USAGE)
async def get_usage(
    asked: Annotated[UsageParameters, Query()], request: Request, tenant: CurrentTenant, db: Db
) -> Response:
    """The sums of started attempts. Each counts in the UTC hour in which it ended."""
    return await _usage_reply(request, asked, _pages_of(db, asked.query(), [tenant.id]))


@router.get("/admin/usage", responses=_USAGE, dependencies=[ADMIN_OR_APP])
async def get_all_usage(
    asked: Annotated[AdminUsageParameters, Query()], request: Request, db: Db
) -> Response:
    """The same across tenants, deleted ones included."""
    return await _usage_reply(request, asked, _usage_pages(db, asked.query(), asked.tenant))


async def _usage_pages(db: Db, query: UsageQuery, name: str | None) -> AsyncIterator[Rows]:
    if name is None and "tenant" not in query.group_by:
        async for rows in _pages_of(db, query, None):
            yield rows
        return
    ids = [0]
    while ids:
        async with db.connection() as connection:
            ids = await store.billable_tenants(connection, name, ids[-1], _TENANTS_AT_ONCE)
        async for rows in _pages_of(db, query, ids):
            yield rows


async def _pages_of(db: Db, query: UsageQuery, tenant_ids: list[int] | None) -> AsyncIterator[Rows]:
    after: Sequence[Any] = ()
    while True:
        async with db.connection() as connection:
            rows, after = await store.sum_usage(connection, query, tenant_ids, after)
        yield rows
        if not after:
            return


async def _usage_reply(request: Request, asked: UsageParameters, pages: AsyncIterator[Rows]) -> Response:
    columns = (*asked.group_by, *AMOUNTS)
    if asked.format == "csv" or (
        not asked.format and request.headers.get("accept", "").startswith("text/csv")
    ):
        return await streamed(as_csv(columns, pages), "text/csv")
    return await streamed(as_json(columns, pages), "application/json")
