"""The checker can fail: on made-up histories, and on real systems that lack one safeguard."""

import asyncio
import contextlib

import pytest

from tests.faults.harness import checker
from tests.faults.harness.checker import Checker, ViolationError
from tests.faults.harness.cluster import QUICK_TIMERS, Shape, running_cluster
from tests.faults.harness.load import Load
from tests.faults.harness.nemesis import Fault, Nemesis
from tests.faults.harness.work import Run

JOB = {"state": "completed", "attempt": 2, "result": b"2", "serial": "1"}
ATTEMPT = {"started": True, "exit_code": 0, "outcome": "completed"}
UNSTARTED_FAILURE = {"started": False, "exit_code": None, "outcome": "failed"}


def job_faults(jobs, events=1, seen=("completed", 2)):
    return checker.job_faults(jobs, {"a": events}, {"a": {"completed"}}, {"a": seen})


def run(attempt, first, last, job="a", exit_code=0):
    return Run(job, attempt, "acme", first, last, exit_code)


@pytest.mark.parametrize(
    ("faults", "rule"),
    [
        (job_faults({"a": JOB}), None),
        (job_faults({}), "no accepted job is lost"),
        (job_faults({"a": JOB | {"state": "failed"}}, seen=None), "as its work deserves"),
        (job_faults({"a": JOB}, events=2), "one final event"),
        (job_faults({"a": JOB | {"result": b"1"}}), "its last attempt's"),
        (job_faults({"a": JOB}, seen=("completed", 1)), "never changes"),
        (job_faults({"a": JOB, "b": JOB}), "makes one job"),
        (checker.overlaps([run(2, 2, 3), run(1, 0, 2), run(1, 0, 9, "b")]), None),
        (checker.overlaps([run(2, 1, 3), run(1, 0, 2)]), "dead before"),
        (checker.overlaps([run(2, 0, 1), run(1, 2, 3)]), "dead before"),
        (checker.overlaps([run(1, 0, 1), run(1, 2, 3)]), "at most once"),
        (checker.cap_faults([run(1, 0, 1), run(1, 1, 2, "b")], {"acme": 1}), None),
        (checker.cap_faults([run(1, 0, 2), run(1, 1, 3, "b")], {"acme": 1}), "its cap"),
        (checker.attempt_faults([run(1, 0, 1)], {("a", 1): ATTEMPT}), None),
        (checker.attempt_faults([run(1, 0, 1)], {}), "only a started"),
        (checker.attempt_faults([run(1, 0, 1, exit_code=None)], {("a", 1): ATTEMPT}), "its own report"),
        (checker.attempt_faults([], {("a", 1): UNSTARTED_FAILURE}), "pays no failure"),
        (checker.log_faults('{"event": "a s3cret"}', ["s3cret"]), "is logged"),
        (checker.log_faults('{"level": "error"}', []), "does not expect"),
    ],
)
def test_a_made_up_history(faults, rule):
    assert [rule in found for found, _ in faults] == ([True] if rule else [])


def test_a_crash_is_reported_with_its_cause():
    crash = 'Traceback (most recent call last):\n  File "main.py"\nKeyError: 1\n'
    assert [example for _, example in checker.log_faults(f"{{}}\n{crash}{{}}\n", [])] == [crash]


async def _repeat_a_stale_report(cluster, load):
    """On a slow link the agent repeats a failure, which arrives once the job is back in the same slot."""
    with cluster.of("process")[0].links[0].delayed(0.4):
        await load.wait("calls", await load.submit("calls", 100, fail=1))


async def _freeze_past_the_lease(cluster, load):
    await load.submit("slow", 9_000)
    while not (busy := [n for n, node in enumerate(cluster.of("process")) if node.is_running_a_job()]):
        await asyncio.sleep(0.05)
    await Nemesis(cluster).inflict(Fault("process", busy[0], "freeze", 9))


async def _run_one_job(_cluster, load):
    await load.wait("one", await load.submit("one", 0))


@pytest.mark.soak
@pytest.mark.parametrize("mutated", [False, True], ids=["whole", "mutated"])
@pytest.mark.parametrize(
    ("mutation", "agents", "scenario", "rule"),
    [
        ("attempt-check", 1, _repeat_a_stale_report, "an attempt ends by its own report"),
        ("self-kill", 2, _freeze_past_the_lease, "an attempt is dead before its successor starts"),
        ("cap-release", 1, _run_one_job, "a tenant's cap units equal its leases"),
    ],
    ids=["attempt-check", "self-kill", "cap-release"],
)
async def test_a_system_without_a_safeguard(tmp_path, mutation, agents, scenario, rule, mutated):
    shape = Shape([("process", "sm=1")] * agents, 1, QUICK_TIMERS, mutation=mutation if mutated else "")
    async with running_cluster(tmp_path, shape) as cluster:
        load = Load(cluster)
        await scenario(cluster, load)
        with pytest.raises(ViolationError, match=rule) if mutated else contextlib.nullcontext():
            await Checker(cluster, load).check()
