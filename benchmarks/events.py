"""What an API replica spends on the outbox: `python -m benchmarks.events`.

Events are written straight into the table, as a drain of 8,000 jobs a second would write them. The
figures are CPU time, of the API process and of its connections' Postgres processes.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import aiohttp
import psutil
from aiohttp import web

from fairshare.dev.system import LocalSystem
from fairshare.store.database import Connection, Database
from fairshare.store.notifications import Channel
from tests.support.processes import cpu_seconds
from tests.support.systems import throwaway_system

COMMITS_PER_SECOND = 200
EVENTS_PER_COMMIT = 120
DRAIN_SECONDS = 5
BACKLOG_JOBS = 50_000
DELIVERIES = 20_000

WRITE = f"""
    WITH jobs AS (SELECT gen_random_uuid() AS id FROM generate_series(1, $1)),
    written AS (
        INSERT INTO events (tenant_id, created_at, subject_id, attempt, type)
        SELECT (SELECT id FROM tenants WHERE name = 'busy'), now(), id, 1, type
        FROM jobs, unnest(ARRAY['job.assigned', 'job.running', 'job.completed']) AS type
    )
    SELECT pg_notify('{Channel.EVENTS}', '')
"""


async def cost_of(
    system: LocalSystem, connection: Connection, work: Callable[[], Awaitable[None]]
) -> tuple[float, float, float]:
    """The API's CPU seconds, its backends', and the seconds that passed."""
    rows = await connection.fetch(
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'fairshare' AND pid <> pg_backend_pid()"
    )
    groups = [[psutil.Process(system.apis[0].pid)], [psutil.Process(row[0]) for row in rows]]

    def read() -> list[float]:
        return [*(cpu_seconds(*group) for group in groups), time.monotonic()]

    before = read()
    await work()
    api, postgres, seconds = (end - start for start, end in zip(before, read(), strict=True))
    return api, postgres, seconds


async def drain(connection: Connection) -> None:
    start = time.monotonic()
    for commit in range(DRAIN_SECONDS * COMMITS_PER_SECOND):
        await asyncio.sleep(start + commit / COMMITS_PER_SECOND - time.monotonic())
        await connection.execute(WRITE, EVENTS_PER_COMMIT // 3)


async def measure_bystanders(system: LocalSystem, connection: Connection, receiver_url: str) -> None:
    async def report(case: str) -> None:
        await asyncio.sleep(1.5)
        api, postgres, seconds = await cost_of(system, connection, partial(drain, connection))
        rate = DRAIN_SECONDS * COMMITS_PER_SECOND * EVENTS_PER_COMMIT / seconds
        print(f"{case}, {rate:,.0f} events/s: API {api / seconds:.1%}, Postgres {postgres / seconds:.1%}")

    key = system.add_tenant("quiet")
    batch = system.request("POST", "/v1/batches", key=key, json={"jobs": [{"type": "idle"}] * 900}).json()
    await report("nobody listens")
    headers, connector = {"Authorization": f"Bearer {key}"}, aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(system.url, headers=headers, connector=connector) as session:
        for count in (5, 900):
            waits = [
                asyncio.ensure_future(session.get(f"/v1/jobs/{job}?wait=8"))
                for job in batch["job_ids"][:count]
            ]
            await report(f"{count} wait for a job")
            await asyncio.gather(*waits)
        async with session.get("/v1/events"):
            await report("a quiet tenant streams")
    system.request("POST", "/v1/webhooks", key=key, json={"url": receiver_url}).raise_for_status()
    await report("a quiet tenant has a webhook")


async def measure(system: LocalSystem) -> None:
    calls, done = 0, asyncio.Event()

    async def receive(request: web.BaseRequest) -> web.Response:
        nonlocal calls
        await request.read()
        calls += 1
        if calls == DELIVERIES:
            done.set()
        return web.Response(status=204)

    async def deliver() -> None:
        await connection.execute(WRITE, BACKLOG_JOBS)
        await done.wait()

    runner = web.ServerRunner(web.Server(receive, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    async with Database.open(system.database_url) as database, database.connection() as connection:
        await measure_bystanders(system, connection, url)
        system.request("POST", "/v1/admin/webhooks", json={"url": url}).raise_for_status()
        api, postgres, seconds = await cost_of(system, connection, deliver)
    print(
        f"one webhook, {3 * BACKLOG_JOBS:,} events behind: {DELIVERIES / seconds:,.0f} calls/s; "
        f"API {api / DELIVERIES * 1e6:.0f} us a call, Postgres {postgres / DELIVERIES * 1e6:.0f} us"
    )
    await runner.cleanup()


def main() -> None:
    with throwaway_system() as system:
        system.apply({"job_types": {"idle": {"image": "unused", "command": ["true"]}}})
        system.add_api(env={"FAIRSHARE_WEBHOOK_ALLOWED_NETWORKS": "127.0.0.1"})
        system.wait_until_ready()
        system.add_tenant("busy")
        asyncio.run(measure(system))


if __name__ == "__main__":
    main()
