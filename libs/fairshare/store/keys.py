"""Tenants' keys and app keys. Only a key's hash is stored. A `tenant_id` of None means app keys."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime

from fairshare.store.database import Connection
from fairshare.store.notifications import Channel, notify
from fairshare.store.tenants import TENANT_COLUMNS, Tenant, tenant_of

_OWNED = "(tenant_id = $1 OR $1 IS NULL AND tenant_id IS NULL)"


@dataclass(frozen=True, slots=True)
class IssuedKey:
    id: str
    key: str


@dataclass(frozen=True, slots=True)
class KeyInfo:
    id: str
    hint: str
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True, slots=True)
class Credential:
    key_id: str
    tenant: Tenant | None


def hash_key(key: bytes) -> bytes:
    """A key is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(key).digest()


async def issue_key(connection: Connection, tenant_id: int | None) -> IssuedKey:
    key = ("fs_app_" if tenant_id is None else "fs_key_") + secrets.token_urlsafe(32)
    key_id = await connection.fetchval(
        "INSERT INTO api_keys (tenant_id, hash, hint) VALUES ($1, $2, $3) RETURNING id",
        tenant_id,
        hash_key(key.encode()),
        key[-4:],
    )
    return IssuedKey(key_id, key)


async def list_keys(connection: Connection, tenant_id: int | None) -> list[KeyInfo]:
    rows = await connection.fetch(
        f"SELECT id, hint, created_at, revoked_at FROM api_keys WHERE {_OWNED} ORDER BY created_at", tenant_id
    )
    return [KeyInfo(*row) for row in rows]


async def revoke_key(connection: Connection, tenant_id: int | None, key_id: str) -> bool:
    """Returns whether there is such a key."""
    found = await connection.fetchval(
        f"""
        UPDATE api_keys SET revoked_at = coalesce(revoked_at, now()) WHERE {_OWNED} AND id = $2
        RETURNING true
        """,
        tenant_id,
        key_id,
    )
    await notify(connection, Channel.SETTINGS)
    return bool(found)


async def find_credentials(connection: Connection, hashes: list[bytes]) -> dict[bytes, Credential]:
    """Leaves out revoked keys and those of deleted tenants."""
    rows = await connection.fetch(
        f"""
        SELECT k.hash, k.id AS key_id, {TENANT_COLUMNS}
        FROM api_keys k LEFT JOIN tenants t ON t.id = k.tenant_id
        WHERE k.hash = ANY($1) AND k.revoked_at IS NULL AND t.deleted_at IS NULL
        """,
        hashes,
    )
    return {row["hash"]: Credential(row["key_id"], tenant_of(row) if row["id"] else None) for row in rows}
