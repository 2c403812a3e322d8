"""Judges a cluster by its database, the jobs' own record, what clients were told, and the logs."""

import asyncio
import itertools
import json
import re
import time
from collections import Counter, defaultdict

from fairshare.core.lifecycle import FAILURES, FINAL_STATES
from fairshare.store import invariants
from tests.faults.harness.cluster import CAPS
from tests.faults.harness.moments import SUBMIT_MARK
from tests.faults.harness.work import FAILURE_CODE

_JOBS = f"""
    SELECT id::text, state, attempt, result, convert_from(payload, 'UTF8')::json ->> '{SUBMIT_MARK}' AS serial
    FROM jobs
"""
_ATTEMPTS = (
    "SELECT job_id::text, attempt, outcome, exit_code, started_at IS NOT NULL AS started FROM attempts"
)
_FINAL_EVENTS = "SELECT subject_id::text, count(*) FROM events WHERE type = ANY($1) GROUP BY 1"
_BILLED = """
    SELECT (SELECT sum(attempts) FROM usage_totals), count(*) FROM attempts WHERE started_at IS NOT NULL
"""


class ViolationError(AssertionError):
    pass


def _require_none(found):
    by_rule = defaultdict(list)
    for rule, example in found:
        by_rule[rule].append(example)
    if by_rule:
        raise ViolationError("\n".join(f"{rule} ({len(all_)}): {all_[:3]}" for rule, all_ in by_rule.items()))


class Checker:
    def __init__(self, cluster, load):
        self._cluster = cluster
        self._load = load
        self._clocks = {}

    async def check_database(self):
        """What must hold at every moment."""
        async with self._cluster.postgres.connection() as connection:
            found = await invariants.violations(connection, self._clocks)
            self._clocks = await invariants.clocks(connection)
        _require_none((each.invariant, example) for each in found for example in each.examples)

    async def settle(self, patience_seconds=60):
        """Wait until every job has ended, for as long as any does."""
        fewest, deadline = None, 0
        while left := (await self._fetch("SELECT count(*) FROM jobs WHERE finished_at IS NULL"))[0][0]:
            if fewest is None or left < fewest:
                fewest, deadline = left, time.monotonic() + patience_seconds
            if time.monotonic() > deadline:
                await self.check_database()
                raise ViolationError(f"every job ends once the faults stop: {left} have not")
            await asyncio.sleep(0.5)

    async def check(self):
        """Call it once the faults have stopped. Returns the count of attempts by outcome."""
        await self.settle()
        await self.check_database()
        jobs = {row["id"]: row for row in await self._fetch(_JOBS)}
        attempts = {(row[0], row[1]): row for row in await self._fetch(_ATTEMPTS)}
        final_events = dict(await self._fetch(_FINAL_EVENTS, [f"job.{state}" for state in FINAL_STATES]))
        [(billed, started)] = await self._fetch(_BILLED)
        runs = await asyncio.to_thread(self._cluster.runs)
        _require_none(
            [
                *job_faults(jobs, final_events, self._load.accepted, self._load.seen_ends),
                *overlaps(runs),
                *cap_faults(runs, CAPS),
                *attempt_faults(runs, attempts),
                *(
                    [("usage counts each attempt once", (billed, started))]
                    if (billed or 0) != started
                    else []
                ),
                *self._service_faults(),
            ]
        )
        return Counter(row["outcome"] for row in attempts.values())

    def _fetch(self, sql, *arguments):
        return self._cluster.postgres.fetch(sql, *arguments)

    def _service_faults(self):
        cluster = self._cluster
        secrets = [cluster.secret, cluster.system.admin_token, cluster.postgres.primary.password]
        for service in cluster.system.services:
            if not service.running:
                yield "no service ends by itself", service.name
            for rule, example in log_faults(service.output(), [*secrets, *cluster.keys.values()]):
                yield rule, (service.name, example)


def job_faults(jobs, final_events, accepted, seen_ends):
    for job_id, may_end in accepted.items():
        if (job := jobs.get(job_id)) is None:
            yield "no accepted job is lost", job_id
            continue
        if job["state"] not in may_end:
            yield "a job ends as its work deserves", (job_id, job["state"])
        if final_events.get(job_id) != 1:
            yield "a job has one final event", job_id
        if job["state"] == "completed" and json.loads(job["result"] or "null") != job["attempt"]:
            yield "a job's result is its last attempt's", job_id
        if seen_ends.get(job_id) not in (None, (job["state"], job["attempt"])):
            yield "an end that a client saw never changes", job_id
    for serial, count in Counter(job["serial"] for job in jobs.values()).items():
        if count > 1:
            yield "a repeated submit makes one job", serial


def overlaps(runs):
    ordered = sorted(runs, key=lambda run: (run.job, run.attempt))
    for earlier, later in itertools.pairwise(ordered):
        if earlier.job == later.job and earlier.attempt == later.attempt:
            yield "an attempt runs at most once", later
        elif earlier.job == later.job and later.first < earlier.last:
            yield "an attempt is dead before its successor starts", (earlier, later)


def cap_faults(runs, caps):
    steps = [(run.first, 1, run.tenant) for run in runs if run.last > run.first]
    steps += [(run.last, -1, run.tenant) for run in runs if run.last > run.first]
    running = Counter()
    for at, step, tenant in sorted(steps):
        running[tenant] += step
        if running[tenant] > caps[tenant]:
            yield "no tenant runs more than its cap", (tenant, at)


def attempt_faults(runs, attempts):
    exits = {(run.job, run.attempt): run.exit_code for run in runs}
    for key in exits:
        if key not in attempts or not attempts[key]["started"]:
            yield "only a started attempt runs", key
    for key, attempt in attempts.items():
        if attempt["outcome"] in FAILURES and not attempt["started"]:
            yield "a job that could not start pays no failure", key
        if attempt["exit_code"] in (0, FAILURE_CODE) and attempt["exit_code"] != exits.get(key):
            yield "an attempt ends by its own report", (key, attempt["outcome"])


def log_faults(output, secrets):
    # An entry is a line of JSON, or all the plain lines between two of those.
    for entry in re.findall(r"^\{.*|(?:^(?!\{).*\n?)+", output, re.MULTILINE):
        if any(secret in entry for secret in secrets):
            yield "no key, secret or payload is logged", entry[:200]
        if '"level": "error"' in entry or "Traceback" in entry:
            yield "no service meets an error that it does not expect", entry[-1_500:]
