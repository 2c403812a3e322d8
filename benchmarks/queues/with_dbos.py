"""DBOS, with a queue partition for each tenant.

To drain: processes of 32 slots, one job of a tenant at a time, a 10 ms poll. For latency: a 1 ms poll.
"""

import asyncio
import sys

import uvloop
from dbos import DBOS, DBOSClient, run_dbos_database_migrations
from sqlalchemy import create_engine, make_url

from benchmarks.queues.contender import Contender
from benchmarks.queues.work import Work

VERSION = "bench"


def options(tenant):
    return {
        "workflow_name": "work",
        "queue_name": "jobs",
        "queue_partition_key": tenant,
        "app_version": VERSION,
    }


class Queue(Contender):
    drain_jobs = 4_000
    unfinished_sql = (
        "SELECT EXISTS (SELECT FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING'))"
    )

    async def install(self):
        await asyncio.to_thread(run_dbos_database_migrations, self.url)
        self._engine = create_engine(make_url(self.url).set(drivername="postgresql+psycopg"), pool_size=8)
        self.stack.callback(self._engine.dispose)
        self._client = DBOSClient(system_database_engine=self._engine)
        self.stack.callback(self._client.destroy)

    async def submit(self, tenant, tag=0, milliseconds=0):
        await self._client.enqueue_async(options(tenant), tag, milliseconds)

    async def submit_batch(self, tenant, count, tag=0, milliseconds=0):
        """DBOS has no batch call; one transaction is the nearest."""

        def enqueue_all():
            with self._engine.begin() as connection:
                for _ in range(count):
                    self._client.enqueue_in_transaction(connection, options(tenant), tag, milliseconds)

        await asyncio.to_thread(enqueue_all)

    def start_workers(self, slots, *, for_latency):
        processes = max(1, slots // 32)
        for number in range(processes):
            self.spawn_worker(number, slots // processes, *((slots, 0.001) if for_latency else (1, 0.01)))


async def worker(url, number, slots, per_tenant, poll_seconds):
    work = Work()
    DBOS(
        config={
            "name": "bench",
            "system_database_url": url,
            "application_version": VERSION,
            "executor_id": number,
            "log_level": "ERROR",
        }
    )

    @DBOS.workflow(name="work")
    async def run(tag, milliseconds):
        await work(tag, milliseconds)

    DBOS.launch()
    await DBOS.register_queue_async(
        "jobs",
        worker_concurrency=int(slots),
        partition_concurrency=int(per_tenant),
        polling_interval_sec=float(poll_seconds),
    )
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(worker(*sys.argv[1:]))
