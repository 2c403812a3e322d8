"""A short log that tells each dispatcher which parts of its cache others have made out of date.

A change is written in the transaction that makes it and says only what to drop and read again, so
the order of changes does not matter. Readers follow the log by transaction snapshot: they ask for
the transactions that their last snapshot could not see, and so never skip one that committed late.
"""

from dataclasses import dataclass
from typing import Self

import msgspec

from fairshare.store.database import Connection
from fairshare.store.notifications import Channel

KEEP_SECONDS = 120
"""A reader that has been away for half this long must start afresh."""

LaneKey = tuple[int, str, str]
"""Tenant, type and size."""

LaneChange = tuple[int, str, str, int, int]
"""A lane's key, and the rank and `enqueue_seq` of a place in it."""


class Change(msgspec.Struct, omit_defaults=True):
    lanes: list[LaneChange] = []
    """Where, or after where, jobs joined the queue."""
    taken: list[LaneChange] = []
    """Where jobs left it."""
    tenants: list[int] = []
    """Whose plan changed."""
    accounts: list[int] = []
    slots: list[int] = []
    """Whose lease changed."""
    fleet: bool = False
    """An agent came, went, or was drained or resumed."""
    rests: bool = False
    """Some job type's rest changed."""
    settings: bool = False
    """The policy or a job type changed."""


decode = msgspec.json.Decoder(Change).decode


@dataclass(frozen=True, slots=True)
class Cursor:
    """The transactions that a snapshot could not see: those then in progress, and all later ones."""

    in_progress: list[int]
    first_unseen: int
    own: int
    """The transaction that took the snapshot."""

    @classmethod
    def parse(cls, snapshot: str, own: str) -> Self:
        _, first_unseen, in_progress = snapshot.split(":")
        return cls([int(xid) for xid in in_progress.split(",") if xid], int(first_unseen), int(own))


async def announce(connection: Connection, change: Change) -> None:
    """Log a change and wake the dispatchers. Call it in the transaction that makes the change."""
    await connection.execute(
        f"WITH logged AS (INSERT INTO changes (body) VALUES ($1)) SELECT pg_notify('{Channel.WORK}', '')",
        msgspec.json.encode(change).decode(),
    )


async def drop_restored(connection: Connection) -> None:
    """Drop changes that a dump brought from another cluster, before this one's transaction ids reach them."""
    await connection.execute(
        """
        DELETE FROM changes
        WHERE xid >= pg_snapshot_xmax(pg_current_snapshot())::text::bigint
            AND xid <> pg_current_xact_id()::text::bigint
        """
    )


async def drop_old(connection: Connection, limit: int) -> int:
    rows = await connection.fetch(
        f"""
        DELETE FROM changes WHERE ctid = ANY(ARRAY(SELECT ctid FROM changes ORDER BY xid LIMIT $1))
            AND created_at < now() - interval '{KEEP_SECONDS} seconds'
        RETURNING 1
        """,
        limit,
    )
    return len(rows)
