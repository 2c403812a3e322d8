import asyncio
import random
import re
from uuid import uuid4

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairshare.store.logs import BLOCK_BYTES, MAX_RUNS_PER_BLOCK, LogPiece, append_logs
from fairshare_api.events.transcript import Transcript

LIMIT_BYTES = 50_000
CUT = re.compile(rb"\n\[fairshare: (\d+) bytes left out\]\n")


class Running:
    """A job in slot 0 of an agent."""

    def __init__(self, api, outbox, client, agent_id, job_id):
        self.api, self.outbox, self.client, self.agent_id, self.id = api, outbox, client, agent_id, job_id
        self.path, self.attempt = f"/v1/jobs/{job_id}/logs", 0

    async def start_attempt(self):
        self.attempt += 1
        await self.api.sql("UPDATE slots SET job_id = $1, attempt = $2", self.id, self.attempt)
        await self.outbox.move(self.id, "running", attempt=self.attempt)

    async def send(self, *runs, limit_bytes=LIMIT_BYTES):
        pieces = [LogPiece(0, self.id, self.attempt, *run) for run in runs]
        async with self.api.database.connection() as connection:
            await append_logs(connection, self.agent_id, pieces, limit_bytes)

    async def read(self, **params):
        return (await self.client.get(self.path, params=params)).raise_for_status().content

    async def stored(self):
        [(rows, size)] = await self.api.sql("SELECT count(*), sum(length(data)) FROM logs")
        return rows, size


@pytest.fixture
async def job(api, acme, outbox):
    [(agent_id,)] = await api.sql(
        """
        WITH agent AS (INSERT INTO agents (name, instance) VALUES ('a', 'i') RETURNING id)
        INSERT INTO slots (agent_id, number, size) SELECT id, 0, 'sm' FROM agent RETURNING agent_id
        """
    )
    running = Running(api, outbox, acme, agent_id, await outbox.job())
    await running.start_attempt()
    return running


def pieces(data, size):
    return [(offset, data[offset : offset + size]) for offset in range(0, len(data), size)]


async def expect(chunks, text):
    received = b""
    while len(received) < len(text):
        received += await anext(chunks)
    assert received == text


async def test_bytes_come_back_exactly_as_plain_text(job):
    data = "<b>é€😀".encode() + b"x\0y \xff" + b"\r50%" * 1_000 + "€".encode()[:2]
    for piece in pieces(data[:20], 1):
        await job.send(piece)
    await job.send((20, data[20:]))
    reply = await job.client.get(job.path)
    assert reply.content == data
    assert reply.headers["content-type"] == "text/plain; charset=utf-8"
    assert reply.headers["x-content-type-options"] == "nosniff"
    assert await job.stored() == (1, len(data))


@pytest.mark.parametrize("limit_bytes", [1_025, LIMIT_BYTES, 40 * BLOCK_BYTES])
async def test_head_and_tail_are_kept_whatever_the_order_and_repeats(job, limit_bytes):
    rng, half = random.Random(3), limit_bytes // 2
    data = rng.randbytes(2 * limit_bytes).hex().encode()
    sent = pieces(data, 3_001) * 2
    rng.shuffle(sent)
    await asyncio.gather(*(job.send(*sent[start::9], limit_bytes=limit_bytes) for start in range(9)))
    assert CUT.split(await job.read()) == [data[:half], b"%d" % (len(data) - 2 * half), data[-half:]]
    assert (await job.stored())[1] == 2 * half


async def test_output_of_just_the_limit_is_whole(job):
    data = random.Random(4).randbytes(LIMIT_BYTES)
    await job.send(*pieces(data, 999))
    assert await job.read() == data


async def test_rows_are_bounded_when_an_agent_sends_every_other_byte(job):
    for start in range(0, 2 * LIMIT_BYTES, 10_000):
        await job.send(*((offset, b"x") for offset in range(start, start + 10_000, 2)))
    rows, _ = await job.stored()
    assert rows <= MAX_RUNS_PER_BLOCK * (LIMIT_BYTES // BLOCK_BYTES + 4)


async def test_only_the_holder_of_an_attempt_can_write(api, job):
    good = LogPiece(0, job.id, 1, 0, b"x")
    changes = [
        {"slot_number": 2**32 - 1},
        {"attempt": 2},
        {"job_id": "\0"},
        {"first_byte": 2**64 - 1},
        {"data": b""},
    ]
    async with api.database.connection() as connection:
        await append_logs(connection, job.agent_id + 1, [good], LIMIT_BYTES)
        await append_logs(connection, job.agent_id, [good._replace(**each) for each in changes], LIMIT_BYTES)
    assert await job.stored() == (0, None)


async def test_attempts_are_apart_and_the_latest_is_the_default(api, job):
    await job.send((0, b"first"))
    await job.start_attempt()
    await job.send((0, b"second"))
    assert (await job.read(), await job.read(attempt=1)) == (b"second", b"first")
    assert await job.read(attempt=1, follow=True) == b"first"
    assert (await api.admin.get(f"/v1/admin/jobs/{job.id}/logs")).content == b"second"
    assert (await job.client.get(job.path, params={"attempt": 3})).status_code == 404


async def test_another_tenants_job_is_not_found(api, job):
    other = await api.tenant("other")
    for path in (job.path, f"{job.path}?follow=true", f"/v1/jobs/{uuid4()}/logs", "/v1/jobs/x/logs"):
        assert (await other.get(path)).status_code == 404


async def test_following_runs_through_a_retry_to_the_jobs_end(job):
    await job.send((0, b"one \xc3"))
    async with job.client.stream("GET", job.path, params={"follow": True}) as reply:
        chunks = reply.aiter_bytes()
        await expect(chunks, b"one ")
        await job.send((5, b"\xa9"))
        await expect(chunks, "é".encode())
        await job.start_attempt()
        await job.send((0, b"two"))
        await job.outbox.move(job.id, "completed")
        assert b"".join([chunk async for chunk in chunks]) == b"\n[fairshare: attempt 2]\ntwo"


async def test_a_job_that_has_not_started_has_no_output(acme, outbox):
    job_id = await outbox.job()
    assert (await acme.get(f"/v1/jobs/{job_id}/logs")).raise_for_status().content == b""
    async with acme.stream("GET", f"/v1/jobs/{job_id}/logs?follow=true") as reply:
        await outbox.move(job_id, "cancelled")
        assert await reply.aread() == b""


async def test_a_follow_cut_short_by_shutdown_does_not_look_whole(api, job):
    async with job.client.stream("GET", job.path, params={"follow": True}) as reply:
        api.state.stopping.set()
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            await reply.aread()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text("aé€😀", min_size=1), st.data())
def test_cuts_fall_between_characters_and_count_every_byte(text, draw):
    data, transcript = text.encode(), Transcript()
    runs = pieces(data, draw.draw(st.integers(1, 5)))
    kept = [run for run in runs[:-1] if draw.draw(st.booleans())] + runs[-1:]
    chunks = [transcript.add(*run) for run in kept] + [transcript.end()]
    parts = CUT.split("".join(chunk.decode() for chunk in chunks).encode())
    offset = 0
    for part, cut_bytes in zip(parts[::2], [*parts[1::2], 0], strict=True):
        assert data[offset : offset + len(part)] == part
        offset += len(part) + int(cut_bytes)
    assert offset == len(data)
