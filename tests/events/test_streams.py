import asyncio
import json
import random
from contextlib import asynccontextmanager, suppress

import pytest

from fairshare.store.outbox import PAGE_BYTES, prune_events, read_page
from fairshare_api.events import live, streams
from tests.events.outbox import LIFE
from tests.support.waiting import eventually


class Stream:
    def __init__(self, reply):
        self.lines, self.last_id = reply.aiter_lines(), None

    async def take(self, count):
        events = []
        while len(events) < count:
            field, _, value = (await anext(self.lines)).partition(": ")
            if field == "id":
                self.last_id = value
            elif field == "data":
                events.append(json.loads(value))
        return events

    async def ids(self, count):
        return [event["id"] for event in await self.take(count)]

    async def rest(self):
        return [line async for line in self.lines if line.startswith("data")]


@asynccontextmanager
async def subscribe(client, path="/v1/events", **options):
    async with client.stream("GET", path, **options) as reply:
        assert reply.status_code == 200
        assert reply.headers["content-type"].startswith("text/event-stream")
        yield Stream(reply)


async def test_a_tenant_sees_its_own_events_and_the_operator_all(api, acme, outbox):
    await api.tenant("other")
    await outbox.emit()
    async with subscribe(acme) as own, subscribe(api.admin, "/v1/admin/events") as everything:
        others, ids = await outbox.emit(3, tenant="other"), await outbox.emit(types=LIFE)
        assert await own.ids(4) == ids
        assert await everything.ids(7) == others + ids
    assert (await acme.get("/v1/admin/events")).status_code == 403


async def test_a_stream_resumes_after_the_last_event(acme, outbox):
    ids = await outbox.emit(500)
    async with subscribe(acme, "/v1/events?after=0") as stream:
        first = await stream.ids(123)
    async with subscribe(acme, "/v1/events?after=0", headers={"Last-Event-ID": stream.last_id}) as stream:
        assert first + await stream.ids(377) == ids


async def test_a_filter_keeps_some_types(acme, outbox):
    await outbox.emit(300, LIFE[:1])
    await outbox.emit(types=LIFE)
    async with subscribe(acme, "/v1/events?after=0&type=job.running&type=job.completed") as stream:
        assert [event["type"] for event in await stream.take(2)] == LIFE[2:]


async def test_writers_that_commit_out_of_order_or_roll_back_leave_no_gap(api, acme, outbox):
    rng, committed = random.Random(2), []

    async def write():
        for _ in range(25):
            with suppress(LookupError):
                async with outbox.uncommitted(2) as ids:
                    await asyncio.sleep(rng.random() * 0.06)
                    if rng.random() < 0.2:
                        raise LookupError
                committed.extend(ids)

    async with subscribe(acme) as stream:
        await asyncio.gather(*(write() for _ in range(4)))
        assert committed != sorted(committed)
        [last] = await outbox.emit()
        seen = []
        while last not in seen:
            seen += await stream.ids(1)
    assert seen == [*sorted(committed), last]


async def test_an_unrelated_long_transaction_holds_nothing_up(api, acme, outbox):
    async with subscribe(acme) as stream, api.database.transaction() as connection:
        await connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        await connection.execute("SELECT pg_current_xact_id(), count(*) FROM events")
        assert await outbox.emit() == await stream.ids(1)


async def test_a_result_stays_one_line_with_every_digit(acme, outbox):
    result = '{"n": 18446744073709551617,\r\n\n"text": "a\u2028b\x85\\n\\ndata: x\\u0000"}'
    await outbox.emit([await outbox.job(state="completed", result=result.encode())], ["job.completed"])
    async with subscribe(acme, "/v1/events?after=0") as stream:
        [event] = await stream.take(1)
    assert event["data"]["result"] == json.loads(result)


async def test_a_page_is_bounded_by_the_size_of_its_results(api, acme, outbox):
    result = json.dumps("x" * (PAGE_BYTES // 2)).encode()
    jobs = [await outbox.job(state="completed", result=result) for _ in range(5)]
    ids = await outbox.emit(jobs, ["job.completed"])
    async with api.database.connection() as connection:
        assert len(await read_page(connection, None, 0, ids[-1])) == 2
    async with subscribe(acme, "/v1/events?after=0") as stream:
        assert await stream.ids(5) == ids


async def test_a_quiet_stream_moves_its_cursor(api, acme, outbox, monkeypatch):
    monkeypatch.setattr(streams, "KEEP_ALIVE_SECONDS", 0.05)
    await api.tenant("other")
    async with subscribe(acme) as stream:
        [event_id] = await outbox.emit(tenant="other")
        async for line in stream.lines:
            assert not line.startswith("data")
            if line == f"id: {event_id}":
                break
    assert line == f"id: {event_id}"


async def test_a_cursor_past_retention_is_refused(api, acme, outbox):
    old, young = await outbox.emit(3, age_days=2), await outbox.emit()
    async with api.database.transaction() as connection:
        await prune_events(connection, 60, 100)
    assert (await acme.get(f"/v1/events?after={old[1]}")).status_code == 410
    for after in (0, old[2]):
        async with subscribe(acme, f"/v1/events?after={after}") as stream:
            assert await stream.ids(1) == young


@pytest.mark.parametrize("last_id", ["x", "-1", "7", str(2**64)])
async def test_a_cursor_that_is_no_event_is_refused(acme, last_id):
    assert (await acme.get("/v1/events", headers={"Last-Event-ID": last_id})).status_code == 422


async def test_revoking_the_key_ends_the_stream(api, acme):
    key = (await api.admin.post("/v1/admin/tenants/acme/keys")).json()
    async with subscribe(api.client(key["key"])) as stream:
        (await api.admin.delete(f"/v1/admin/tenants/acme/keys/{key['id']}")).raise_for_status()
        assert await stream.rest() == []


async def test_shutdown_ends_the_stream(api, acme):
    async with subscribe(acme) as stream:
        api.state.stopping.set()
        assert await stream.rest() == []


async def test_a_tenants_streams_are_limited_and_a_closed_one_frees_its_place(api, acme, monkeypatch):
    async def can_subscribe(client):
        async with subscribe(client):
            return True

    monkeypatch.setattr(live, "MAX_STREAMS", 1)
    async with subscribe(acme):
        assert (await acme.get("/v1/events")).status_code == 429
        assert await can_subscribe(await api.tenant("other"))
    await eventually(lambda: can_subscribe(acme))
