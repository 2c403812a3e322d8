"""REST, Postgres, dispatcher, agent and container together."""

import pytest

from tests.system.calls import call, comes_to, ended, outcomes, read, shell, submit

pytestmark = pytest.mark.docker


@pytest.mark.alone
def test_cpu_is_billed_within_50_ms(start, job_image):
    burns = {f"burn-{seconds}": seconds for seconds in (0.3, 3)}
    types = {name: {"image": job_image, "command": ["burn", str(seconds)]} for name, seconds in burns.items()}
    system = start("sm=2", "docker", job_types=types)
    jobs = [submit(system, name) for name in burns]
    assert {job["type"]: ended(system, job)["cpu_seconds"] for job in jobs} == pytest.approx(burns, abs=0.05)
    usage = call(system, "GET", "/v1/usage?group_by=type")["items"]
    assert {row["type"]: row["cpu_seconds"] for row in usage} == pytest.approx(burns, abs=0.05)


def test_a_result_a_retry_a_timeout_and_a_cancel(start, job_image):
    types = {
        "echo": shell('cp "$FAIRSHARE_PAYLOAD" "$FAIRSHARE_RESULT"', job_image),
        "flaky": shell('[ "$FAIRSHARE_ATTEMPT" = 2 ]', job_image),
        "stubborn": shell("trap '' TERM; sleep 600", job_image),
    }
    system = start("sm=4", "docker", job_types=types)
    payload = [9007199254740993, 18446744073709551617, 1, "x\0y"]
    echo, flaky = submit(system, "echo", payload=payload), submit(system, "flaky")
    slow, unwanted = submit(system, "stubborn", timeout_seconds=1), submit(system, "stubborn")
    comes_to(system, unwanted, "running")
    assert call(system, "POST", f"/v1/jobs/{unwanted['id']}/cancel")["cancel_requested"]

    assert ended(system, echo)["result"] == payload
    assert ended(system, flaky)["state"] == "completed"
    assert outcomes(system, flaky) == ["failed", "completed"]
    assert ended(system, slow)["state"] == "timed_out"
    assert ended(system, unwanted)["state"] == "cancelled"


def test_a_killed_agents_job_finishes_elsewhere(start, job_image):
    script = '[ "$FAIRSHARE_ATTEMPT" = 2 ] || sleep 600'
    system = start("sm=1", "docker", job_types={"once": shell(script, job_image)})
    job = comes_to(system, submit(system, "once"), "running")
    system.add_agent("sm=1")
    system.agents[0].kill()
    assert ended(system, job)["state"] == "completed"
    assert outcomes(system, job) == ["lost", "completed"]
    assert read(system, job)["failures"] == 1
