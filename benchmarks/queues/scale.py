"""`make bench-scale`: Fairshare against itself, as the backlog, the history and the fleet grow."""

import argparse
import asyncio
import contextlib
import itertools
import json
import statistics
import time
from pathlib import Path

import psutil
import uvloop

from benchmarks.queues.calls import call_times
from benchmarks.queues.compare import benchmark_postgres
from benchmarks.queues.containers import job_times_ms
from benchmarks.queues.contender import TENANTS
from benchmarks.queues.measures import drain, run_of, until
from benchmarks.queues.with_fairshare import Queue

MILLION = 1_000_000


async def fill(queue, tenants, each, **job):
    batches = iter([(name, min(1_000, each - done)) for done in range(0, each, 1_000) for name in tenants])

    async def client():
        for name, count in batches:
            await queue.submit_batch(name, count, **job)

    await asyncio.gather(*(client() for _ in range(8)))


async def rate(queue, seconds):
    before, began = await queue.completed(), time.monotonic()
    await asyncio.sleep(seconds)
    return (await queue.completed() - before) / (time.monotonic() - began)


async def drain_rate(queue, seconds=10, agents=({},)):
    """Jobs a second on 64 slots from the first start on, for a backlog too long to drain."""
    await queue.sql.execute("ANALYZE")
    queue.journal.write_text("")
    started = [queue.start_workers(64 // len(agents), env=env) for env in agents]
    await run_of(queue, 0)
    found = await rate(queue, seconds)
    for agent in started:
        agent.stop()
    return found


async def small_drain(url):
    rates = []
    for _ in range(3):
        async with Queue.fresh(url) as queue:
            queue.drain_jobs = 10_000
            rates.append((await drain(queue))["drain"])
    return statistics.median(rates)


def compared(what, figure, base, target):
    return {
        what: {
            "figure": round(figure, 2),
            "base": round(base, 2),
            "ratio": round(figure / base, 2),
            "target": target,
        }
    }


async def backlog(url):
    async with Queue.fresh(url) as queue:
        await fill(queue, TENANTS, MILLION // len(TENANTS))
        deep = await drain_rate(queue)
    return compared(
        "jobs/s with 1,000,000 queued, against 10,000", deep, await small_drain(url), "at least 0.5"
    )


async def age(queue, tenants, each):
    """Give each tenant that many jobs that really ran, and as many that wait."""
    await fill(queue, tenants, each)
    agent = queue.start_workers(64)

    async def all_ran():
        return await queue.completed() == each * len(tenants)

    await until(all_ran, poll_seconds=1)
    agent.stop()
    await fill(queue, tenants, each)
    await queue.sql.execute("ANALYZE")


async def large(url):
    async with Queue.fresh(url) as queue:
        await age(queue, TENANTS[:10], 50)
        small_calls = await call_times(queue, TENANTS[0])
    async with Queue.fresh(url) as queue:
        busy = [f"busy-{number}" for number in range(10_000)]
        for first in range(0, 100_000, 10_000):
            queue.add_tenants(f"idle-{number}" for number in range(first, first + 10_000))
        queue.add_tenants(busy)
        await age(queue, busy, MILLION // len(busy))
        large_calls = await call_times(queue, busy[0])
        large_drain = await drain_rate(queue)
    what = "jobs/s with a million queued, a million ended and 110,000 tenants, against the small case"
    found = compared(what, large_drain, await small_drain(url), "at least 0.7")
    for name, p99 in large_calls.items():
        found |= compared(f"{name} in that system, against 1,000 jobs", p99, small_calls[name], "at most 3")
    return found


async def sustained(url):
    async def keep_backlog(queue):
        sent = 0
        for tenant in itertools.cycle(TENANTS):
            while sent - await queue.completed() > 200_000:
                await asyncio.sleep(0.1)
            await queue.submit_batch(tenant, 1_000)
            sent += 1_000

    async with Queue.fresh(url) as queue:
        feeding = asyncio.create_task(keep_backlog(queue))
        await until(lambda: queue.sql.fetchval("SELECT sum(submitted) >= 200000 FROM admissions"))
        queue.start_workers(64)
        await run_of(queue, 0)
        minutes = [await rate(queue, 60) for _ in range(10)]
        feeding.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await feeding
    print("jobs/s by minute:", *(round(minute) for minute in minutes))
    return compared("jobs/s in the tenth minute, against the first", minutes[-1], minutes[0], "at least 0.8")


async def dispatchers(url):
    """Two agents of 32 slots, both on one dispatcher or one on each."""
    rates = {1: [], 2: []}
    async with Queue.fresh(url) as queue:
        await fill(queue, TENANTS, 5_000)
        for _ in range(3):
            first = {"FAIRSHARE_DISPATCHERS": queue.system.dispatchers[0].address}
            rates[1].append(await drain_rate(queue, 5, (first, first)))
            second = queue.system.add_dispatcher()
            second.wait_until(second.is_ready)
            rates[2].append(await drain_rate(queue, 5, (first, {"FAIRSHARE_DISPATCHERS": second.address})))
            second.stop()
    one, two = statistics.median(rates[1]), statistics.median(rates[2])
    return compared("jobs/s with two dispatchers, against one", two, one, "at least 0.8")


async def heartbeats(url, agents=20, slots=500, seconds=60):
    async with Queue.fresh(url) as queue:
        queue.add_tenants(TENANTS, max_running=agents * slots)
        await fill(queue, TENANTS, agents * slots // len(TENANTS), milliseconds=3_600_000)
        started = [queue.start_workers(slots) for _ in range(agents)]
        await until(
            lambda: queue.sql.fetchval("SELECT count(started_at) = $1 FROM slots", agents * slots), 0.5
        )
        dispatcher = psutil.Process(queue.system.dispatchers[0].pid)
        dispatcher.cpu_percent()
        await asyncio.sleep(seconds)
        figures = {
            "dispatcher % of a core": (dispatcher.cpu_percent(), "under 30"),
            "dispatcher MB": (dispatcher.memory_info().rss / 1e6, "under 300"),
            "leases lost": (
                await queue.sql.fetchval("SELECT count(*) FROM attempts WHERE outcome = 'lost'"),
                "0",
            ),
        }
        for agent in started:
            agent.kill()
    return {
        f"10,000 busy slots: {what}": {"figure": round(figure, 1), "target": target}
        for what, (figure, target) in figures.items()
    }


async def container(url):
    async with Queue.fresh(url) as queue:
        what = "ms for a no-op container job, against the bare Docker calls"
        return compared(what, *await job_times_ms(queue), "at most 1.25")


MEASURES = {
    measure.__name__: measure for measure in (backlog, large, sustained, dispatchers, heartbeats, container)
}


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--out", type=Path)
    flags.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    options, results = flags.parse_args(), {}
    with benchmark_postgres() as url:
        for name in options.measures:
            for what, row in uvloop.run(MEASURES[name](url)).items():
                ratio = f" / {row['base']:,} = {row['ratio']}" if "ratio" in row else ""
                print(f"{what}: {row['figure']:,}{ratio} (target: {row['target']})", flush=True)
                results[what] = row
    if options.out:
        options.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
