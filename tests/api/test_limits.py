import asyncio
import codecs
import contextlib
import select
import socket
from collections import Counter

import pytest

from fairshare.errors import UnavailableError
from fairshare_api import gate, heads
from fairshare_api.batcher import Batcher
from tests.api.harness import running_replica
from tests.api.running import JOB, submit
from tests.support.waiting import LOCK_WAITS, eventually


async def test_a_body_past_the_limit_is_refused_with_or_without_a_length(database_url):
    async def chunks():
        for _ in range(3):
            yield b" " * 40_000

    async with running_replica(database_url, api_max_body_bytes="64KiB") as api:
        acme = await api.tenant()
        for body in (b" " * 120_000, chunks()):
            assert (await acme.post("/v1/batches", content=body)).json()["code"] == "too_large"
        deep = await api.admin.put("/v1/admin/job-types/a", content=b"[" * 100_000)
        assert "nested" in deep.json()["detail"]


async def test_a_body_is_json_whatever_it_is_called(api, acme):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    plan, job = (codecs.BOM_UTF8 + body for body in (b'{"tier":"free"}', b'{"type":"echo"}\r\n'))
    assert (await api.admin.put("/v1/admin/tenants/a", content=plan, headers=form)).status_code == 200
    assert (await acme.post("/v1/jobs", content=job, headers=form)).status_code == 201


async def test_floods_of_requests_and_of_bad_keys_leave_other_tenants_alone(database_url):
    async with running_replica(database_url, api_requests_per_second=0.1) as api:
        await api.sql("INSERT INTO tenants (name, tier) VALUES ('loud', 'free'), ('quiet', 'free')")
        loud, quiet = (api.client(api.admin.headers["authorization"][7:], name) for name in ("loud", "quiet"))
        *flood, other = await asyncio.gather(
            *(loud.get("/v1/jobs") for _ in range(20)),
            *(api.client(f"bad-{n}").get("/v1/jobs") for n in range(20)),
            quiet.get("/v1/jobs"),
        )
    statuses = Counter(reply.status_code for reply in flood)
    assert (statuses[401], statuses[429] > 10, other.status_code) == (20, True, 200)
    assert all(int(reply.headers["retry-after"]) >= 1 for reply in flood if reply.status_code == 429)


async def test_a_tenants_stalled_uploads_use_only_its_own_allowance(database_url):
    finish = asyncio.Event()

    async def stalled():
        yield b'{"type":'
        await finish.wait()
        yield b'"echo"}'

    async with running_replica(database_url, api_concurrent_requests=1) as api:
        await api.job_type()
        slow, other = await api.tenant("slow"), await api.tenant("other")
        upload = asyncio.create_task(slow.post("/v1/jobs", content=stalled()))
        allowance = api.state.allowances.of(await api.state.directory.tenant_id("slow"))
        await eventually(lambda: allowance._requests)
        assert (await slow.post("/v1/jobs", json=JOB)).json()["code"] == "rate_limited"
        assert (await other.post("/v1/jobs", json=JOB)).status_code == 201
        finish.set()
        assert (await upload).status_code == 201
        assert (await slow.post("/v1/jobs", json=JOB)).status_code == 201


async def test_a_wait_whose_caller_has_gone_frees_its_place(database_url):
    async with running_replica(database_url, api_concurrent_requests=1) as api:
        await api.job_type()
        acme = await api.tenant()
        waiting = asyncio.create_task(acme.get(f"/v1/jobs/{await submit(acme)}?wait=300"))
        await eventually(lambda: api.state.events.waiters._flags)
        assert (await acme.post("/v1/jobs", json=JOB)).json()["code"] == "rate_limited"

        waiting.cancel()

        async def accepts_a_job():
            return (await acme.post("/v1/jobs", json=JOB)).status_code == 201

        await eventually(accepts_a_job)


async def test_unread_replies_count_against_their_tenant_until_a_deadline(database_url, monkeypatch):
    async with running_replica(database_url, api_max_body_bytes="512KiB") as api:
        await api.job_type()
        acme, other = await api.tenant(), await api.tenant("other")
        for _ in range(17):
            await submit(acme, payload="x" * 250_000)

        async def answers(status):
            return (await acme.get("/v1/jobs?limit=1")).status_code == status

        key = acme.headers["authorization"]
        request = f"GET /v1/jobs HTTP/1.1\r\nhost: api\r\nauthorization: {key}\r\n\r\n"

        @contextlib.contextmanager
        def deaf_reader():
            with socket.socket() as deaf:
                deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
                deaf.connect(("127.0.0.1", acme.base_url.port))
                # Twice, since the kernel can take in one page.
                deaf.send(request.encode() * 2)
                yield deaf

        with deaf_reader():
            await eventually(lambda: answers(429))
            assert (await other.get("/v1/jobs")).status_code == 200
        await eventually(lambda: answers(200))

        monkeypatch.setattr(heads, "_MAX_SECONDS", 0.5)
        allowance = api.state.allowances.of(await api.state.directory.tenant_id("acme"))
        with deaf_reader() as deaf:
            await eventually(lambda: select.select([deaf], [], [], 0)[0])
            await eventually(lambda: not allowance._requests)


async def test_a_key_that_is_revoked_during_a_request_does_not_act(api, acme, monkeypatch):
    monkeypatch.setattr(gate, "_SLOW_BODY_SECONDS", 0)
    job, revoked = await submit(acme), asyncio.Event()

    async def slowly():
        yield b'{"type":'
        await revoked.wait()
        yield b'"echo"}'

    calls = asyncio.gather(acme.post("/v1/jobs", content=slowly()), acme.get(f"/v1/jobs/{job}?wait=60"))
    allowance = api.state.allowances.of(await api.state.directory.tenant_id("acme"))
    await eventually(lambda: allowance._requests == 2 and api.state.events.waiters._flags)
    [key] = (await api.admin.get("/v1/admin/tenants/acme/keys")).json()["items"]
    await api.admin.delete(f"/v1/admin/tenants/acme/keys/{key['id']}")
    revoked.set()
    await api.admin.post("/v1/admin/jobs/cancel?all=true")
    assert [reply.status_code for reply in await calls] == [401, 401]


async def test_a_tenant_whose_row_is_held_delays_no_other_tenants_submit(api, acme):
    other = await api.tenant("other")
    async with api.database.transaction() as connection:
        await connection.execute(
            "SELECT FROM admissions WHERE tenant_id = $1 FOR UPDATE",
            await api.state.directory.tenant_id("acme"),
        )
        held = asyncio.create_task(submit(acme))
        await eventually(lambda: api.sql(LOCK_WAITS))
        assert await submit(other) and not held.done()
    assert await held


async def test_a_retry_that_waits_for_an_erasure_delays_no_other_tenants_submit(api, acme):
    other, job_id = await api.tenant("other"), await submit(acme)
    await acme.post(f"/v1/jobs/{job_id}/cancel")
    await acme.post(f"/v1/jobs/{job_id}/retry")
    async with api.database.transaction() as connection:
        await connection.execute("DELETE FROM idempotency_keys")
        held = asyncio.create_task(acme.post(f"/v1/jobs/{job_id}/retry"))
        await eventually(lambda: api.sql(LOCK_WAITS))
        assert await submit(other) and not held.done()
    assert (await held).status_code == 201


async def test_calls_share_a_group_and_one_fault_fails_no_neighbour():
    groups = []

    async def invert(numbers):
        groups.append(numbers)
        return [1 / number for number in numbers]

    batcher = Batcher(invert, max_weight=3)
    one, zero, two, four = map(batcher, (1, 0, 2, 4))
    assert [await one, await two, await four] == [1, 0.5, 0.25]
    with pytest.raises(ZeroDivisionError):
        await zero
    assert groups == [[1, 0, 2], [1], [0], [2], [4]]


async def test_an_outage_fails_all_who_wait_after_one_try():
    groups = []

    async def fail(items):
        groups.append(items)
        raise UnavailableError("down")

    outcomes = await asyncio.gather(*map(Batcher(fail, max_weight=1), "abc"), return_exceptions=True)
    assert ([type(outcome) for outcome in outcomes], groups) == ([UnavailableError] * 3, [["a"]])
