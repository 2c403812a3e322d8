"""Rests on a virtual clock, and the scheduler's bars."""

import random
from collections import Counter

import pytest

from fairshare.core.lifecycle import Outcome
from fairshare.core.model import Bars
from fairshare.core.rests import FREE_HAND_BACKS, MAX_TENANTS, PARKED_MS, Rests, StoredRests, Trial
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
    assert probes_of_broken_agents("abc", 100) == list(
        zip([1, 2, 4, 8, 16, 32, 62, 92], "abcabcab", strict=True)
    )


def test_a_fault_that_lasts_a_day_is_probed_under_two_hundred_times():
    assert 144 < len(probes_of_broken_agents("a", DAY)) < 200


def test_an_agents_rest_ends_only_with_a_run_of_its_own_from_after_the_fault():
    rests = Rests(StoredRests())
    rests.agent_failed(trial(5), "broken", "", 10)
    rests.ran(trial(5))
    rests.ran(trial(20, agent="healthy"))
    rests.started(trial(20), False, 20)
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


class Endpoint:
    """Jobs on eight slots, before a `prepare_url` that `fails(job, now_ms)`. A job is (tenant, number)."""

    def __init__(self, jobs, fails, call_ms=lambda failing: 100):
        self.rests, self.now_ms = Rests(StoredRests()), 1_000_000
        self._fails, self._call_ms = fails, call_ms
        self.jobs, self.due_ms, self.calls = {}, {}, []
        self.hand_backs, self.counted = Counter(), Counter()
        self.started_ms, self.failed = {}, set()
        self.submit(jobs)

    def submit(self, jobs):
        self.jobs |= {str(job): job for job in jobs}
        self.due_ms |= {str(job): 0 for job in jobs}

    def run(self, seconds):
        for _ in range(round(seconds * 10)):
            self.now_ms += 100
            for call in [call for call in self.calls if call[0] <= self.now_ms]:
                self.calls.remove(call)
                self._answer(*call[1:])
            self.rests.take_turns(self.now_ms)
            self._pick()
            self.rests.recall_parked(
                lambda tenant, _: any(self.jobs[name][0] == tenant for name in self._due()), self.now_ms
            )
            self.due_ms |= {name: due for name, due in self.rests.unparked.items() if name in self.due_ms}
            self.rests.unparked = {}

    def _due(self):
        return [name for name in self.jobs if self.due_ms.get(name, self.now_ms + 1) <= self.now_ms]

    def _pick(self):
        bars = Bars({}, *self.rests.barred_by_tenant())
        for name in self._due():
            if len(self.calls) < 8 and not bars.of_tenant(tenant := self.jobs[name][0]):
                del self.due_ms[name]
                tried, failing = trial(self.now_ms, name, tenant), self._fails(self.jobs[name], self.now_ms)
                self.calls.append((self.now_ms + self._call_ms(failing), tried, failing))
                self.rests.assigned(tried, self.now_ms)
                bars = Bars({}, *self.rests.barred_by_tenant())

    def _answer(self, tried, failing):
        job = self.jobs[tried.job]
        if not failing:
            self.rests.started(tried, self.hand_backs[job] > 0, self.now_ms)
            self.started_ms[job] = self.now_ms
            return
        self.hand_backs[job] += 1
        self.counted[job] += self.rests.job_failed(tried, "503", "", self.now_ms) or not self.counted[job]
        if self.counted[job] > FREE_HAND_BACKS:
            self.failed.add(job)
        else:
            self.rests.park(tried, self.counted[job], self.now_ms)
            self.due_ms[tried.job] = self.now_ms + PARKED_MS


def jobs_of(tenants, each):
    return [(tenant, number) for number in range(each) for tenant in tenants]


@pytest.mark.parametrize("seed", range(12))
def test_an_outage_fails_no_job_and_all_start_soon_after_it(seed):
    """Calls take any time, so some succeed after the first failure and some fail after the recovery."""
    rng = random.Random(seed)
    tenants, begins_ms, seconds = (
        rng.choice([1, 2, 30]),
        1_000_000 + rng.randrange(900),
        rng.randrange(1, 200),
    )
    outage = range(begins_ms, begins_ms + seconds * 1_000)
    jobs = jobs_of(range(tenants), rng.choice([3, 90]) // tenants + 1)
    endpoint = Endpoint(jobs, lambda _, now_ms: now_ms in outage, lambda _: rng.choice([100, 100, 3_000]))
    endpoint.run(seconds + 55)
    assert endpoint.started_ms.keys() == set(jobs)
    assert endpoint.hand_backs.total() < 8 + 2 * min(tenants, MAX_TENANTS) + 100


@pytest.mark.parametrize("seed", range(5))
def test_an_endpoint_that_fails_half_of_its_calls_fails_no_job(seed):
    rng, jobs = random.Random(seed), jobs_of(range(4), 50)
    endpoint = Endpoint(jobs, lambda *_: rng.random() < 0.5)
    endpoint.run(90)
    assert endpoint.started_ms.keys() == set(jobs)


def test_an_endpoint_that_hangs_holds_two_slots_once_that_is_known():
    endpoint = Endpoint(jobs_of(range(30), 3), lambda *_: True, lambda _: 30_000)
    endpoint.run(31)
    held = set()
    for _ in range(600):
        endpoint.run(1)
        held.add(len(endpoint.calls))
    assert max(held) == 2


def test_a_dozen_bad_jobs_hold_up_their_tenants_good_ones_for_ten_seconds():
    endpoint = Endpoint(jobs_of([1], 17), lambda job, _: job[1] < 12)
    endpoint.run(10)
    assert endpoint.started_ms.keys() == {(1, number) for number in range(12, 17)}


@pytest.mark.parametrize("call_ms", [100, 30_000])
def test_one_tenants_bad_jobs_never_delay_anothers_even_after_a_blip_of_its_own(call_ms):
    blips = iter([True])
    endpoint = Endpoint(
        jobs_of([1], 50),
        lambda job, _: job[0] == 1 or next(blips, False),
        lambda failing: call_ms if failing and not endpoint.jobs.get("(2, 0)") else 100,
    )
    endpoint.run(305)
    endpoint.submit([(2, 0)])
    endpoint.run(0.3)
    endpoint.submit([(2, 1)])
    endpoint.run(0.3)
    assert (endpoint.hand_backs[2, 0], (2, 1) in endpoint.started_ms) == (1, True)


def test_a_job_is_probed_again_however_many_parked_jobs_have_ended_meanwhile():
    outage = range(1_060_000)
    endpoint = Endpoint(jobs_of([1], 30), lambda _, now_ms: now_ms in outage)
    endpoint.run(55)
    endpoint.due_ms.clear()
    endpoint.submit([(1, 99)])
    endpoint.run(40)
    assert (1, 99) in endpoint.started_ms


def test_a_healthy_tenant_gets_a_turn_beside_more_bad_ones_than_a_rest_names():
    endpoint = Endpoint(jobs_of(range(MAX_TENANTS + 2), 1), lambda job, _: job[0] != 99)
    endpoint.run(60)
    endpoint.submit([(99, 0)])
    endpoint.run(20)
    assert (99, 0) in endpoint.started_ms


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
