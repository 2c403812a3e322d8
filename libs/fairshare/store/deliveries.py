"""The relay's queries: what each webhook is owed, and which replica calls it.

Whatever writes `deliveries` or `webhooks` first takes the relay lock, so nothing here races, and no
call is made while it is held.

Among one webhook's deliveries about one job, `due_at` never falls as `event_id` rises. Reading what
is due in the order of (`due_at`, `event_id`) thus yields each job's events in order, and never has to
step over those that wait behind a failure.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from fairshare.store.database import Connection, transaction
from fairshare.store.outbox import RELAYED_THROUGH, lock_relay

HOLD_SECONDS = 5
"""How long the webhooks of a dead replica wait for another."""
ABANDON_AFTER_SECONDS = 3 * 86_400
FAN_OUT_EVENTS = 2_000

_BEGIN_ROUND = """
    BEGIN;
    -- A round that a crash undoes only causes calls to be repeated.
    SET LOCAL synchronous_commit = off;
    -- These tables grow from nothing faster than their statistics follow.
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off
"""


class Backlog(NamedTuple):
    relayed_through: int | None
    """None when there are no webhooks."""
    has_due_webhook: bool


class Target(NamedTuple):
    webhook_id: str
    is_operators: bool
    url: str
    secret: bytes
    failures_in_a_row: int


class Delivery(NamedTuple):
    webhook_id: str
    subject_id: str
    event_id: int
    failures: int


class Failed(NamedTuple):
    delivery: Delivery
    error: str
    retry_in_seconds: float


class Release(NamedTuple):
    webhook_id: str
    failures_in_a_row: int
    rest_seconds: float


async def read_backlog(connection: Connection) -> Backlog:
    [row] = await connection.fetch(
        f"""
        SELECT {RELAYED_THROUGH}, EXISTS (SELECT FROM webhooks WHERE due_at <= now() AND held_until <= now())
        """
    )
    return Backlog(*row)


@asynccontextmanager
async def relay_round(connection: Connection) -> AsyncIterator[None]:
    async with transaction(connection, _BEGIN_ROUND):
        await lock_relay(connection)
        yield


async def fan_out(connection: Connection, settled_id: int) -> int:
    """Owe the next settled events to the webhooks that want them. Returns the id that this reached."""
    after_id: int | None = await connection.fetchval(f"SELECT {RELAYED_THROUGH}")
    if after_id is None or after_id >= settled_id:
        return settled_id
    through_id = min(settled_id, after_id + FAN_OUT_EVENTS)
    await connection.execute(
        """
        WITH owed AS (
            INSERT INTO deliveries (event_id, webhook_id, subject_id, created_at, due_at)
            SELECT events.id, hook.id, events.subject_id, events.created_at, (
                SELECT greatest(now(), max(greatest(due_at, now()))) FROM deliveries
                WHERE subject_id = events.subject_id AND webhook_id = hook.id
            )
            FROM events, LATERAL (
                SELECT * FROM webhooks WHERE tenant_id = events.tenant_id
                UNION ALL SELECT * FROM webhooks WHERE tenant_id IS NULL OFFSET 0
            ) hook
            WHERE events.id > $1 AND events.id <= $2 AND events.id > hook.after_event_id
                AND hook.deleted_at IS NULL AND (hook.event_types IS NULL OR hook.event_types ? events.type)
            RETURNING webhook_id, due_at
        ),
        woken AS (
            UPDATE webhooks SET due_at = first.due_at
            FROM (SELECT webhook_id, min(due_at) AS due_at FROM owed GROUP BY webhook_id) first
            WHERE id = first.webhook_id AND (webhooks.due_at <= first.due_at) IS NOT true
        )
        UPDATE outbox SET relayed_through = $2
        """,
        after_id,
        through_id,
    )
    return through_id


async def record_delivered(connection: Connection, delivered: Sequence[Delivery]) -> None:
    await connection.execute(
        """
        DELETE FROM deliveries
        USING unnest($1::uuid[], $2::uuid[], $3::bigint[]) AS done (webhook_id, subject_id, event_id)
        WHERE (deliveries.webhook_id, deliveries.subject_id, deliveries.event_id)
            = (done.webhook_id, done.subject_id, done.event_id)
        """,
        *zip(*(delivery[:3] for delivery in delivered), strict=True),
    )


async def record_failed(connection: Connection, failed: Sequence[Failed]) -> None:
    """Put off each delivery, with the others about its job; or abandon it alone if it is too old."""
    await connection.execute(
        f"""
        WITH failed AS MATERIALIZED (
            SELECT failed.*, created_at < now() - interval '{ABANDON_AFTER_SECONDS} s' AS abandon
            FROM unnest($1::uuid[], $2::uuid[], $3::bigint[], $4::text[], $5::float8[])
                AS failed (webhook_id, subject_id, event_id, error, retry_in_seconds)
            JOIN deliveries USING (webhook_id, subject_id, event_id)
        )
        UPDATE deliveries AS owed SET
            failures = failures + (owed.event_id = failed.event_id)::int,
            failed_at = CASE WHEN owed.event_id = failed.event_id THEN now() ELSE failed_at END,
            error = CASE WHEN owed.event_id = failed.event_id THEN failed.error ELSE owed.error END,
            due_at = CASE
                WHEN due_at IS NOT NULL AND NOT abandon THEN now() + make_interval(secs => retry_in_seconds)
                WHEN owed.event_id <> failed.event_id THEN due_at
            END
        FROM failed WHERE owed.subject_id = failed.subject_id AND owed.webhook_id = failed.webhook_id
        """,
        *zip(*((*each.delivery[:3], each.error, each.retry_in_seconds) for each in failed), strict=True),
    )


async def hold_webhooks(connection: Connection, holder: str, limit: int) -> list[Target]:
    """Keep the webhooks that this replica holds, and take those that are due and free."""
    rows = await connection.fetch(
        f"""
        WITH held AS (
            SELECT * FROM webhooks WHERE due_at <= now() AND (holder = $1 OR held_until <= now())
            ORDER BY holder IS DISTINCT FROM $1, tenant_id IS NOT NULL, due_at LIMIT $2
        ),
        renewed AS (
            UPDATE webhooks SET holder = $1, held_until = now() + interval '{HOLD_SECONDS} s'
            WHERE id = ANY(ARRAY(
                SELECT id FROM held WHERE held_until < now() + interval '{HOLD_SECONDS - 1} s'
            ))
        )
        SELECT id, tenant_id IS NULL, url, secret, failures_in_a_row FROM held
        """,
        holder,
        limit,
    )
    return [Target(*row) for row in rows]


async def read_due(
    connection: Connection, rooms: dict[str, int], busy: Sequence[tuple[str, str]]
) -> list[Delivery]:
    """Up to so many deliveries for each webhook, in order, but none of a busy (webhook, subject)."""
    rows = await connection.fetch(
        """
        SELECT room.webhook_id, subject_id, event_id, failures
        FROM unnest($1::uuid[], $2::int[]) AS room (webhook_id, deliveries), LATERAL (
            SELECT subject_id, event_id, failures FROM deliveries
            WHERE webhook_id = room.webhook_id AND due_at <= now()
                AND (webhook_id, subject_id) NOT IN (SELECT * FROM unnest($3::uuid[], $4::uuid[]))
            ORDER BY due_at, event_id LIMIT room.deliveries
        ) due
        ORDER BY event_id
        """,
        list(rooms),
        list(rooms.values()),
        [webhook_id for webhook_id, _ in busy],
        [subject_id for _, subject_id in busy],
    )
    return [Delivery(*row) for row in rows]


async def release_webhooks(connection: Connection, releases: Sequence[Release]) -> None:
    """One that is still owed something goes behind the webhooks that already wait."""
    await connection.execute(
        """
        UPDATE webhooks SET holder = NULL, held_until = now() + make_interval(secs => rest_seconds),
            failures_in_a_row = released.failures_in_a_row,
            due_at = (
                SELECT greatest(due_at, now()) FROM deliveries
                WHERE webhook_id = webhooks.id AND due_at IS NOT NULL ORDER BY deliveries.due_at LIMIT 1
            )
        FROM unnest($1::uuid[], $2::bigint[], $3::float8[]) AS released (id, failures_in_a_row, rest_seconds)
        WHERE webhooks.id = released.id
        """,
        *zip(*releases, strict=True),
    )


async def prune_deliveries(connection: Connection, retention_seconds: float, limit: int) -> int:
    """Delete those of deleted webhooks, and those that could be redelivered for `retention_seconds`."""
    await lock_relay(connection)
    pruned: int = await connection.fetchval(
        f"""
        WITH deleted AS (SELECT id FROM webhooks WHERE deleted_at IS NOT NULL ORDER BY deleted_at LIMIT $2),
        orphans AS (
            SELECT event_id, webhook_id FROM deleted, LATERAL (
                SELECT * FROM deliveries WHERE webhook_id = deleted.id AND due_at IS NOT NULL
                UNION ALL SELECT * FROM deliveries WHERE webhook_id = deleted.id AND failures > 0
            ) owed
            LIMIT $2
        ),
        expired AS (
            SELECT event_id, webhook_id FROM (SELECT * FROM deliveries ORDER BY event_id LIMIT $2) oldest
            WHERE created_at < now() - make_interval(secs => $1::float8 + {ABANDON_AFTER_SECONDS})
        ),
        pruned AS (
            DELETE FROM deliveries
            WHERE (event_id, webhook_id) IN (SELECT * FROM orphans UNION ALL SELECT * FROM expired LIMIT $2)
            RETURNING event_id
        ),
        emptied AS (
            DELETE FROM webhooks WHERE id IN (SELECT id FROM deleted) AND NOT EXISTS (SELECT FROM orphans)
        )
        SELECT count(*) FROM pruned
        """,
        retention_seconds,
        limit,
    )
    return pruned


async def outbox_lag_seconds(connection: Connection) -> float:
    """How long the relay is behind. A tenant's own slow or failing receiver does not count."""
    lag_seconds: float = await connection.fetchval(
        f"""
        SELECT greatest(0, date_part('epoch', now() - least(
            (SELECT created_at FROM events WHERE id > {RELAYED_THROUGH} ORDER BY id LIMIT 1),
            (SELECT min(greatest(due_at, held_until)) FROM webhooks WHERE due_at <= now()),
            (
                SELECT min((SELECT min(due_at) FROM deliveries WHERE webhook_id = webhooks.id))
                FROM webhooks WHERE tenant_id IS NULL AND deleted_at IS NULL
            )
        )))
        """
    )
    return lag_seconds
