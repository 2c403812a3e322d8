"""The measures, written once for all queues: `python -m benchmarks.queues.measures NAME SERVER_URL`."""

import asyncio
import importlib
import itertools
import json
import random
import statistics
import sys
import time

import uvloop

from benchmarks.queues.contender import TENANTS

SUBMIT_SECONDS = 2.0
FLOOD_TAG = -1


async def until(check, poll_seconds=0.02):
    async with asyncio.timeout(600):
        while not (result := await check()):
            await asyncio.sleep(poll_seconds)
    return result


async def run_of(queue, tag):
    async def find():
        return next((run for run in queue.runs() if run.tag == tag), None)

    return await until(find)


async def drain(queue):
    """No-op jobs of 100 tenants on 64 slots, from the first start until the store shows all completed."""
    each = queue.drain_jobs // len(TENANTS)
    for tenant in TENANTS:
        await queue.submit_batch(tenant, each)
    await queue.sql.execute("ANALYZE")
    queue.start_workers(64, for_latency=False)
    await run_of(queue, 0)

    async def all_completed():
        return not await queue.sql.fetchval(queue.unfinished_sql)

    await until(all_completed)
    return {"drain": each * len(TENANTS) / (time.monotonic() - min(run.started for run in queue.runs()))}


async def calls_per_second(call, clients):
    tenants = itertools.cycle(TENANTS)

    async def client(deadline):
        calls = 0
        while time.monotonic() < deadline:
            await call(next(tenants))
            calls += 1
        return calls

    await asyncio.gather(*(call(next(tenants)) for _ in range(clients)))
    began = time.monotonic()
    calls = await asyncio.gather(*(client(began + SUBMIT_SECONDS) for _ in range(clients)))
    return sum(calls) / (time.monotonic() - began)


async def submits(queue):
    """Single jobs from 32 clients, then batches of 1,000 from 4. No worker runs."""
    return {
        "submit": await calls_per_second(queue.submit, 32),
        "submit_batch": 1_000 * await calls_per_second(lambda tenant: queue.submit_batch(tenant, 1_000), 4),
    }


async def waits_ms(queue, tags, milliseconds, gap_seconds):
    """From just before each submit to its job's start. Uneven gaps keep them out of step with any poll."""
    chance, sent = random.Random(1), {}
    for tag in tags:
        await asyncio.sleep(gap_seconds * chance.uniform(0.5, 1.5))
        sent[tag] = time.monotonic()
        await queue.submit(TENANTS[1], tag, milliseconds)
    return [((await run_of(queue, tag)).started - at) * 1000 for tag, at in sent.items()]


async def latencies(queue):
    """On 8 slots: idle, and then for a second tenant while the first floods them with 50 ms jobs."""
    slots = 8
    queue.start_workers(slots, for_latency=True)
    await waits_ms(queue, [1], 0, 0)
    await waits_ms(queue, range(2, 12), 0, 0.02)
    idle = await waits_ms(queue, range(100, 140), 0, 0.03)

    await queue.submit_batch(TENANTS[0], 640, FLOOD_TAG, 50)
    await run_of(queue, FLOOD_TAG)
    began = time.monotonic()
    flood = await waits_ms(queue, range(200, 220), 50, 0.11)
    ended = began + 2
    busy = sum(max(0, min(run.ended, ended) - max(run.started, began)) for run in queue.runs())
    return {
        "idle_p50_ms": statistics.median(idle),
        "flood_p50_ms": statistics.median(flood),
        "flood_worst_ms": max(flood),
        "flood_slot_use": busy / (slots * (ended - began)),
    }


async def staggered(queue):
    """The same flood on slots whose first jobs end at different times, so that they begin out of step."""
    slots = 8
    queue.start_workers(slots, for_latency=True)
    await waits_ms(queue, [1], 0, 0)
    for slot in range(slots):
        await queue.submit(TENANTS[0], FLOOD_TAG, 400 + slot * 50 // slots)
    await queue.submit_batch(TENANTS[0], 480, FLOOD_TAG, 50)
    await run_of(queue, FLOOD_TAG)
    return {"staggered_flood_p50_ms": statistics.median(await waits_ms(queue, range(200, 220), 50, 0.11))}


MEASURES = {measure.__name__: measure for measure in (drain, submits, latencies, staggered)}


async def main(name, server_url, *chosen):
    contender = importlib.import_module(f"benchmarks.queues.with_{name}").Queue
    figures = {}
    for measure in chosen:
        async with contender.fresh(server_url) as queue:
            figures |= await MEASURES[measure](queue)
    print(json.dumps(figures))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
