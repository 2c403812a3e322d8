"""Tenants. An app key may do all of this."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query

from fairshare.config.fields import Name
from fairshare.config.file import require_known
from fairshare.config.tenant import TenantSettings
from fairshare.store import tenants as store
from fairshare.store.database import Connection
from fairshare.store.erasure import delete_tenant, erase_tenant
from fairshare.store.policy import load_catalog, save_plans
from fairshare.store.tenants import Tenant
from fairshare_api.auth import ADMIN_OR_APP, Db
from fairshare_api.parameters import PageSize
from fairshare_api.patches import patch_of, patched, put_of
from fairshare_api.state import Api

router = APIRouter(prefix="/v1/admin/tenants", tags=["tenants"], dependencies=[ADMIN_OR_APP])

_ERASED_AT_ONCE = 1_000


class TenantInfo(TenantSettings):
    """A tenant's plan, and how many of its jobs wait and hold slots."""

    name: str
    created_at: datetime
    queued: int
    running: int


TenantPut: Any = put_of(TenantSettings, TenantInfo)
TenantPatch: Any = patch_of(TenantSettings)


@dataclass
class TenantPage:
    items: list[TenantInfo]
    next_cursor: str | None


@router.get("")
async def list_tenants(
    db: Db, cursor: Annotated[Name | None, Query()] = None, limit: PageSize = 100
) -> TenantPage:
    """In order of name, from the first after `cursor`."""
    async with db.connection() as connection:
        tenants = await store.list_tenants(connection, cursor or "", limit + 1)
        items = await _described(connection, tenants[:limit])
    return TenantPage(items, items[-1].name if len(tenants) > limit else None)


@router.get("/{name}")
async def get_tenant(name: Name, db: Db) -> TenantInfo:
    async with db.connection() as connection:
        return (await _described(connection, [await store.require_tenant(connection, name)]))[0]


@router.put("/{name}")
async def put_tenant(name: Name, plan: TenantPut, api: Api, db: Db) -> TenantInfo:
    """Create a tenant, or replace its plan."""
    async with api.changing(db) as connection:
        return await _save(connection, name, plan)


@router.patch("/{name}")
async def patch_tenant(name: Name, patch: TenantPatch, api: Api, db: Db) -> TenantInfo:
    """Change only the named fields. Null takes a limit back to its default."""
    async with api.changing(db) as connection:
        return await _save(
            connection, name, patched((await store.require_tenant(connection, name)).plan, patch)
        )


@router.delete("/{name}", status_code=204)
async def erase_a_tenant(name: Name, api: Api, db: Db) -> None:
    """Revoke its keys, cancel its jobs and erase its data. Its usage stays in the totals.

    The reaper erases running jobs once they have stopped, and any past the first thousand.
    """
    async with api.changing(db) as connection:
        tenant = await store.require_tenant(connection, name)
        await delete_tenant(connection, tenant.id)
    async with db.connection() as connection:
        await erase_tenant(connection, tenant.id, _ERASED_AT_ONCE)


async def _save(connection: Connection, name: str, plan: TenantSettings) -> TenantInfo:
    require_known("tier", plan.tier, (await load_catalog(connection)).policy.tiers)
    await save_plans(connection, {name: plan})
    return (await _described(connection, [await store.require_tenant(connection, name)]))[0]


async def _described(connection: Connection, tenants: list[Tenant]) -> list[TenantInfo]:
    counts = await store.count_jobs(connection, [tenant.id for tenant in tenants])
    return [
        TenantInfo(
            **dict(t.plan),
            name=t.name,
            created_at=t.created_at,
            queued=counts[t.id][0],
            running=counts[t.id][1],
        )
        for t in tenants
    ]
