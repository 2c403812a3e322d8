"""Rests on a virtual clock, and the scheduler's bars."""

import random
from collections import Counter

import pytest

from fairshare.core.lifecycle import Outcome
from fairshare.core.model import Bars
from fairshare.core.rests import FREE_HAND_BACKS, MAX_TENANTS, Rests, StoredRests, Trial
from tests.core.bench import DAY, Bench

WORK = frozenset({"work"})
TWO_TYPES = {"job_types": {"other": {}}}


def trial(now_ms, job="j", tenant=1, agent="a"):
    return Trial("work", job, tenant, agent, now_ms)


def probes_of_broken_agents(agents, seconds):
    """When each probe is made, and by which agent, if every one fails at once."""
    rests, probes = Rests(StoredRests()), []
    for agent in agents:
        rests.agent_failed(trial(0, agent=agent), "broken", "", 0)
    while (now_ms := rests.next_turn_ms()) <= seconds * 1_000:
        rests.take_turns(now_ms)
        [agent] = set(agents) - rests.barred_by_agent().keys()
        assert rests.assigned(trial(now_ms, agent=agent), now_ms)
        assert rests.barred_by_agent().keys() == set(agents)
        rests.agent_failed(trial(now_ms, agent=agent), "broken", "", now_ms)
        probes.append((now_ms / 1_000, agent))
    return probes


def test_broken_agents_take_turns_at_one_probe_with_a_doubling_backoff():
    assert probes_of_broken_agents("abc", 100) == list(zip([1, 3, 7, 15, 31, 61, 91], "abcabca", strict=True))


def test_a_fault_that_lasts_a_day_is_probed_under_two_hundred_times():
    assert 144 < len(probes_of_broken_agents("a", DAY)) < 200


def test_an_agents_rest_ends_only_with_a_run_of_its_own_from_after_the_fault():
    rests = Rests(StoredRests())
    rests.agent_failed(trial(5), "broken", "", 10)
    rests.ran(trial(5))
    rests.ran(trial(20, agent="healthy"))
    rests.started(trial(20))
    assert rests.barred_by_agent() == {"a": ["work"]}
    rests.ran(trial(20))
    assert not rests


def test_a_probe_with_no_result_is_made_again_at_once():
    rests = Rests(StoredRests())
    rests.agent_failed(trial(0), "broken", "", 0)
    rests.take_turns(1_000)
    rests.assigned(trial(1_000), 1_000)
    rests.ended(trial(1_000), 1_500)
    assert rests.next_turn_ms() == 1_500


def test_other_tenants_rest_only_once_many_have_failed():
    rests = Rests(StoredRests())
    for tenant in range(1, 500):
        rests.job_failed(trial(0, str(tenant), tenant), "500", "", 1)
        by_tenant, others = rests.barred_by_tenant()
        assert (len(by_tenant), others) == (min(tenant, MAX_TENANTS), WORK if tenant > MAX_TENANTS else set())


@pytest.mark.parametrize("seed", range(20))
def test_an_outage_counts_against_no_job_enough_to_cost_it_a_failure(seed):
    """Calls take any time, so some succeed after the first failure and some fail after the recovery."""
    rng, rests = random.Random(seed), Rests(StoredRests())
    begins_ms = rng.randrange(2_000)
    outage = range(begins_ms, begins_ms + rng.randrange(100, 200_000))
    waiting = {str(number): (rng.randrange(rng.choice([1, 30])), 0) for number in range(200)}
    counts, under_way, now_ms = dict.fromkeys(waiting, 0), [], 0
    while waiting or under_way:
        now_ms += 100
        for call in [call for call in under_way if call[0] <= now_ms]:
            under_way.remove(call)
            if (tried := call[1]).assigned_at_ms in outage:
                counts[tried.job] += rests.job_failed(tried, "503", "", now_ms)
                waiting[tried.job] = tried.tenant, now_ms + rests.park(tried, counts[tried.job], now_ms)
            else:
                rests.started(tried)
            rests.ended(tried, now_ms)
        waiting |= {job: (waiting[job][0], due_ms) for job, due_ms in rests.unparked.items()}
        rests.unparked = {}
        rests.take_turns(now_ms)
        bars = Bars({}, *rests.barred_by_tenant())
        for job, (tenant, due_ms) in list(waiting.items()):
            if len(under_way) < 8 and due_ms <= now_ms and not bars.of_tenant(tenant):
                del waiting[job]
                under_way.append((now_ms + rng.choice([100, 100, 3_000]), trial(now_ms, job, tenant)))
                rests.assigned(under_way[-1][1], now_ms)
                bars = Bars({}, *rests.barred_by_tenant())
        assert now_ms < outage.stop + 120_000
    assert 0 < max(counts.values()) <= FREE_HAND_BACKS - 1


def test_a_slot_gets_no_type_that_it_is_barred_from():
    bench = Bench({"sm": 3}, **TWO_TYPES)
    bench.scheduler.set_bars(Bars({0: WORK, 1: WORK}))
    bench.submit(1, 3)
    bench.submit(1, type="other")
    assert sorted((pick.slot.id, pick.job.type) for pick in bench.dispatch()) == [(0, "other"), (2, "work")]
    bench.scheduler.set_bars(Bars())
    assert [pick.slot.id for pick in bench.dispatch()] == [1]


@pytest.mark.parametrize("bars", [Bars({0: WORK}), Bars({}, {1: WORK}), Bars({}, {}, WORK)])
def test_a_job_that_can_start_nowhere_does_not_keep_its_tenants_last_cap_unit(bars):
    bench = Bench(**TWO_TYPES)
    bench.plan(1, max_running=1)
    bench.submit(1)
    bench.submit(1, type="other")
    bench.scheduler.set_bars(bars)
    assert [pick.job.type for pick in bench.dispatch()] == ["other"]


def test_a_job_that_no_slot_of_its_size_may_run_competes_for_the_next_size_up():
    bench = Bench({"sm": 1, "md": 1}, **TWO_TYPES)
    bench.scheduler.set_bars(Bars({0: WORK}))
    bench.submit(1, 9, size="md", type="other")
    bench.submit(2, 9)
    winners = []
    for _ in range(4):
        [pick] = bench.dispatch()
        winners.append(pick.job.tenant)
        bench.finish(pick)
    assert sorted(winners) == [1, 1, 2, 2]


def test_nobody_is_preempted_from_a_slot_that_the_waiter_may_not_use():
    settings = {"scheduler": {"preempt_after_seconds": 1}, "job_types": {"other": {"preemptible": True}}}
    for usable in range(3):
        bench = Bench({"sm": 3}, **settings)
        bench.submit(1, 3, type="other")
        bench.dispatch()
        bench.scheduler.set_bars(Bars({slot: WORK for slot in range(3) if slot != usable}))
        bench.submit(2)
        bench.wait(5)
        assert bench.preempt() == [usable]


def test_a_tenant_whose_jobs_are_refused_slowly_holds_no_more_than_their_rent_buys():
    """It is due a fiftieth of the CPU, and a second in a slot costs it half a CPU second."""
    bench, held_ticks = Bench({"sm": 8}, scheduler={"decay": False}), Counter()
    bench.plan(0, "free")
    for tenant in range(7):
        bench.submit(tenant, 5_000, estimate=60 if tenant == 0 else 2)
    for _ in range(4_000):
        bench.dispatch()
        bench.wait(0.5)
        for slot, pick in list(bench.live.items()):
            held_ticks[pick.job.tenant] += 1
            if pick.job.tenant == 0:
                bench.finish(pick, 0, Outcome.FAILED, wall=0.5)
            elif bench.now_ms - bench.started_ms[slot] >= 2_000:
                bench.finish(pick, 2)
    assert 1 / 50 < held_ticks[0] / held_ticks.total() < 2 / 50
