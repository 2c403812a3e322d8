"""Each option's gain, and what it costs."""

from collections import Counter

import pytest

from tests.simulator import long_jobs
from tests.simulator.workloads import DAY, HOUR, TIERS, Workload

PREEMPTION = {"scheduler": {"preempt_after_seconds": 60}, "job_types": {"default": {"preemptible": True}}}
seeds = pytest.mark.parametrize("seed", range(3))


def p95(result):
    return result.tenants["helped"].wait_seconds.p95


@seeds
@pytest.mark.parametrize(
    ("option", "gain", "idle", "discarded"),
    [
        (long_jobs.inflight, 1.5, (0.05, 0.3), (0, 0)),
        (long_jobs.headroom, 10, (0.1, 0.125), (0, 0)),
        (long_jobs.express, 10, (0.1, 0.125), (0, 0)),
        (long_jobs.preemption, 10, (0, 0), (0.02, 0.15)),
        (long_jobs.escalation, 10, (0.05, 0.35), (0.01, 0.03)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_an_option_trades_slot_time_for_short_waits(option, gain, idle, discarded, seed):
    off, on = option(seed)
    assert p95(on) * gain < p95(off)
    assert idle[0] <= on.report.pool.idle_while_jobs_waited <= idle[1]
    assert discarded[0] <= on.report.pool.discarded <= discarded[1]


@seeds
def test_reserve_shares_large_slots_at_the_cost_of_large_jobs(seed):
    off, on = long_jobs.reserve(seed)
    assert off.share("helped") == pytest.approx(0.25)
    assert on.share("helped") == pytest.approx(0.82, abs=0.04)
    assert on.report.pool.use == 1


@seeds
def test_drr_ends_batches_sooner_at_the_cost_of_long_gaps(seed):
    off, on = long_jobs.drr(seed)
    assert long_jobs.mean_batch_seconds(on) < 0.7 * long_jobs.mean_batch_seconds(off)
    assert on.longest_without_slot("helped") > 10 * off.longest_without_slot("helped")


def test_drr_keeps_the_tiers_shares():
    work = Workload(0)
    for tier, weight in TIERS.items():
        work.plan(tier, tier)
        work.backlog(tier, 60, 8 * HOUR * 8 * weight / 25)
    assert work.run({"sm": 8}, 8 * HOUR, policy="drr").tier_error() < 0.05


@pytest.mark.parametrize("tier", ["free", "gold", "diamond"])
@pytest.mark.parametrize("slots", [1, 2, 8, 40])
def test_a_newcomer_preempts_a_full_pool_on_time(slots, tier):
    work = Workload(slots)
    work.add("flood", HOUR, 3 * slots)
    work.plan("newcomer", tier)
    work.add("newcomer", 30, at=100)
    result = work.run({"sm": slots}, settings=PREEMPTION)
    assert result.tenants["newcomer"].wait_seconds.worst == 60
    assert result.report.attempts == {"completed": 3 * slots + 1, "preempted": 1}


@pytest.mark.parametrize("slots", [1, 2, 3, 7, 8])
@seeds
def test_equal_tenants_do_not_preempt_each_other_in_a_loop(slots, seed):
    work = Workload(seed)
    work.backlog("first", HOUR, slots * DAY)
    work.backlog("second", HOUR, slots * DAY, at=100)
    result = work.run({"sm": slots}, settings=PREEMPTION)
    preempted = Counter(attempt.job.tenant for attempt in result.attempts if attempt.outcome == "preempted")
    assert 1 <= preempted["first"] <= slots
    assert preempted["second"] == 0
    assert result.report.attempts["completed"] == len(work.trace.jobs)


def test_an_overrun_is_stopped_at_a_heartbeat_and_finishes_in_an_ordinary_slot():
    work = Workload(0)
    work.add("first", 1_000, vary=0)
    work.add("liar", 500, estimate=10, at=1, vary=0)
    result = work.run({"sm": 2}, settings={"sizes": {"sm": {"express_slots": 1, "express_cpu_seconds": 62}}})
    assert [(each.start_ms, each.end_ms, each.outcome) for each in result.attempts[1:]] == [
        (1_000, 66_000, "overrun"),
        (1_000_000, 1_500_000, "completed"),
    ]


def test_a_job_escalates_to_its_largest_size_and_fails_there():
    work = Workload(0)
    work.add("tenant", 1_000)
    settings = {
        "sizes": {"sm": {"max_cpu_seconds": 10}, "md": {"max_cpu_seconds": 20}},
        "job_types": {"default": {"escalate": True, "max_size": "md"}},
    }
    result = work.run({"sm": 1, "md": 1, "lg": 1}, settings=settings)
    assert result.outcomes("1") == [("sm", "escalated"), ("md", "failed")]
