"""Webhooks as their owners see them. A `tenant_id` of None stands for the operator.

Call the functions that write inside a transaction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from fairshare.errors import ConflictError, NotFoundError
from fairshare.store.database import Connection
from fairshare.store.outbox import NEWEST_ID, lock_relay

MAX_WEBHOOKS = 10
"""For each tenant, and for the operator."""

_OWNED = "(tenant_id = $1 OR tenant_id IS NULL AND $1::bigint IS NULL) AND deleted_at IS NULL"
_COLUMNS = "id, url, ARRAY(SELECT jsonb_array_elements_text(event_types)), created_at"
_DELETE = """
    UPDATE webhooks
    SET deleted_at = now(), due_at = NULL, holder = NULL, url = '', secret = '', idempotency_key = NULL
"""


@dataclass(frozen=True)
class Webhook:
    id: str
    url: str
    event_types: list[str]
    """Empty for all."""
    created_at: datetime


@dataclass(frozen=True)
class Failure:
    event_id: int
    event_type: str
    subject_id: str
    failures: int
    error: str
    failed_at: datetime
    next_try_at: datetime | None


async def create_webhook(
    connection: Connection,
    tenant_id: int | None,
    url: str,
    secret: bytes,
    event_types: Sequence[str],
    idempotency_key: str | None,
) -> tuple[Webhook, bytes]:
    """The new webhook and its secret, or those that were made earlier under the same key."""
    # Keeps two registrations from both taking the last place or one key, and one from outliving its tenant.
    await lock_relay(connection)
    if earlier := await connection.fetchrow(
        f"SELECT secret, {_COLUMNS} FROM webhooks WHERE {_OWNED} AND idempotency_key = $2",
        tenant_id,
        idempotency_key,
    ):
        return Webhook(*earlier[1:]), earlier[0]
    if len(await list_webhooks(connection, tenant_id)) >= MAX_WEBHOOKS:
        raise ConflictError(f"there are already {MAX_WEBHOOKS} webhooks, which is the limit; delete one")
    row = await connection.fetchrow(
        f"""
        INSERT INTO webhooks (id, tenant_id, url, secret, event_types, idempotency_key, after_event_id)
        SELECT gen_random_uuid(), $1, $2, $3, $4, $5, {NEWEST_ID}
        WHERE $1::bigint IS NULL OR EXISTS (SELECT FROM tenants WHERE id = $1 AND deleted_at IS NULL)
        RETURNING {_COLUMNS}
        """,
        tenant_id,
        url,
        secret,
        msgspec.json.encode(event_types).decode() if event_types else None,
        idempotency_key,
    )
    if row is None:
        raise NotFoundError("the tenant has been deleted")
    return Webhook(*row), secret


async def list_webhooks(connection: Connection, tenant_id: int | None) -> list[Webhook]:
    rows = await connection.fetch(
        f"SELECT {_COLUMNS} FROM webhooks WHERE {_OWNED} ORDER BY created_at, id", tenant_id
    )
    return [Webhook(*row) for row in rows]


async def delete_webhook(connection: Connection, tenant_id: int | None, webhook_id: str) -> None:
    await _require(connection, tenant_id, webhook_id)
    await lock_relay(connection)
    await connection.execute(f"{_DELETE} WHERE {_OWNED} AND id = $2", tenant_id, webhook_id)


async def delete_webhooks_of(connection: Connection, tenant_id: int) -> None:
    """Call it in or after the transaction that marks the tenant as deleted."""
    await lock_relay(connection)
    await connection.execute(f"{_DELETE} WHERE {_OWNED}", tenant_id)


async def list_failures(
    connection: Connection, tenant_id: int | None, webhook_id: str, after_event_id: int, limit: int
) -> list[Failure]:
    await _require(connection, tenant_id, webhook_id)
    rows = await connection.fetch(
        """
        SELECT event_id, (SELECT type FROM events WHERE id = event_id), subject_id,
            failures, error, failed_at, due_at
        FROM deliveries WHERE webhook_id = $1 AND failures > 0 AND event_id > $2 ORDER BY event_id LIMIT $3
        """,
        webhook_id,
        after_event_id,
        limit,
    )
    return [Failure(*row) for row in rows]


async def redeliver(
    connection: Connection, tenant_id: int | None, webhook_id: str, event_ids: Sequence[int]
) -> int:
    """Make these failed deliveries due now, with all that wait for the same jobs. Returns their number."""
    await _require(connection, tenant_id, webhook_id)
    await lock_relay(connection)
    count: int = await connection.fetchval(
        """
        WITH chosen AS (
            SELECT event_id, subject_id FROM deliveries
            WHERE webhook_id = $1 AND event_id = ANY($2) AND failures > 0
        ),
        hastened AS (
            UPDATE deliveries SET due_at = CASE WHEN due_at IS NOT NULL OR event_id = ANY($2) THEN now() END
            WHERE webhook_id = $1 AND subject_id IN (SELECT subject_id FROM chosen)
        ),
        woken AS (
            UPDATE webhooks SET due_at = least(due_at, now()),
                held_until = CASE WHEN holder IS NULL THEN now() ELSE held_until END
            WHERE id = $1 AND deleted_at IS NULL AND EXISTS (SELECT FROM chosen)
        )
        SELECT count(*) FROM chosen
        """,
        webhook_id,
        event_ids,
    )
    return count


async def _require(connection: Connection, tenant_id: int | None, webhook_id: str) -> None:
    if not await connection.fetchval(
        f"SELECT true FROM webhooks WHERE {_OWNED} AND id = $2", tenant_id, webhook_id
    ):
        raise NotFoundError(f"no webhook {webhook_id}")
