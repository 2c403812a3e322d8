"""Tenants at work through the client, and what they were told."""

import asyncio
import contextlib
import itertools
import random

from fairshare.client import ConflictError, NewJob
from tests.faults.harness.moments import SUBMIT_MARK

_BATCH_JOBS = 100
_FOLLOWED = "calls"


class Load:
    def __init__(self, cluster, seed=0, **client_options):
        self._cluster = cluster
        self._seed = seed
        self._serials = itertools.count()
        self._clients = {tenant: cluster.client(tenant, **client_options) for tenant in cluster.keys}
        self._ending = False
        self.accepted = {}
        """The states in which each job may end."""
        self.seen_ends = {}
        self.streamed = []
        """The events of one tenant, as its stream gave them."""

    def job(self, ms, fail=0, **options):
        """It runs for `ms`, and its first `fail` attempts fail."""
        payload = {"ms": ms, "fail": fail, SUBMIT_MARK: next(self._serials), "secret": self._cluster.secret}
        return NewJob("work", payload, **options)

    async def submit(self, tenant, ms, *, may_end=("completed",), fail=0, type="work", **options):
        job = await self._clients[tenant].submit(type, self.job(ms, fail).payload, **options)
        self.accepted[job.id] = set(may_end)
        return job.id

    async def submit_batch(self, tenant, jobs):
        batch = await self._clients[tenant].submit_batch(jobs)
        self.accepted.update(dict.fromkeys(batch.job_ids, frozenset({"completed"})))

    async def cancel(self, tenant, job_id):
        with contextlib.suppress(ConflictError):
            await self._clients[tenant].cancel(job_id)

    async def wait(self, tenant, job_id):
        job = await self._clients[tenant].wait(job_id)
        self.seen_ends[job_id] = job.state, job.attempt
        return job

    @contextlib.asynccontextmanager
    async def running(self, jobs_per_second, long_sizes=()):
        """Leaving waits for the calls under way. Each of `long_sizes` keeps one long job going."""
        self._ending = False
        users = [self._flood(tenant, jobs_per_second / 2) for tenant in ("bulk-a", "bulk-b")]
        users += [self._press_on_cap(tenant, n) for tenant in ("one", "three") for n in range(4)]
        users += [self._mix_calls(n) for n in range(3)]
        users += [self._keep_a_long_job(size, n) for n, size in enumerate(long_sizes)]
        if self._cluster.suppliers:
            users += [
                self._need_suppliers(tenant, n) for tenant in ("supplied-a", "supplied-b") for n in range(2)
            ]
        async with asyncio.TaskGroup() as tasks:
            for user in users:
                tasks.create_task(user)
            yield self
            self._ending = True

    @contextlib.asynccontextmanager
    async def following(self):
        async def follow():
            async for event in self._clients[_FOLLOWED].events(after=0):
                self.streamed.append(event.id)

        async with asyncio.TaskGroup() as tasks:
            follower = tasks.create_task(follow())
            yield
            follower.cancel()

    async def stored_events(self):
        """What `streamed` must come to."""
        sql = "SELECT e.id FROM events e JOIN tenants t ON t.id = tenant_id WHERE name = $1 ORDER BY 1"
        return [row[0] for row in await self._cluster.postgres.fetch(sql, _FOLLOWED)]

    def _random(self, *user):
        return random.Random(repr((self._seed, *user)))

    async def _flood(self, tenant, jobs_per_second):
        rng, loop = self._random(tenant), asyncio.get_running_loop()
        count, due = min(_BATCH_JOBS, max(1, round(jobs_per_second))), loop.time()
        while not self._ending:
            jobs = [
                self.job(rng.choice((0, 0, 0, 5, 30)), int(rng.random() < 0.02), priority=rng.randrange(3))
                for _ in range(count)
            ]
            await self.submit_batch(tenant, jobs)
            due += count / jobs_per_second
            await asyncio.sleep(due - loop.time())

    async def _press_on_cap(self, tenant, number):
        rng = self._random(tenant, number)
        while not self._ending:
            ms = rng.choice((100, 300, 1_000, 1_000, 7_000 if number == 0 else 200))
            await self.wait(tenant, await self.submit(tenant, ms, size=rng.choice(("sm", "sm", "md", "lg"))))

    async def _mix_calls(self, number):
        rng = self._random(_FOLLOWED, number)
        while not self._ending:
            match rng.choice(("cancel", "cancel", "time out", "fail", "retry")):
                case "cancel":
                    job_id = await self.submit(_FOLLOWED, 500, may_end=("cancelled", "completed"))
                    await asyncio.sleep(rng.choice((0, rng.uniform(0, 0.6))))
                    await self.cancel(_FOLLOWED, job_id)
                case "time out":
                    job_id = await self.submit(_FOLLOWED, 600_000, may_end=["timed_out"], timeout_seconds=1)
                case "fail":
                    job_id = await self.submit(_FOLLOWED, 100, may_end=["failed"], fail=100, max_attempts=2)
                case "retry":
                    job_id = await self.submit(_FOLLOWED, 100, fail=2)
            await self.wait(_FOLLOWED, job_id)

    async def _need_suppliers(self, tenant, number):
        """Only containers have the size lg, and only they need the registry."""
        rng = self._random(tenant, number)
        while not self._ending:
            size = rng.choice(("sm", "lg"))
            await self.wait(tenant, await self.submit(tenant, 100, type="supplied", size=size))

    async def _keep_a_long_job(self, size, number):
        rng = self._random("slow", number)
        while not self._ending:
            ms = rng.choice((1_000, 2_000, 3_000, 8_000))
            await self.wait("slow", await self.submit("slow", ms, size=size))
