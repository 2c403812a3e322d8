from dataclasses import replace

import pytest

from fairshare.core.fleet import check_fleet
from fairshare.core.lifecycle import Outcome, Stop
from fairshare.errors import InvalidError
from tests.core.bench import Bench

EXPRESS = {"sm": {"express_slots": 1, "express_cpu_seconds": 100}}


def test_the_cap_in_flight_sums_estimates_but_allows_one_job():
    bench = Bench({"sm": 8})
    for tenant, estimate in (1, 100), (2, 1_000):
        bench.plan(tenant, max_inflight_cpu_seconds=300)
        bench.submit(tenant, 5, estimate)
    assert sorted(bench.winners()) == [1, 1, 1, 2]


def test_small_jobs_leave_room_in_flight_for_an_older_large_one():
    bench = Bench({"sm": 4, "lg": 1})
    bench.plan(1, max_inflight_cpu_seconds=300)
    bench.submit(1, estimate=200, size="lg")
    bench.submit(1, 9, estimate=100)
    assert [pick.job.size for pick in bench.dispatch()] == ["sm", "lg"]


def test_headroom_goes_only_to_tenants_that_hold_no_slot():
    bench = Bench({"sm": 4}, sizes={"sm": {"headroom": 2}})
    for tenant, expected in (1, [1, 1]), (2, [2]), (3, [3]):
        bench.submit(tenant, 9)
        assert bench.winners() == expected


def test_an_express_slot_looks_past_long_jobs_and_stops_an_overrun():
    bench = Bench({"sm": 2}, sizes=EXPRESS)
    bench.submit(1, 3, estimate=100)
    short = bench.submit(1, estimate=99)
    ordinary, express = bench.dispatch()
    assert (express.slot.express, [express.job]) == (True, short)
    assert bench.heartbeat(ordinary, 500) is None
    assert bench.heartbeat(express, 100) is None
    assert bench.heartbeat(express, 0, wall=201) is Stop.OVERRUN
    bench.finish(express, 101, Outcome.OVERRUN)
    bench.scheduler.enqueue([replace(express.job, overran=True)])
    assert bench.dispatch() == []


def test_a_job_escalates_one_size_at_a_time_up_to_its_types_largest():
    types = {"work": {"escalate": True, "max_size": "md"}, "free": {"escalate": True}, "fixed": {}}
    bench = Bench(sizes={"sm": {"max_cpu_seconds": 10}}, job_types=types)
    bench.submit(1)
    (pick,) = bench.dispatch()
    assert [bench.heartbeat(pick, cpu, wall=99) for cpu in (10, 11)] == [None, Stop.CPU_CAP]
    assert {
        kind: [bench.scheduler.next_size(kind, size) for size in ("sm", "md", "lg")] for kind in types
    } == {
        "work": ["md", None, None],
        "free": ["md", "lg", None],
        "fixed": [None, None, None],
    }


@pytest.mark.parametrize(("margin", "size"), [(9, "sm"), (10, "lg")])
def test_reserve_lets_a_smaller_job_win_by_the_margin(margin, size):
    bench = Bench({"sm": 1, "lg": 1}, scheduler={"steal": "reserve", "steal_margin": margin})
    bench.submit(1, 2, size="lg")
    bench.submit(2, 2)
    bench.finish(bench.dispatch()[1], 80)
    assert bench.dispatch()[0].job.size == size


def test_deficit_round_robin_gives_each_a_turn_of_quantum_times_weight():
    bench, order = Bench(scheduler={"policy": "drr", "quantum": 10, "decay": False}), []
    for tenant, tier in (1, "bronze"), (2, "silver"):
        bench.plan(tenant, tier)
        bench.submit(tenant, 20, estimate=10)
    for _ in range(12):
        (pick,) = bench.dispatch()
        order.append(pick.job.tenant)
        bench.finish(pick, 10)
    assert order == [1, 1, 2, 2, 2, 2] * 2


def full_pool(slots=4, preemptible=True):
    bench = Bench(
        {"sm": slots},
        scheduler={"preempt_after_seconds": 60},
        job_types={"work": {"preemptible": preemptible}},
    )
    for _ in range(slots):
        bench.submit(1, estimate=3_600)
        bench.dispatch()
        bench.wait(1)
    bench.submit(1, 9, estimate=3_600)
    bench.plan(2, "free")
    bench.submit(2, 9)
    return bench


@pytest.mark.parametrize("slots", [1, 4])
def test_the_youngest_attempt_is_stopped_once_and_its_slot_goes_to_the_waiter(slots):
    bench, youngest = full_pool(slots), slots - 1
    bench.wait(59.999)
    assert not bench.scheduler.wants_preemption(bench.now_ms)
    assert bench.preempt() == []
    bench.wait(0.001)
    assert bench.scheduler.wants_preemption(bench.now_ms)
    assert bench.preempt() == [youngest]
    bench.wait(10)
    assert bench.preempt(stopping=[youngest]) == []
    bench.finish(bench.live[youngest], 70, Outcome.PREEMPTED)
    assert bench.preempt() == []
    bench.plan(3, "diamond")
    bench.submit(3)
    assert bench.winners() == [2]
    assert bench.scheduler.groups["sm"].claims == []


def test_slots_that_are_only_assigned_count_towards_a_share_and_are_not_stopped():
    bench = Bench(
        {"sm": 8}, scheduler={"preempt_after_seconds": 60}, job_types={"work": {"preemptible": True}}
    )
    bench.submit(1, 6)
    pulling = [pick.slot.id for pick in bench.dispatch()]
    bench.submit(2, 2)
    bench.dispatch()
    bench.submit(3)
    bench.wait(60)
    assert bench.preempt(unstarted=pulling) == []
    assert bench.preempt(unstarted=pulling[1:]) == pulling[:1]


def test_a_claim_on_a_slot_that_never_comes_back_lapses():
    bench = full_pool()
    bench.wait(60)
    del bench.live[bench.preempt()[0]]
    bench.wait(40)
    assert bench.preempt() == [2]


def test_only_preemptible_types_are_preempted_and_a_job_at_most_twice():
    for preemptible, times, victims in (False, 0, []), (True, 1, [3]), (True, 2, []):
        bench = full_pool(preemptible=preemptible)
        bench.wait(60)
        assert bench.preempt(preemptions=lambda job, times=times: times) == victims


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"sizes": {"sm": {"express_slots": 1}}}, "needs express_cpu_seconds"),
        ({"sizes": {"sm": EXPRESS["sm"] | {"max_cpu_seconds": 100}}}, "under max_cpu_seconds"),
        ({"sizes": {"sm": EXPRESS["sm"] | {"express_slots": 2}}}, "every slot would be an express slot"),
        ({"sizes": {"sm": {"headroom": 2}}}, "every slot would be held back"),
        (
            {"job_types": {"work": {"escalate": True, "size": "md", "max_size": "md"}}},
            "no size to move up to",
        ),
    ],
)
def test_contradictions_are_refused_with_the_reason(settings, reason):
    with pytest.raises(InvalidError, match=reason):
        check_fleet(Bench(**settings).rules, {"sm": 2})
