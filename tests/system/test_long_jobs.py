"""Each option for long jobs, on the real system."""

import pytest

from tests.support.waiting import wait_until
from tests.system.calls import attempts, call, comes_to, ended, outcomes, read, seconds_between, shell, submit

TYPES = {"long": shell("sleep 600", est_cpu_seconds=3_600), "short": shell("true", est_cpu_seconds=1)}


def running(system, tenant="acme"):
    return call(system, "GET", "/v1/jobs?state=running", tenant)["items"]


def hold(system, count, of, **fields):
    """Submit `of` long jobs, see `count` of them run, and return the first that waits."""
    jobs = [submit(system, "long", **fields) for _ in range(of)]
    wait_until(lambda: len(running(system)) == count)
    return jobs[count % of]


def usage(system):
    rows = system.request("GET", "/v1/admin/usage?group_by=outcome").json()["items"]
    return {row["outcome"]: row["attempts"] for row in rows}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"tiers": {"gold": {"max_inflight_cpu_seconds": 7_200}}}, "inflight_cap_reached"),
        ({"sizes": {"sm": {"headroom": 1}}}, "headroom"),
        ({"sizes": {"sm": {"express_slots": 1, "express_cpu_seconds": 60}}}, "express_only"),
    ],
    ids=["inflight", "headroom", "express"],
)
def test_a_slot_is_kept_from_a_flood_of_long_jobs(start, settings, reason):
    system = start("sm=3", job_types=TYPES, **settings)
    waiting = hold(system, 2, of=4)
    assert ended(system, submit(system, "short", "globex"))["state"] == "completed"
    assert len(running(system)) == 2
    assert read(system, waiting, "/explain")["reason"] == reason


@pytest.mark.docker
def test_a_job_that_overruns_an_express_slot_starts_again_in_an_ordinary_one(start, job_image):
    types = {
        "long": shell("sleep 600", job_image, est_cpu_seconds=3_600),
        "liar": shell('[ "$FAIRSHARE_ATTEMPT" = 2 ] || burn 600', job_image, est_cpu_seconds=0.1),
    }
    system = start(
        "sm=2", "docker", job_types=types, sizes={"sm": {"express_slots": 1, "express_cpu_seconds": 0.5}}
    )
    blocker = hold(system, 1, of=1)
    liar = submit(system, "liar", "globex")
    wait_until(lambda: outcomes(system, liar) == ["overrun"])
    explanation = read(system, liar, "/explain")
    assert (explanation["reason"], explanation["requeued_after"]) == ("express_only", "overrun")
    call(system, "POST", f"/v1/jobs/{blocker['id']}/cancel")
    assert ended(system, liar)["failures"] == 0
    assert outcomes(system, liar) == ["overrun", "completed"]
    assert usage(system)["overrun"] == 1


@pytest.mark.docker
@pytest.mark.parametrize(
    ("fits_md", "fits_none", "cause"),
    [
        ("burn 1.5", "burn 600", "CPU cap"),
        ("head -c 40m /dev/zero | tail -c 40m >/dev/null", "tail /dev/zero", "memory"),
    ],
    ids=["cpu", "memory"],
)
def test_a_job_moves_one_size_up_as_far_as_its_type_allows(start, job_image, fits_md, fits_none, cause):
    growing = {"image": job_image, "escalate": True, "max_size": "md"}
    system = start(
        "sm=1,md=1",
        "docker",
        job_types={"fits": shell(fits_md, **growing), "never": shell(fits_none, **growing)},
        sizes={
            "sm": {"memory": "24MiB", "max_cpu_seconds": 0.3},
            "md": {"memory": "128MiB", "max_cpu_seconds": 2},
        },
    )
    fits = ended(system, submit(system, "fits"))
    assert (fits["state"], fits["size"], fits["failures"]) == ("completed", "md", 0)
    assert outcomes(system, fits) == ["escalated", "completed"]
    never = ended(system, submit(system, "never"))
    assert (never["state"], outcomes(system, never)) == ("failed", ["escalated", "failed"])
    assert cause in never["error"]
    assert usage(system)["escalated"] == 2


@pytest.mark.docker
def test_a_newcomer_preempts_the_youngest_job_which_then_finishes(start, job_image):
    after_seconds, grace_seconds = 2, 1
    script = """[ "$FAIRSHARE_ATTEMPT" = 2 ] || { trap '' TERM; sleep 3600; }"""
    system = start(
        "sm=2",
        "docker",
        job_types={"long": shell(script, job_image, preemptible=True), "short": shell("true", job_image)},
        scheduler={"preempt_after_seconds": after_seconds, "cancel_grace_seconds": grace_seconds},
    )
    older, younger = (comes_to(system, submit(system, "long"), "running") for _ in range(2))
    newcomer = ended(system, submit(system, "short", "globex"))
    waited = seconds_between(newcomer["created_at"], newcomer["started_at"])
    assert after_seconds <= waited <= after_seconds + grace_seconds + 5

    assert ended(system, younger)["failures"] == 0
    assert outcomes(system, younger) == ["preempted", "completed"]
    assert attempts(system, younger)[0]["charged_seconds"] == 0
    assert (read(system, older)["state"], read(system, older)["attempt"]) == ("running", 1)
    assert usage(system)["preempted"] == 1


def test_two_equal_tenants_do_not_preempt_each_other_in_a_loop(start):
    work = shell("sleep 1.5", preemptible=True)
    system = start("sm=3", job_types={"long": work}, scheduler={"preempt_after_seconds": 0.1})
    jobs = [submit(system, "long", tenant) for tenant in ("acme", "globex") for _ in range(6)]
    assert {ended(system, job)["state"] for job in jobs} == {"completed"}
    assert usage(system)["preempted"] <= 2


def run_backlog(system, jobs, slots):
    """Queue `jobs`, then start an agent. Returns them, ended, in the order in which they started."""
    jobs = [submit(system, "short", tenant, **fields) for tenant, fields in jobs]
    system.add_agent(slots, "process")
    return sorted((ended(system, job) for job in jobs), key=lambda job: job["started_at"])


@pytest.mark.parametrize(("steal", "passes"), [("prefer-fit", False), ("reserve", True)])
def test_reserve_lets_a_small_job_pass_a_backlog_of_exact_fits(start, steal, passes):
    system = start("sm=1", job_types=TYPES, scheduler={"steal": steal})
    hold(system, 1, of=1)
    order = run_backlog(system, [("acme", {"size": "lg"})] * 6 + [("globex", {"size": "sm"})], "lg=1")
    assert (order[-1]["tenant"] != "globex") == passes


def test_deficit_round_robin_serves_a_quantum_at_a_time(start):
    system = start(None, job_types=TYPES, scheduler={"policy": "drr", "quantum": 600})
    order = [job["tenant"] for job in run_backlog(system, [("acme", {})] * 6 + [("globex", {})] * 6, "sm=1")]
    assert order == sorted(order, key=order.index)
