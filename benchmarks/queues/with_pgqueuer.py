"""pgqueuer: asyncpg, uvloop, one worker process that takes half its slots at a time."""

import json
import sys

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager

from benchmarks.queues.contender import Contender
from benchmarks.queues.work import Work


class Queue(Contender):
    drain_jobs = 40_000
    unfinished_sql = "SELECT min(id) IS NOT NULL FROM pgqueuer"

    async def install(self):
        pool = await self.stack.enter_async_context(asyncpg.create_pool(self.url, min_size=4, max_size=4))
        self._queries = Queries.from_asyncpg_pool(pool)
        await self._queries.install()

    async def submit(self, tenant, tag=0, milliseconds=0):
        await self._queries.enqueue("work", b"[%d,%d]" % (tag, milliseconds))

    async def submit_batch(self, tenant, count, tag=0, milliseconds=0):
        await self._queries.enqueue(["work"] * count, [b"[%d,%d]" % (tag, milliseconds)] * count, [0] * count)

    def start_workers(self, slots, *, for_latency):
        self.spawn_worker(slots)


async def worker(url, slots):
    work, manager = Work(), QueueManager(Queries.from_asyncpg_connection(await asyncpg.connect(url)))

    @manager.entrypoint("work")
    async def run(job):
        await work(*json.loads(job.payload))

    await manager.run(batch_size=slots // 2, max_concurrent_tasks=slots)


if __name__ == "__main__":
    uvloop.run(worker(sys.argv[1], int(sys.argv[2])))
