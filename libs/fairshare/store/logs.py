"""Attempts' output, of which the first and the last half of `max_log_bytes` are kept.

The output is divided into blocks at fixed offsets, and each block has at most one row, which holds
one unbroken run of its bytes. So the number of rows is bounded however an agent divides its pieces,
and a piece may be written twice, or by two dispatchers at once, without a lock.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fairshare.core.lifecycle import State
from fairshare.store.database import Connection

BLOCK_BYTES = 8 * 1024
_MAX_OFFSET = 2**62
_BLOCKS_PER_READ = 32


class LogPiece(NamedTuple):
    slot_number: int
    job_id: str
    attempt: int
    first_byte: int
    data: bytes


class LogPage(NamedTuple):
    """Some output, and the job's state as of the same moment."""

    state: State
    latest_attempt: int
    runs: list[tuple[int, bytes]]
    """Offsets and the bytes from there on, in order. The first may start before the offset asked for."""


async def append_logs(
    connection: Connection, agent_id: int, pieces: Sequence[LogPiece], max_log_bytes: int
) -> None:
    """Store the pieces of attempts that this agent holds, and ignore the rest. Pass them in order."""
    half_bytes = max_log_bytes // 2
    rows = _rows(pieces, half_bytes)
    if not rows:
        return
    past_head = await connection.fetch(
        """
        WITH stored AS (
            INSERT INTO logs AS held (job_id, attempt, block, first_byte, data)
            SELECT slots.job_id, slots.attempt, block, first_byte, data
            FROM unnest($3::bigint[], $4::text[], $5::bigint[], $6::bigint[], $7::bigint[], $8::bytea[])
                AS piece (number, job_id, attempt, block, first_byte, data)
            JOIN slots ON slots.agent_id = $1 AND slots.number = piece.number
            WHERE slots.job_id::text = piece.job_id AND slots.attempt = piece.attempt
            ORDER BY 1, 2, 3
            ON CONFLICT (job_id, attempt, block) DO UPDATE SET
                first_byte = CASE WHEN excluded.first_byte > held.first_byte + length(held.data)
                    THEN excluded.first_byte ELSE held.first_byte END,
                data = CASE WHEN excluded.first_byte > held.first_byte + length(held.data)
                    THEN excluded.data
                    ELSE held.data || substr(
                        excluded.data, (held.first_byte + length(held.data) - excluded.first_byte)::int + 1
                    ) END
            WHERE excluded.first_byte + length(excluded.data) > held.first_byte + length(held.data)
            RETURNING job_id, attempt, block
        )
        SELECT DISTINCT job_id, attempt FROM stored WHERE block >= $2
        """,
        agent_id,
        half_bytes,
        *zip(*rows, strict=True),
    )
    if past_head:
        await _drop_middles(connection, [(job_id, attempt) for job_id, attempt in past_head], half_bytes)


async def read_logs(
    connection: Connection, tenant_id: int | None, job_id: str, attempt: int | None, from_byte: int
) -> LogPage | None:
    """None if the tenant has no such job. No tenant means any, and no attempt the latest."""
    rows = await connection.fetch(
        f"""
        SELECT jobs.state, jobs.attempt, run.first_byte, run.data
        FROM jobs LEFT JOIN LATERAL (
            SELECT block, first_byte, data FROM logs
            WHERE job_id = jobs.id AND attempt = coalesce($3, jobs.attempt)
                AND block > $4::bigint - {BLOCK_BYTES} AND first_byte + length(data) > $4
            ORDER BY block LIMIT {_BLOCKS_PER_READ}
        ) run ON true
        WHERE jobs.id = $2 AND ($1::bigint IS NULL OR jobs.tenant_id = $1)
        ORDER BY run.block
        """,
        tenant_id,
        job_id,
        attempt,
        from_byte,
    )
    if not rows:
        return None
    runs = [(row["first_byte"], row["data"]) for row in rows if row["data"] is not None]
    return LogPage(State(rows[0]["state"]), rows[0]["attempt"], runs)


async def _drop_middles(connection: Connection, attempts: list[tuple[str, int]], half_bytes: int) -> None:
    await connection.execute(
        """
        WITH tail AS (
            SELECT job_id, attempt, (
                SELECT first_byte + length(data) - $1 FROM logs
                WHERE job_id = grown.job_id AND attempt = grown.attempt ORDER BY block DESC LIMIT 1
            ) AS start
            FROM unnest($2::uuid[], $3::int[]) AS grown (job_id, attempt)
        ),
        dropped AS (
            DELETE FROM logs USING tail
            WHERE logs.job_id = tail.job_id AND logs.attempt = tail.attempt
                AND block >= $1 AND block < start AND first_byte + length(data) <= start
        )
        UPDATE logs SET first_byte = start, data = substr(data, (start - first_byte)::int + 1) FROM tail
        WHERE logs.job_id = tail.job_id AND logs.attempt = tail.attempt
            AND block >= $1 AND block < start AND first_byte < start AND first_byte + length(data) > start
        """,
        half_bytes,
        *zip(*attempts, strict=True),
    )


def _rows(pieces: Sequence[LogPiece], half_bytes: int) -> list[tuple[int, str, int, int, int, bytes]]:
    """One row for each block, joined by the upsert's rule: bytes after a gap replace those before it."""
    runs: dict[tuple[int, str, int, int], tuple[int, bytearray]] = {}
    for piece in pieces:
        if piece.first_byte > _MAX_OFFSET or "\0" in piece.job_id:
            continue
        for block, first_byte, data in _split(piece, half_bytes):
            key = (piece.slot_number, piece.job_id, piece.attempt, block)
            start, held = runs.setdefault(key, (first_byte, bytearray()))
            if first_byte > start + len(held):
                runs[key] = (first_byte, bytearray(data))
            else:
                held += data[start + len(held) - first_byte :]
    return [(*key, start, bytes(held)) for key, (start, held) in runs.items()]


def _split(piece: LogPiece, half_bytes: int) -> Iterator[tuple[int, int, bytes]]:
    """The head ends a block, so that no row is part head and part tail."""
    offset, end = piece.first_byte, piece.first_byte + len(piece.data)
    while offset < end:
        block = offset - offset % BLOCK_BYTES
        stop = min(end, block + BLOCK_BYTES)
        if offset < half_bytes:
            stop = min(stop, half_bytes)
        else:
            block = max(block, half_bytes)
        yield block, offset, piece.data[offset - piece.first_byte : stop - piece.first_byte]
        offset = stop
