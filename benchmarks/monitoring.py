"""What metrics and tracing cost, in CPU time: `python -m benchmarks.monitoring`."""

import asyncio
import os
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from fairshare.apply import apply
from fairshare.core.lifecycle import Outcome, State
from fairshare.core.model import Booking
from fairshare.dev.postgres import Postgres
from fairshare.dev.process import HOST, free_port
from fairshare.monitoring import tracing
from fairshare.store.database import Connection, Database
from fairshare.store.migrate import migrate
from fairshare.store.policy import load_catalog
from fairshare.store.rounds.cache import Cache
from fairshare.store.rounds.journal import Journal
from fairshare.store.rounds.records import Job, Lease, Tenant
from fairshare.store.rounds.writes import Writes
from fairshare_api.metrics import counting
from fairshare_reaper.metrics import survey
from tests.support.processes import cpu_seconds

ROUND_JOBS = 32
TENANTS = 100_000
QUEUED = 1_000_000
UNSAMPLED = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-00"

ADD_TENANTS = """
    WITH made AS (
        INSERT INTO tenants (name, tier) SELECT 't' || n, 'gold' FROM generate_series(1, $1) n RETURNING id
    ), opened AS (INSERT INTO accounts (tenant_id) SELECT id FROM made)
    INSERT INTO admissions (tenant_id) SELECT id FROM made
"""
# Two lanes a tenant, which must then be counted. Only a lane's first job is read, so only it has a row.
FILL = """
    WITH lanes AS (
        SELECT id AS tenant_id, type, gen_random_uuid() AS job_id
        FROM (SELECT id FROM tenants ORDER BY id LIMIT $1) t, unnest(ARRAY['a', 'b']) AS type
    ), heads AS (
        INSERT INTO jobs (id, tenant_id, type, size, created_at, ready_at, timeout_ms, max_attempts, payload)
        SELECT job_id, tenant_id, type, 'sm', now(), now(), 1000, 1, '' FROM lanes
    ), admitted AS (UPDATE admissions SET submitted = $2 * 2 WHERE tenant_id IN (SELECT tenant_id FROM lanes))
    INSERT INTO queue SELECT tenant_id, type, 'sm', 0, n, job_id FROM lanes, generate_series(1, $2) n
"""


def report(what: str, work: Callable[[], object], each: int = 1, repeats: int = 2_000) -> None:
    seconds = min(timeit.repeat(work, timer=time.thread_time, number=repeats, repeat=7))
    print(f"{what}: {seconds / repeats / each * 1e6:.2f} us")


def a_round(cache: Cache, traceparent: str | None) -> Callable[[], None]:
    """All that is added to a round in which as many attempts end as begin."""
    job = Job("j", 1, "a", "sm", 0, 1, None, 1, 0, False, State.RUNNING, 1, 0, 0, 1, None, traceparent)
    leases = [Lease(job, 1, "agent", Booking("a", "sm", 1, 1, 1), 0, 0)] * ROUND_JOBS
    writes = Writes(
        ended=[("j", State.RUNNING, 1, State.COMPLETED)] * ROUND_JOBS,
        billed=[(1, 0, "a", "gold", Outcome.COMPLETED, 1, 5, 5)] * ROUND_JOBS,
    )

    def run() -> None:
        journal, outcome = Journal(), Outcome.COMPLETED
        journal.writes.append(writes)
        for lease in leases:
            journal.assigned.append(lease)
            journal.closed.append((lease, "gold", outcome))
        journal.publish(cache, 500, 0.1, 2.0)

    return run


def a_request() -> None:
    tracing.begin("submit", None)
    ignore: Any = len
    send = counting({}, ignore, "submit_job")
    send({"type": "http.response.start", "status": 201})
    send({"type": "http.response.body"})


async def hot_paths(connection: Connection) -> None:
    cache = Cache(await load_catalog(connection), 0)
    cache.tenants[1] = Tenant("acme", "gold")
    report("a job's rounds", a_round(cache, None), ROUND_JOBS)
    report("a submit", a_request)
    # Nothing is sampled, so nothing is sent.
    os.environ |= {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{free_port()}"}
    os.environ |= {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}
    with tracing.exporting("benchmark"):
        report("a job's rounds, tracing on, not sampled", a_round(cache, UNSAMPLED), ROUND_JOBS)
        report("a submit, tracing on, not sampled", a_request)


async def surveys(connection: Connection) -> None:
    await connection.execute("SET statement_timeout = 0")
    await connection.execute(ADD_TENANTS, TENANTS, timeout=600)
    backend = psutil.Process(connection.get_server_pid())
    for backlogged in (100, 10_000, TENANTS):
        await connection.execute("TRUNCATE queue, jobs")
        await connection.execute(FILL, backlogged, QUEUED // backlogged // 2, timeout=600)
        await connection.execute("VACUUM ANALYZE", timeout=600)
        own, theirs = time.process_time(), cpu_seconds(backend)
        await survey(connection)
        own, theirs = time.process_time() - own, cpu_seconds(backend) - theirs
        print(f"a survey, {backlogged:,} tenants with work: reaper {own:.2f} s, Postgres {theirs:.2f} s")


async def measure(url: str) -> None:
    await apply(url, {"job_types": {name: {"image": "none", "command": ["true"]} for name in "ab"}})
    async with Database.open(url) as database, database.session() as connection:
        await hot_paths(connection)
        await surveys(connection)


if __name__ == "__main__":
    settings = {"max_parallel_workers_per_gather": "0"}
    with tempfile.TemporaryDirectory() as directory, Postgres(Path(directory), settings=settings) as postgres:
        migrate(postgres.url)
        asyncio.run(measure(postgres.url))
