"""Attempts' output, of which the first and the last half of `max_log_bytes` are kept.

A row is an unbroken run of bytes inside one block, and blocks lie at fixed offsets. Pieces may come in
any order and more than once: each write merges them with the rows of the blocks that they touch. So
the number of rows is bounded however an agent divides its output.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fairshare.core.lifecycle import State
from fairshare.store.database import Connection, transaction

BLOCK_BYTES = 8 * 1024
MAX_RUNS_PER_BLOCK = 4
_MAX_OFFSET = 2**62
_RUNS_PER_READ = 32

_Run = tuple[int, bytes]
"""An offset and the bytes from there on."""

_Block = tuple[str, int, int]
"""A job, an attempt and the offset at which the block starts."""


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
    runs: list[_Run]
    """In order. The first may start before the offset that was asked for."""


async def append_logs(
    connection: Connection, agent_id: int, pieces: Sequence[LogPiece], max_log_bytes: int
) -> None:
    """Store the pieces of attempts that this agent holds, and ignore the rest. Runs its own transaction."""
    half_bytes = max_log_bytes // 2
    async with transaction(connection):
        held = await _lock_attempts(connection, agent_id, pieces)
        blocks: dict[_Block, list[_Run]] = defaultdict(list)
        for piece in pieces:
            if piece[:3] in held and piece.first_byte < _MAX_OFFSET:
                for block, run in _split(piece):
                    blocks[piece.job_id, piece.attempt, block].append(run)
        if not blocks:
            return
        for key, run in await _take_blocks(connection, blocks):
            blocks[key].insert(0, run)
        rows = [(*key[:2], *run) for key, runs in blocks.items() for run in _merge(runs, half_bytes)]
        await connection.execute(
            """
            INSERT INTO logs (job_id, attempt, first_byte, data)
            SELECT * FROM unnest($1::uuid[], $2::int[], $3::bigint[], $4::bytea[])
            """,
            *zip(*rows, strict=True),
        )
        if past_head := {row[:2] for row in rows if row[2] >= half_bytes}:
            await _drop_middles(connection, past_head, half_bytes)


async def read_logs(
    connection: Connection, tenant_id: int | None, job_id: str, attempt: int | None, from_byte: int
) -> LogPage | None:
    """None if the tenant has no such job. No tenant means any, and no attempt the latest."""
    rows = await connection.fetch(
        f"""
        SELECT jobs.state, jobs.attempt, run.first_byte, run.data
        FROM jobs LEFT JOIN LATERAL (
            SELECT first_byte, data FROM logs
            WHERE job_id = jobs.id AND attempt = coalesce($3, jobs.attempt)
                AND first_byte > $4::bigint - {BLOCK_BYTES} AND first_byte + length(data) > $4
            ORDER BY first_byte LIMIT {_RUNS_PER_READ}
        ) run ON true
        WHERE jobs.id = $2 AND ($1::bigint IS NULL OR jobs.tenant_id = $1)
        ORDER BY run.first_byte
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


async def _lock_attempts(
    connection: Connection, agent_id: int, pieces: Sequence[LogPiece]
) -> set[tuple[int, str, int]]:
    """An agent's old and new streams can write at once. A lock on its slots would hold up rounds."""
    rows = await connection.fetch(
        """
        SELECT number, job_id, attempt
        FROM pg_advisory_xact_lock(hashtext('fairshare logs'), hashint8($1)), slots
        WHERE agent_id = $1 AND number = ANY($2::bigint[])
        """,
        agent_id,
        list({piece.slot_number for piece in pieces}),
    )
    return {(number, job_id, attempt) for number, job_id, attempt in rows}


async def _take_blocks(connection: Connection, blocks: Iterable[_Block]) -> list[tuple[_Block, _Run]]:
    rows = await connection.fetch(
        f"""
        DELETE FROM logs USING unnest($1::uuid[], $2::int[], $3::bigint[]) AS block (job_id, attempt, start)
        WHERE logs.job_id = block.job_id AND logs.attempt = block.attempt
            AND first_byte >= start AND first_byte < start + {BLOCK_BYTES}
        RETURNING block.job_id, block.attempt, start, first_byte, data
        """,
        *zip(*blocks, strict=True),
    )
    return [((job_id, attempt, start), (offset, data)) for job_id, attempt, start, offset, data in rows]


async def _drop_middles(connection: Connection, attempts: set[tuple[str, int]], half_bytes: int) -> None:
    await connection.execute(
        """
        WITH tail AS MATERIALIZED (
            SELECT job_id, attempt, (
                SELECT first_byte + length(data) - $1::bigint FROM logs
                WHERE job_id = grown.job_id AND attempt = grown.attempt ORDER BY first_byte DESC LIMIT 1
            ) AS start
            FROM unnest($2::uuid[], $3::int[]) AS grown (job_id, attempt)
        ),
        dropped AS (
            DELETE FROM logs USING tail
            WHERE logs.job_id = tail.job_id AND logs.attempt = tail.attempt
                AND first_byte >= $1 AND first_byte < start AND first_byte + length(data) <= start
        )
        UPDATE logs SET first_byte = start, data = substr(data, (start - first_byte)::int + 1) FROM tail
        WHERE logs.job_id = tail.job_id AND logs.attempt = tail.attempt
            AND first_byte >= $1 AND first_byte < start AND first_byte + length(data) > start
        """,
        half_bytes,
        *zip(*attempts, strict=True),
    )


def _split(piece: LogPiece) -> Iterator[tuple[int, _Run]]:
    start = piece.first_byte
    for block in range(start - start % BLOCK_BYTES, start + len(piece.data), BLOCK_BYTES):
        offset = max(block, start)
        if data := piece.data[offset - start : block + BLOCK_BYTES - start]:
            yield block, (offset, data)


def _merge(runs: list[_Run], half_bytes: int) -> Iterator[_Run]:
    """Join a block's runs, but not across the head's end, so that a row is wholly head or not at all."""
    merged: list[tuple[int, bytearray]] = []
    end = -1
    for offset, data in sorted(runs, key=lambda run: run[0]):
        if offset > end:
            merged.append((offset, bytearray()))
        merged[-1][1].extend(data[max(0, end - offset) :])
        end = max(end, offset + len(data))
    del merged[MAX_RUNS_PER_BLOCK - 1 : -1]
    for offset, joined in merged:
        head_bytes = max(0, half_bytes - offset)
        for start, part in ((offset, joined[:head_bytes]), (offset + head_bytes, joined[head_bytes:])):
            if part:
                yield start, bytes(part)
