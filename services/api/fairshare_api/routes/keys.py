"""Issuing, listing and revoking keys. A key is shown once, when it is issued."""

from dataclasses import dataclass

from fastapi import APIRouter

from fairshare.config.fields import Name
from fairshare.errors import NotFoundError
from fairshare.store import keys as store
from fairshare.store.database import Connection
from fairshare.store.keys import IssuedKey, KeyInfo
from fairshare.store.tenants import require_tenant
from fairshare_api.auth import ADMIN, ADMIN_OR_APP, Db
from fairshare_api.parameters import Id
from fairshare_api.state import Api

router = APIRouter(prefix="/v1/admin", tags=["keys"])


@dataclass
class KeyList:
    items: list[KeyInfo]


@router.post("/tenants/{name}/keys", status_code=201, dependencies=[ADMIN_OR_APP])
async def issue_tenant_key(name: Name, db: Db) -> IssuedKey:
    async with db.connection() as connection:
        return await store.issue_key(connection, (await require_tenant(connection, name)).id)


@router.get("/tenants/{name}/keys", dependencies=[ADMIN_OR_APP])
async def list_tenant_keys(name: Name, db: Db) -> KeyList:
    async with db.connection() as connection:
        return KeyList(await store.list_keys(connection, (await require_tenant(connection, name)).id))


@router.delete("/tenants/{name}/keys/{key_id}", status_code=204, dependencies=[ADMIN_OR_APP])
async def revoke_tenant_key(name: Name, key_id: Id, api: Api, db: Db) -> None:
    async with api.changing(db) as connection:
        await _revoke(connection, (await require_tenant(connection, name)).id, key_id)


@router.post("/app-keys", status_code=201, dependencies=[ADMIN])
async def issue_app_key(db: Db) -> IssuedKey:
    """An app key acts for any tenant, named in a `Fairshare-Tenant` header, and manages tenants."""
    async with db.connection() as connection:
        return await store.issue_key(connection, None)


@router.get("/app-keys", dependencies=[ADMIN])
async def list_app_keys(db: Db) -> KeyList:
    async with db.connection() as connection:
        return KeyList(await store.list_keys(connection, None))


@router.delete("/app-keys/{key_id}", status_code=204, dependencies=[ADMIN])
async def revoke_app_key(key_id: Id, api: Api, db: Db) -> None:
    async with api.changing(db) as connection:
        await _revoke(connection, None, key_id)


async def _revoke(connection: Connection, tenant_id: int | None, key_id: str) -> None:
    if not await store.revoke_key(connection, tenant_id, key_id):
        raise NotFoundError(f"no key {key_id}")
