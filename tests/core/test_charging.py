import pytest

from fairshare.core.fixed import ONE, span
from fairshare.core.lifecycle import Outcome
from fairshare.core.scheduler import Scheduler
from tests.core.bench import DAY, Bench


def started(estimate=60, alone=False, **settings):
    bench = Bench(**settings)
    bench.submit(1, estimate=estimate)
    if not alone:
        bench.submit(2)
    (pick,) = bench.dispatch()
    bench.scheduler.forget(2)
    return bench, pick


@pytest.mark.parametrize(
    ("outcome", "cpu", "wall", "charge"),
    [
        (Outcome.COMPLETED, 20, 20, 20),
        (Outcome.COMPLETED, 90, 90, 90),
        (Outcome.COMPLETED, 0, 600, 300),
        (Outcome.COMPLETED, 0, 0, 0.001),
        (Outcome.FAILED, 20, 20, 20),
        (Outcome.OVERRUN, 20, 20, 20),
        (Outcome.LOST, 20, 20, 20),
        (Outcome.LOST, 90, 90, 90),
        (Outcome.UNSTARTED, 0, 0, 0),
        (Outcome.PREEMPTED, 90, 90, 0),
    ],
)
def test_what_an_attempt_estimated_at_a_minute_pays(outcome, cpu, wall, charge):
    bench, pick = started()
    assert bench.finish(pick, cpu, outcome, wall) == charge
    assert bench.usage(1) == charge
    assert bench.tag(1) == span(round(charge * 1_000), 8 * ONE)
    assert bench.scheduler.account(1).held == {}


def test_heartbeats_book_only_what_passes_the_estimate():
    bench, pick = started()
    bench.scheduler.touched.clear()
    bench.heartbeat(pick, 59)
    assert (bench.usage(1), bench.scheduler.touched) == (60, set())
    bench.heartbeat(pick, 100)
    bench.heartbeat(pick, 100)
    assert (bench.usage(1), bench.scheduler.touched) == (100, {1})
    assert bench.tag(1) == span(100_000, 8 * ONE)


@pytest.mark.parametrize(
    ("spread", "cpu", "tagged"), [(True, 20, 20), (True, 120, 60), (True, 600, 540), (False, 120, 120)]
)
def test_a_job_that_had_no_rival_may_double_its_estimate_before_its_tag_moves(spread, cpu, tagged):
    bench, pick = started(alone=True, scheduler={"spread": spread})
    bench.heartbeat(pick, cpu * 0.75)
    assert bench.finish(pick, cpu) == bench.usage(1) == cpu
    assert bench.tag(1) == span(tagged * 1_000, 8 * ONE)


@pytest.mark.parametrize(("steal", "size"), [("prefer-fit", "sm"), ("reserve", "lg")])
def test_tenants_that_want_to_steal_a_slot_are_rivals_too(steal, size):
    bench = Bench({"sm": 1, "lg": 1}, scheduler={"steal": steal})
    bench.submit(1, 2, size=size)
    bench.submit(2, 2)
    assert bench.dispatch()[1].booking.grace_ms == 0


def test_an_overestimate_does_not_erase_history():
    bench, pick = started(estimate=DAY)
    bench.scheduler.charge_late(1, 1_000_000, bench.now_ms)
    bench.wait(7 * DAY)
    bench.finish(pick, 10)
    assert bench.usage(1) == pytest.approx(510, abs=0.01)


def test_an_attempt_keeps_its_weight_and_the_next_gets_the_new_one():
    bench, pick = started()
    bench.plan(1, "free")
    bench.finish(pick, 80)
    assert bench.tag(1) == span(80_000, 8 * ONE)
    bench.submit(1)
    assert bench.dispatch()[0].booking.weight < ONE


def test_estimates_follow_completed_runs_only():
    bench, estimates = Bench(), []
    bench.submit(1, 4, estimate=100)
    for outcome, cpu in (
        (Outcome.FAILED, 1),
        (Outcome.COMPLETED, 10),
        (Outcome.COMPLETED, 80),
        (Outcome.COMPLETED, 1),
    ):
        (pick,) = bench.dispatch()
        estimates.append(pick.booking.estimate_ms / 1_000)
        bench.finish(pick, cpu, outcome)
    assert estimates == pytest.approx([100, 100, 10, (0.75 * 10 + 80) / 1.75], abs=0.01)


def test_an_estimate_and_a_report_are_clamped_to_what_the_slot_can_do():
    bench = Bench({"lg": 1})
    bench.submit(1, estimate=10**6, size="lg", timeout=10)
    (pick,) = bench.dispatch()
    assert pick.booking.estimate_ms == 40_000
    assert [bench.scheduler.clamp_cpu("lg", cpu, 1_000) for cpu in (-1, 3_000, 10**12)] == [0, 3_000, 4_000]


def test_a_refund_behind_the_clock_comes_off_the_next_booking():
    bench = Bench({"sm": 2}, scheduler={"decay": False})
    bench.submit(1, 2, estimate=100)
    bench.submit(2, 3, estimate=100)
    picks = {pick.job.tenant: pick for pick in bench.dispatch()}
    bench.finish(picks[2], 100)
    bench.dispatch()
    assert bench.scheduler.groups["sm"].clock == span(100_000, 8 * ONE)
    bench.finish(picks[1], 40, Outcome.FAILED)
    bench.dispatch()
    assert sorted([bench.tag(1), bench.tag(2)]) == [span(140_000, 8 * ONE), span(200_000, 8 * ONE)]


@pytest.mark.parametrize(("unseen", "charge"), [(5, 25), (300, 60)])
def test_a_lost_attempt_pays_for_what_it_can_have_used_unseen_up_to_its_estimate(unseen, charge):
    bench, pick = started()
    charged_ms = bench.scheduler.finish(
        1, pick.booking, Outcome.LOST, 20_000, 30_000, bench.now_ms, unseen * 1_000
    )
    assert charged_ms == charge * 1_000


def test_settling_needs_no_fleet_and_survives_a_removed_size():
    bench, pick = started()
    other = Bench({"md": 1}).rules
    del other.sizes["sm"]
    alone = Scheduler(other, bench.scheduler.groups)
    alone.set_tenant(1, bench.terms[1], bench.scheduler.account(1))
    assert alone.heartbeat(1, pick.booking, 70_000, 70_000, bench.now_ms) is None
    assert alone.finish(1, pick.booking, Outcome.LOST, 70_000, 70_000, bench.now_ms) == 70_000
    assert alone.groups["sm"].busy == 0
