"""One fault at a time on real processes, where the right outcome is exact. Most use the default timers."""

import asyncio
import contextlib
import signal
import time
from collections import Counter

import httpx
import pytest

from fairshare.dev.process import HOST
from fairshare.errors import UnavailableError
from fairshare.store.database import Database
from fairshare.store.migrate import migrate
from tests.faults.harness import moments
from tests.faults.harness.checker import Checker
from tests.faults.harness.cluster import QUICK_TIMERS, Shape, running_cluster
from tests.faults.harness.load import Load
from tests.faults.harness.nemesis import Fault, Nemesis
from tests.faults.harness.replicas import Replicas
from tests.support.waiting import eventually

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]


@contextlib.asynccontextmanager
async def rerunning_nothing(directory, image, **shape):
    """A cluster under load. No attempt may be lost, and no call may fail."""
    agents = [("light", "sm=32"), ("process", "md=2"), ("docker", "lg=2")]
    async with running_cluster(directory, Shape(agents, image=image, **shape)) as cluster:
        load = Load(cluster)
        async with load.running(200, ["md", "md", "lg", "lg"]):
            await eventually(lambda: all(node.is_running_a_job() for node in cluster.of("docker", "process")))
            yield cluster, load
        outcomes = await Checker(cluster, load).check()
    print(f"\n{len(load.accepted):,} jobs; attempts: {dict(outcomes)}")
    assert outcomes.keys() <= {"completed", "failed", "cancelled", "timed_out", "unstarted"}


async def seconds_to_run_a_job(load):
    started = time.monotonic()
    await load.wait("bulk-b", await load.submit("bulk-b", 0, priority=9))
    return round(time.monotonic() - started, 2)


@pytest.mark.docker
async def test_a_failover_loses_no_job_and_reruns_none(tmp_path, job_image):
    async with rerunning_nothing(tmp_path, job_image, standby=True) as (cluster, load):
        for _ in range(3):
            await asyncio.sleep(6)
            await eventually(cluster.of("docker")[0].is_running_a_job)
            await cluster.postgres.fail_over()
            print(f"A new job ended {await seconds_to_run_a_job(load)} s after the promotion")
            await cluster.postgres.add_standby()


async def test_an_address_with_several_hosts_follows_the_primary(tmp_path):
    async def port():
        with contextlib.suppress(UnavailableError):
            async with database.connection() as connection:
                return await connection.fetchval("SELECT inet_server_port()")

    async with Replicas(tmp_path) as postgres:
        await asyncio.to_thread(migrate, postgres.primary.url)
        await postgres.add_standby()
        url = postgres.primary.url.replace("@", f"@{HOST}:{postgres.standby.port},")
        async with Database.open(url) as database:
            assert await port() == postgres.primary.port
            await postgres.fail_over()
            assert await eventually(port) == postgres.primary.port


async def test_a_submit_that_the_standby_lacks_is_not_accepted_on_a_repeat(tmp_path):
    """A commit that was waiting for the standby is visible on the primary once that has restarted."""
    async with running_cluster(tmp_path, Shape([], 1, standby=True)) as cluster:
        postgres, client = cluster.postgres, cluster.client("calls", timeout_seconds=60, retry_seconds=120)
        # Their commits would wait too, ahead of the submit's.
        for node in cluster.of("dispatcher", "reaper"):
            node.service.kill()
        await asyncio.to_thread(postgres.standby.stop)
        call = asyncio.create_task(client.submit("work"))
        waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE '%requests AS%'"
        await eventually(lambda: postgres.fetch(waiting))
        await Nemesis(cluster).inflict(Fault("postgres", 0, "kill"))
        assert await postgres.fetch("SELECT FROM jobs")
        await asyncio.wait([call], timeout=8)
        assert not call.done()
        await asyncio.to_thread(postgres.primary.kill)
        await asyncio.to_thread(postgres.standby.start)
        await postgres.fail_over()
        job = await call
        assert [row[0] for row in await postgres.fetch("SELECT id::text FROM jobs")] == [job.id]


@pytest.mark.docker
async def test_postgres_stops_at_once_for_ten_seconds_three_times(tmp_path, job_image):
    async with rerunning_nothing(tmp_path, job_image) as (cluster, load), httpx.AsyncClient() as http:
        headers = {"Authorization": f"Bearer {cluster.keys['calls']}"}
        for _ in range(3):
            await asyncio.sleep(6)
            await asyncio.to_thread(cluster.postgres.primary.kill)
            for _ in range(10):
                reply = await http.post(
                    f"{cluster.system.url}/v1/jobs", json={"type": "work"}, headers=headers, timeout=2
                )
                assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
                await asyncio.sleep(1)
            await asyncio.to_thread(cluster.postgres.primary.start)
            print(f"A new job ended {await seconds_to_run_a_job(load)} s after the restart")


@pytest.mark.docker
async def test_a_rolling_restart_fails_no_job_and_no_call(tmp_path, job_image):
    async with rerunning_nothing(tmp_path, job_image) as (cluster, _):
        for node in cluster.of("api", "dispatcher", "reaper") * 2:
            await asyncio.to_thread(node.service.stop)
            assert node.service.exit_code == 0
            await asyncio.to_thread(node.service.start)
            await asyncio.sleep(1)


@pytest.mark.parametrize("moment", [moments.on_taking_the_lock, moments.in_a_statement])
async def test_a_dispatcher_frozen_with_the_lock_delays_dispatch_by_at_most_five_seconds(tmp_path, moment):
    async with running_cluster(tmp_path, Shape([("light", "sm=16,lg=2")] * 2)) as cluster:
        load, frozen, postgres = Load(cluster), cluster.of("dispatcher")[0], cluster.postgres
        async with load.running(100):
            # One agent stays with the other dispatcher.
            with cluster.of("light")[0].links[0].partitioned():
                cluster.of("light")[0].links[0].cut()
                await asyncio.sleep(12)
                frozen.links[0].cut()
                await frozen.links[0].trap(moment, lambda _: frozen.service.send_signal(signal.SIGSTOP))
                since = time.time()
                await asyncio.sleep(12)
                frozen.service.send_signal(signal.SIGCONT)
        [(delay,)] = await postgres.fetch(
            "SELECT date_part('epoch', min(assigned_at)) - $1 FROM attempts"
            " WHERE assigned_at > to_timestamp($1)",
            since,
        )
        print(f"\nDispatch stopped for {delay:.2f} s")
        assert 2 < delay <= 5
        assert "lost" not in await Checker(cluster, load).check()


async def test_agents_leave_a_frozen_dispatcher_before_any_job_suffers(tmp_path):
    async with running_cluster(tmp_path, Shape([("light", "sm=16,lg=2")] * 4)) as cluster:
        load, nemesis = Load(cluster), Nemesis(cluster)
        async with load.running(100, ["sm"] * 8):
            for number in (0, 1):
                await nemesis.inflict(Fault("dispatcher", number, "freeze", 32, moments.on_taking_the_lock))
        assert "lost" not in await Checker(cluster, load).check()


async def test_results_are_held_while_the_only_dispatcher_is_down_for_half_a_lease(tmp_path):
    async with running_cluster(tmp_path, Shape([("process", "sm=2")], 1)) as cluster:
        load = Load(cluster)
        await load.submit_batch("slow", [load.job(4_000), load.job(25_000)])
        await eventually(lambda: len(cluster.runs()) == 2)
        await Nemesis(cluster).inflict(Fault("dispatcher", 0, "kill", 15))
        assert await Checker(cluster, load).check() == Counter(completed=2)


@pytest.mark.parametrize("lost_with", ["the dispatcher", "the stream"])
async def test_an_assign_that_is_lost_after_its_commit_costs_no_failure_and_no_slot(tmp_path, lost_with):
    async with running_cluster(tmp_path, Shape([("light", "sm=1")], 1, QUICK_TIMERS)) as cluster:
        load, [dispatcher], [agent] = Load(cluster), cluster.of("dispatcher"), cluster.of("light")

        def assigned(connection, reply):
            payload_read = cluster.secret.encode() in connection.previous_reply + reply
            return payload_read and moments.after_a_commit(connection, reply)

        def lose(_connection):
            if lost_with == "the dispatcher":
                dispatcher.service.kill()
            for stream in agent.links[0].connections:
                stream.drop()

        await asyncio.gather(dispatcher.links[0].trap(assigned, lose), load.submit("one", 0))
        if not dispatcher.service.running:
            await asyncio.to_thread(dispatcher.service.start)
        assert await Checker(cluster, load).check() == Counter(unstarted=1, completed=1)


@pytest.mark.docker
@pytest.mark.parametrize("action", ["freeze", "kill", "partition"])
async def test_a_lost_agents_container_dies_before_another_starts(tmp_path, job_image, action):
    async with running_cluster(
        tmp_path, Shape([("docker", "sm=1")] * 2, 1, QUICK_TIMERS, job_image)
    ) as cluster:
        load, agents = Load(cluster), cluster.of("docker")
        await load.submit("one", 8_000)
        [holder] = await eventually(lambda: [node for node in agents if node.is_running_a_job()])
        await Nemesis(cluster).inflict(Fault("docker", agents.index(holder), action, 16))
        assert await Checker(cluster, load).check() == Counter(lost=1, completed=1)


async def test_an_old_snapshot_expires_no_lease_and_speed_returns(tmp_path):
    async with running_cluster(tmp_path, Shape([("light", "sm=64"), ("process", "md=1")], 1)) as cluster:
        load, postgres = Load(cluster), cluster.postgres
        checker = Checker(cluster, load)

        async def jobs_per_second(count):
            started = time.monotonic()
            for _ in range(count // 1_000):
                await load.submit_batch("bulk-b", [load.job(0) for _ in range(1_000)])
            last = "SELECT FROM queue LIMIT 1"
            while await postgres.fetch(last):
                await asyncio.sleep(0.1)
            return round(count / (time.monotonic() - started))

        healthy = await load.submit("slow", 3_600_000, size="md", may_end=["cancelled"])
        before = await jobs_per_second(10_000)
        async with postgres.connection() as connection:
            await connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jobs")
            during = [await jobs_per_second(10_000) for _ in range(5)]
        after = max([await jobs_per_second(10_000) for _ in range(2)])
        print(f"\nJobs a second: {before} before, {during} with the snapshot open, {after} after")
        await load.cancel("slow", healthy)
        assert (await checker.check()).keys() == {"completed", "cancelled"}
        assert after > before / 2
