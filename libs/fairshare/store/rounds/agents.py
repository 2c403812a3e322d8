"""Agents joining and leaving."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fairshare.config.file import require_known
from fairshare.core.lifecycle import Event
from fairshare.errors import ConflictError
from fairshare.store.database import from_ms, to_ms
from fairshare.store.rounds.records import Ending
from fairshare.store.rounds.round import Round

MISSED_HEARTBEATS = 3
"""An agent that has been silent for this many intervals no longer counts as connected."""

Stream = tuple[int, int]
"""An agent's id, and the epoch that its Hello was given."""


@dataclass(frozen=True, slots=True)
class Greeting:
    """A Hello."""

    name: str
    instance: str
    host: str
    seq: int
    slot_sizes: list[str]
    features: list[str]
    attempts: Mapping[int, tuple[str, int]]
    """The job and attempt in each busy slot, by the slot's number."""


async def join(round_: Round, greeting: Greeting) -> tuple[Stream, list[int]]:
    """Void the agent's older streams and end the attempts that it no longer has. Returns its slots' ids.

    Raises `InvalidError` or `ConflictError` before changing anything.
    """
    for size in set(greeting.slot_sizes):
        require_known("size", size, round_.cache.catalog.policy.sizes)
    await round_.flush()
    held = await _admit(round_, greeting)
    for lease in await round_.leases(held):
        if greeting.attempts.get(held[lease.slot_id]) != (lease.job.id, lease.job.attempt):
            round_.end(lease, Event.LOSE, Ending("its agent came back without it"))
    await round_.flush()
    row = await round_.connection.fetchrow(
        f"""
        WITH agent AS (
            INSERT INTO agents AS a (name, instance, host, hello_seq, seen_at, features)
            VALUES ($1, $2, $3, $4, {from_ms("$6::bigint")}, $7)
            ON CONFLICT (name) DO UPDATE SET instance = $2, host = $3, hello_seq = $4, epoch = a.epoch + 1,
                connected = true, leaving = a.leaving AND a.instance = $2, seen_at = excluded.seen_at,
                features = $7
            RETURNING id, epoch
        ),
        dropped AS (
            DELETE FROM slots WHERE agent_id = (SELECT id FROM agent) AND number >= cardinality($5::text[])
        ),
        kept AS (
            INSERT INTO slots (agent_id, number, size)
            SELECT agent.id, n - 1, size FROM agent, unnest($5::text[]) WITH ORDINALITY AS s (size, n)
            ON CONFLICT (agent_id, number) DO UPDATE SET size = excluded.size
            RETURNING id, number
        )
        SELECT id, epoch, ARRAY(SELECT id FROM kept ORDER BY number) FROM agent
        """,
        *(greeting.name, greeting.instance, greeting.host, greeting.seq, greeting.slot_sizes, round_.now_ms),
        greeting.features,
    )
    assert row is not None
    # It may have been restarted with what it lacked.
    round_.cache.rests.release_agents(greeting.name.__eq__)
    round_.fleet_changed()
    return (row[0], row[1]), row[2]


async def _admit(round_: Round, greeting: Greeting) -> dict[int, int]:
    """Refuse a Hello that cannot speak for the agent's attempts. Returns the held slots' ids and numbers."""
    known = await round_.connection.fetchrow(
        f"""
        SELECT instance, host, hello_seq, connected, {to_ms("seen_at")} AS seen_at_ms,
            ARRAY(SELECT (id, number) FROM slots WHERE agent_id = a.id AND job_id IS NOT NULL) AS held
        FROM agents a WHERE name = $1
        """,
        greeting.name,
    )
    if known is None:
        return {}
    overtaken = greeting.seq <= known["hello_seq"]
    if greeting.instance == known["instance"]:
        if overtaken:
            raise ConflictError("a newer Hello from this process has already been accepted")
    elif known["connected"] and known["seen_at_ms"] > silent_since_ms(round_):
        raise ConflictError(
            f"another process is connected as {greeting.name}; give each agent its own --name"
        )
    elif known["held"] and (overtaken or greeting.host != known["host"]):
        raise ConflictError(
            f"another process that was {greeting.name} still holds leases; waiting for them to end"
        )
    return dict(known["held"])


def silent_since_ms(round_: Round) -> int:
    return round_.now_ms - round(MISSED_HEARTBEATS * round_.settings.heartbeat_interval_seconds * 1000)


async def note_presence(round_: Round, streams: Collection[tuple[Stream, bool, bool]]) -> set[Stream]:
    """Record whether each stream is open and whether its agent is leaving. Returns those since replaced."""
    if not streams:
        return set()
    rows = await round_.connection.fetch(
        f"""
        UPDATE agents a SET connected = s.connected, leaving = a.leaving OR s.leaving,
            seen_at = {from_ms("$1::bigint")}
        FROM unnest($2::bigint[], $3::bigint[], $4::bool[], $5::bool[]) AS s (id, epoch, connected, leaving)
        JOIN agents was USING (id)
        WHERE a.id = s.id AND a.epoch = s.epoch
        RETURNING a.id, a.epoch, (a.connected, a.leaving) <> (was.connected, was.leaving) AS changed
        """,
        round_.now_ms,
        *zip(*((*stream, connected, leaving) for stream, connected, leaving in streams), strict=True),
    )
    if any(row["changed"] for row in rows):
        round_.fleet_changed()
    return {stream for stream, _, _ in streams} - {(row["id"], row["epoch"]) for row in rows}
