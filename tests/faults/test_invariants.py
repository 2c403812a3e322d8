"""Each invariant can fail: one sound history, and for each rule a small damage to it."""

import asyncio
import json

import pytest

from fairshare.protocol import worker_pb2 as pb
from fairshare.store import invariants
from tests.dev.commands import refusal, running, succeeds

_DONE = "(SELECT id FROM jobs WHERE state = 'completed')"
_COPY_EVENT = (
    "INSERT INTO events (tenant_id, created_at, subject_id, attempt, type)"
    " SELECT tenant_id, created_at, subject_id, attempt, {} FROM events WHERE type = 'job.completed'"
)

DAMAGE = {
    "a queued job waits": [
        "DELETE FROM queue",
        "UPDATE queue SET rank = 7",
        "INSERT INTO delayed SELECT job_id, tenant_id, now() FROM queue",
        f"INSERT INTO delayed VALUES ({_DONE}, 1, now())",
    ],
    "an assigned or running job": [
        "UPDATE slots SET attempt = attempt + 1",
        "UPDATE slots SET job_id = NULL",
        "UPDATE slots SET started_at = NULL",
    ],
    "an ended job": [
        "DELETE FROM events WHERE type = 'job.completed'",
        _COPY_EVENT.format("type"),
        _COPY_EVENT.format("'job.running'"),
        "UPDATE events SET type = 'job.failed' WHERE type = 'job.completed'",
        f"DELETE FROM events WHERE subject_id = {_DONE}",
    ],
    "every attempt has one row": [
        "DELETE FROM attempts WHERE attempt = 1",
        f"DELETE FROM jobs WHERE id = {_DONE}",
    ],
    "a job's attempts never": ["UPDATE attempts SET finished_at = now() + '1 second' WHERE attempt = 1"],
    "a job's failures": ["UPDATE jobs SET failures = 0", "UPDATE attempts SET outcome = 'completed'"],
    "no attempt began beyond": ["UPDATE tenants SET max_running = 1"],
    "a tenant's queue length": [
        "UPDATE admissions SET submitted = submitted + 1",
        "DELETE FROM admissions",
        "DELETE FROM accounts",
    ],
    "a tenant's cap units": ["UPDATE accounts SET state = '{}'"],
    "a group's busy slots": [
        "UPDATE scheduler_state SET groups = '{}'",
        "UPDATE slots SET job_id = NULL; DELETE FROM scheduler_state",
    ],
    "a batch's counter": ["UPDATE batches SET unfinished = unfinished + 1", "DELETE FROM batches"],
    "billing totals": [
        "DELETE FROM usage_totals",
        "UPDATE usage_totals SET cpu_ms = cpu_ms + 1",
        "UPDATE usage_totals SET attempts = attempts + 1",
    ],
    "a group's virtual clock": ["UPDATE scheduler_state SET groups = '{}'"],
}


@pytest.fixture
async def history(stage):
    """A batch with one job running, one completed on its second attempt, and one queued."""
    agent = await stage.agent("sm", "sm")
    await stage.submit(count=3)
    assert await agent.start(await agent.take(0))
    failing = await agent.take(1)
    assert await agent.start(failing)
    await asyncio.sleep(0.01)
    assert await agent.finish(failing, pb.OUTCOME_FAILED)
    await agent.run(1)
    return stage


async def test_every_invariant_notices_its_damage(history):
    noticed, missed = set(), []
    async with history.database.session() as connection:
        clocks = await invariants.clocks(connection)
        assert await invariants.violations(connection, clocks) == []
        for start, statements in DAMAGE.items():
            [rule] = [rule for rule in invariants.RULES if rule.startswith(start)]
            noticed.add(rule)
            for statement in statements:
                await connection.execute(f"BEGIN; {statement}")
                found = await invariants.violations_in_snapshot(connection, clocks)
                await connection.execute("ROLLBACK")
                if rule not in [violation.invariant for violation in found]:
                    missed.append(statement)
    assert (noticed, missed) == (set(invariants.RULES), [])


async def test_the_command_names_what_is_broken(history):
    def check(*flags):
        with running("check", *flags, FAIRSHARE_DATABASE_URL=history.database_url) as command:
            return command.communicate()[0], command.returncode

    sound = await asyncio.to_thread(succeeds, "check", FAIRSHARE_DATABASE_URL=history.database_url)
    assert sound == f"All {len(invariants.RULES)} invariants hold.\n"
    await history.rows("UPDATE admissions SET submitted = submitted + 1 WHERE submitted > 0")
    text, as_json = await asyncio.gather(asyncio.to_thread(check), asyncio.to_thread(check, "--json"))
    await history.rows("UPDATE admissions SET submitted = submitted - 1 WHERE submitted > 0")
    rule = "a tenant's queue length equals its queued jobs"
    assert (text[0].splitlines()[:2], text[1]) == ([f"Broken: {rule}", "  tenant acme"], 1)
    assert json.loads(as_json[0]) == [{"invariant": rule, "count": 1, "examples": ["tenant acme"]}]


def test_the_command_asks_for_a_database():
    assert "FAIRSHARE_DATABASE_URL" in refusal("check")
