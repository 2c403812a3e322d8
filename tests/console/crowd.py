"""A system of any size, whose slots are all busy with jobs that cost no CPU."""

import os
import sys

from benchmarks.queues.work import JOURNAL_VARIABLE
from fairshare.dev.process import run_blocking
from fairshare.store import submit as store
from fairshare.store.database import Database

_LONG_JOB = store.JobSpec("work", "sm", 0, None, None, 3_600_000, 1, None, b"[0,3600000]", None)
_TIMERS = {
    "heartbeat_interval_seconds": 20,
    "assign_ack_timeout_seconds": 100,
    "self_kill_after_seconds": 120,
    "lease_timeout_seconds": 150,
}
_TIERS = ("free", "bronze", "silver", "gold", "diamond")
_TENANTS_AT_ONCE = 250


def fill(system, *, tenants, jobs_each, agents, slots_each):
    """The tenants are t00000, t00001 and so on. The system needs an API already."""
    plans = {f"t{number:05}": {"tier": _TIERS[number % len(_TIERS)]} for number in range(tenants)}
    work = {"image": "none", "command": ["none"]}
    system.apply({"scheduler": _TIMERS, "job_types": {"work": work}, "tenants": plans})
    run_blocking(_submit(system.database_url, jobs_each))
    system.add_dispatcher()
    command = [sys.executable, "-m", "benchmarks.queues.noop_agent"]
    for _ in range(agents):
        system.add_agent(f"sm={slots_each}", env={JOURNAL_VARIABLE: os.devnull}, command=command)
    system.wait_until_ready()


async def _submit(database_url, jobs_each):
    async with Database.open(database_url) as database, database.connection() as connection:
        await connection.execute("ANALYZE")
        tenants = await connection.fetch("SELECT id FROM tenants")
        submissions = [store.Submission(id, jobs_each, [_LONG_JOB] * jobs_each) for (id,) in tenants]
        for first in range(0, len(submissions), _TENANTS_AT_ONCE):
            await store.submit(connection, submissions[first : first + _TENANTS_AT_ONCE])
        await connection.execute("ANALYZE")
