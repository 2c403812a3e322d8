"""procrastinate: worker processes of up to 16 slots, and a pool of 4 for submits."""

import logging
import sys

import procrastinate
import uvloop

from benchmarks.queues.contender import Contender
from benchmarks.queues.work import Work


def new_app(url, **pool):
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    return procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url, **pool))


class Queue(Contender):
    drain_jobs = 4_000
    unfinished_sql = "SELECT EXISTS (SELECT FROM procrastinate_jobs WHERE status IN ('todo', 'doing'))"

    async def install(self):
        app = new_app(self.url, min_size=4, max_size=4)
        await self.stack.enter_async_context(app.open_async())
        await app.schema_manager.apply_schema_async()
        self._task = app.configure_task("work")

    async def submit(self, tenant, tag=0, milliseconds=0):
        await self._task.defer_async(tag=tag, milliseconds=milliseconds)

    async def submit_batch(self, tenant, count, tag=0, milliseconds=0):
        await self._task.batch_defer_async(*[{"tag": tag, "milliseconds": milliseconds}] * count)

    def start_workers(self, slots, *, for_latency):
        processes = max(1, slots // 16)
        for _ in range(processes):
            self.spawn_worker(slots // processes)


async def worker(url, slots):
    work, app = Work(), new_app(url)

    @app.task(name="work")
    async def run(tag, milliseconds):
        await work(tag, milliseconds)

    async with app.open_async():
        await app.run_worker_async(concurrency=slots)


if __name__ == "__main__":
    uvloop.run(worker(sys.argv[1], int(sys.argv[2])))
