"""Load and overlapping faults on two of each service. Then the faults stop, and the checker judges."""

import asyncio
import itertools
import os
import time
from collections import Counter

import pytest

from tests.faults.harness import moments
from tests.faults.harness.checker import Checker
from tests.faults.harness.cluster import QUICK_TIMERS, Shape, running_cluster
from tests.faults.harness.load import Load
from tests.faults.harness.nemesis import Fault, Nemesis, plan, plan_outages
from tests.faults.harness.suppliers import OUTAGES
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "1 2 3").replace(",", " ").split()]

_CHECK_EVERY_SECONDS = 30


async def trial(cluster, seed, lanes, *, jobs_per_second, enough):
    load, nemesis, started = Load(cluster, seed, timeout_seconds=5), Nemesis(cluster), time.monotonic()
    checker = Checker(cluster, load)
    long_sizes = ["lg"] * 3 * len(cluster.of("docker")) + ["md"] * 3 * len(cluster.of("process"))

    def ahead():
        """On a slow machine, faults at full pace would leave no time for jobs."""
        return nemesis.done.total() > 20 + len(load.accepted) / 200

    async def keep_checking():
        while True:
            await asyncio.sleep(_CHECK_EVERY_SECONDS)
            async with nemesis.postgres_lock():
                await checker.check_database()
            print(f"{time.monotonic() - started:4.0f} s: {len(load.accepted):,} jobs,", end=" ")
            print(f"{nemesis.done.total()} faults, {nemesis.on_containers} on running containers", flush=True)

    async with load.following(), asyncio.TaskGroup() as tasks:
        checking = tasks.create_task(keep_checking())
        async with load.running(jobs_per_second, long_sizes):
            await eventually(cluster.of("docker")[0].is_running_a_job)
            await nemesis.rage(lanes, lambda: enough(load, nemesis), ahead)
        checking.cancel()
        outcomes = await checker.check()
        stored = await load.stored_events()
        await eventually(lambda: load.streamed[-1:] == stored[-1:])
    assert load.streamed == stored
    print(f"\nSeed {seed}: {len(load.accepted):,} jobs and {nemesis.done.total()} faults", end=" ")
    print(f"({nemesis.on_containers} on running containers) in {time.monotonic() - started:.0f} s")
    for part, title in enumerate(("Targets", "Faults", "Moments")):
        print(f"{title}: {dict(Counter(key[part] or 'any' for key in nemesis.done.elements()))}")
    print(f"Attempts: {dict(outcomes)}")
    return outcomes


async def test_a_short_run_of_each_kind_of_fault(tmp_path, job_image):
    agents = [("light", "sm=16"), ("process", "md=2"), ("docker", "lg=2")]
    faults = [
        Fault("docker", 0, "freeze", 6),
        Fault("light", 0, "drop", 0.5),
        Fault("dispatcher", 0, "kill", moment=moments.after_a_commit),
        Fault("api", 0, "kill", moment=moments.after_a_submit),
        Fault("process", 0, "partition", 6),
        Fault("reaper", 0, "freeze", 4, moments.in_a_transaction),
        Fault("light", 0, "delay", 1),
        Fault("dispatcher", 1, "cut", moment=moments.after_a_commit),
        Fault("balancer", 0, "cut"),
        Fault("postgres", 0, "fail over"),
        Fault("light", 0, "kill"),
    ]
    async with running_cluster(tmp_path, Shape(agents, 2, QUICK_TIMERS, job_image, standby=True)) as cluster:
        outcomes = await trial(cluster, 0, [iter(faults)] * 5, jobs_per_second=100, enough=lambda *_: False)
    assert outcomes["lost"] > 0


async def test_no_job_pays_for_a_broken_agent_or_an_outage_of_what_it_needs(tmp_path, job_image):
    agents = [("broken", "sm=4,lg=1"), ("process", "md=2"), ("docker", "lg=2")]
    shape = Shape(agents, 2, image=job_image, suppliers=True)
    async with running_cluster(tmp_path, shape) as cluster:
        load = Load(cluster)

        async def hand_backs(cause="%"):
            sql = "SELECT count(*) FROM attempts WHERE outcome = 'unstarted' AND error LIKE $1"
            return (await cluster.postgres.fetch(sql, cause))[0][0]

        for target, kind in itertools.product(("registry", "endpoint"), OUTAGES):
            cause = "%pull%" if target == "registry" else "%prepare_url%"
            async with getattr(cluster.suppliers, f"{target}_outage")(kind):
                before, requests = await hand_backs(cause), cluster.suppliers.requests()
                tenants = ("supplied-a", "supplied-b") * 2
                jobs = [
                    (t, await load.submit(t, 0, type="supplied", size="lg", max_attempts=1)) for t in tenants
                ]
                await load.wait("bulk-a", await load.submit("bulk-a", 0, max_attempts=1))

                async def is_felt(kind=kind, cause=cause, before=before, requests=requests):
                    if kind == "hang":
                        return cluster.suppliers.requests() > requests
                    return await hand_backs(cause) > before

                await eventually(is_felt)
            for tenant, job_id in jobs:
                await load.wait(tenant, job_id)
        outcomes = await Checker(cluster, load).check()
        assert await hand_backs("%JOB_SECRET%") > 0
    assert outcomes.keys() == {"completed", "unstarted"}
    assert outcomes["unstarted"] < 2 * outcomes["completed"]


@pytest.mark.soak
@pytest.mark.timeout(1_800)
@pytest.mark.parametrize("seed", SEEDS)
async def test_seed(tmp_path, job_image, seed):
    def enough(load, nemesis):
        return len(load.accepted) >= 100_000 and nemesis.done.total() >= 500 and nemesis.on_containers >= 100

    agents = [("light", "sm=32")] * 3 + [("process", "md=2")] * 2 + [("docker", "lg=2")] * 3
    shape = Shape(
        [*agents, ("broken", "sm=4,lg=1")], 2, QUICK_TIMERS, job_image, standby=True, suppliers=True
    )
    async with running_cluster(tmp_path, shape) as cluster:
        lanes = [plan(seed, cluster, containers=False)] * 4 + [plan(seed, cluster, containers=True)] * 4
        lanes.append(plan_outages(seed))
        await trial(cluster, seed, lanes, jobs_per_second=500, enough=enough)
