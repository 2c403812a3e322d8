import random

from fairshare.core.fixed import ONE
from tests.core.bench import Bench


def test_a_tenants_jobs_go_by_priority_then_age_across_types():
    bench = Bench({"sm": 4}, job_types={"other": {}})
    jobs = [
        bench.submit(1, type=kind, priority=p)[0]
        for kind, p in (("work", 0), ("other", 0), ("work", 5), ("other", 1))
    ]
    assert [pick.job for pick in bench.dispatch()] == [jobs[2], jobs[3], jobs[0], jobs[1]]


def test_a_lane_is_ordered_however_its_jobs_arrive():
    bench = Bench()
    jobs = bench.submit(1, 50)
    bench.scheduler.discard(1, "work", "sm", lambda job: True)
    assert not bench.scheduler.has_jobs(1)
    bench.scheduler.enqueue(random.Random(0).sample(jobs, 50))
    assert list(bench.scheduler.lane(1, "work", "sm")) == jobs


def test_ties_go_to_the_higher_tier_then_the_older_job_and_never_to_priority():
    bench = Bench({"sm": 3}, scheduler={"spread": False})
    bench.plan(3, "diamond")
    bench.submit(2)
    bench.submit(1, priority=100)
    bench.submit(3)
    assert bench.winners() == [3, 2, 1]


def test_what_cannot_run_blocks_nothing():
    bench = Bench({"sm": 4}, job_types={"held": {"paused": True}})
    bench.plan(1, max_running=1)
    bench.submit(1, type="held")
    bench.submit(1, type="deleted")
    bench.submit(1, size="lg")
    runnable = bench.submit(1)
    bench.plan(2, paused=True)
    bench.submit(2)
    bench.submit(3)
    bench.scheduler.forget(3)
    assert [pick.job for pick in bench.dispatch()] == runnable
    bench.plan(2)
    assert bench.winners() == [2]


def test_five_hundred_capped_tenants_do_not_delay_another():
    bench = Bench({"sm": 501})
    for tenant in range(500):
        bench.plan(tenant, max_running=1)
        bench.submit(tenant, 5)
    assert len(bench.dispatch()) == 500
    bench.submit(500)
    assert bench.winners() == [500]


def test_a_slot_steals_only_when_nothing_fits_exactly():
    bench = Bench({"sm": 1, "lg": 2})
    bench.submit(1, 5)
    bench.submit(2, size="lg")
    assert [(pick.job.size, pick.booking.group) for pick in bench.dispatch()] == [
        ("sm", "sm"),
        ("lg", "lg"),
        ("sm", "lg"),
    ]


def test_an_idle_groups_clock_moves_to_its_highest_tag():
    bench = Bench({"sm": 2})
    bench.submit(1, estimate=10)
    bench.submit(2, estimate=10_000)
    for pick in bench.dispatch():
        bench.finish(pick, 100 * pick.job.tenant)
    bench.dispatch()
    assert bench.scheduler.groups["sm"].clock == bench.tag(2) > bench.tag(1)


def test_a_tenant_at_the_weight_floor_still_yields_to_a_lighter_one():
    for settings, winner in ({}, 2), ({"max_handicap": 0}, 1):
        bench = Bench(scheduler=settings)
        bench.submit(3)
        bench.finish(bench.dispatch()[0])
        for tenant, usage_ms in (1, 10**10), (2, 10**8):
            bench.submit(tenant)
            bench.scheduler.charge_late(tenant, usage_ms, bench.now_ms)
        assert bench.weight(1) == bench.weight(2)
        assert bench.winners() == [winner]


def test_positions_are_even_and_spread_over_agents_in_any_order():
    scheduler = Bench(sizes={"sm": {"express_slots": 2, "express_cpu_seconds": 9}}).scheduler
    agents = [[(slot, "sm") for slot in range(first, first + 3)] for first in (0, 10)]
    slots = scheduler.set_fleet(agents)
    assert {slot.id: slot.position / ONE for slot in slots.values() if not slot.express} == {
        0: 0,
        10: 0.25,
        1: 0.5,
        11: 0.75,
    }
    assert scheduler.set_fleet([agent[::-1] for agent in agents[::-1]]) == slots
    assert not scheduler.set_fleet([[(0, "sm")]])[0].express


def test_a_slot_that_connects_later_takes_waiting_jobs():
    bench = Bench()
    bench.submit(1, size="lg")
    assert bench.winners() == []
    bench.slots = bench.scheduler.set_fleet([bench.agent, [(7, "lg")]])
    assert bench.winners() == [1]
