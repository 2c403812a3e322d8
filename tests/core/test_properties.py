"""Random histories under random options, with every invariant checked at each step."""

import random
from collections import Counter
from dataclasses import replace

import msgspec
import pytest

from fairshare.core.charging import estimate_ms
from fairshare.core.lifecycle import Outcome, Stop
from fairshare.core.model import Account, Bars, Group
from fairshare.core.scheduler import Scheduler
from tests.core.bench import Bench

SIZES = ["sm", "md", "lg"]
TIERS = ["free", "bronze", "silver", "gold", "diamond"]
ENDINGS = [Outcome.COMPLETED] * 6 + [Outcome.FAILED, Outcome.LOST, Outcome.UNSTARTED, Outcome.DRAINED]


def random_settings(chance, options):
    def sometimes(**settings):
        return settings if options and chance.random() < 0.4 else {}

    return {
        "scheduler": {"half_life": chance.choice([600, 604_800]), "window": chance.choice([1, 16])}
        | sometimes(policy="drr")
        | sometimes(spread=False)
        | sometimes(steal="reserve", steal_margin=chance.choice([0, 20]))
        | sometimes(preempt_after_seconds=chance.choice([1, 60])),
        "sizes": {
            size: sometimes(headroom=1)
            | sometimes(express_slots=1, express_cpu_seconds=50)
            | sometimes(max_cpu_seconds=200)
            for size in SIZES
        },
        "tiers": {tier: sometimes(max_inflight_cpu_seconds=chance.choice([10, 500])) for tier in TIERS},
        "job_types": {"work": {"preemptible": True, "escalate": True}, "other": {}},
    }


def copied(value, kind):
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


class World(Bench):
    def __init__(self, seed, options, **scheduler):
        chance = self.chance = random.Random(seed)
        settings = random_settings(chance, options)
        settings["scheduler"] |= scheduler
        super().__init__(
            {size: chance.randint(1, 5) for size in chance.sample(SIZES, chance.randint(1, 3))}, **settings
        )
        self.bars = Bars()
        self.charged_ms, self.preemptions, self.clocks = Counter(), Counter(), Counter()
        for tenant in range(chance.randint(1, 8)):
            self.plan(tenant, chance.choice(TIERS), max_running=chance.choice([None, 1, 2, 3]))

    def arrive(self):
        chance = self.chance
        self.submit(
            chance.choice(list(self.terms)),
            chance.choice([1, 1, 5, 20]),
            chance.choice([0.001, 5, 40, 300, 20_000]),
            size=chance.choice(["sm", *SIZES]),
            type=chance.choice(["work", "other"]),
            priority=chance.choice([0, 0, 0, 1]),
        )

    def bar(self, likelihood):
        def some_types():
            return frozenset(kind for kind in ("work", "other") if self.chance.random() < likelihood)

        slots = {slot: types for slot in self.slots if (types := some_types())}
        self.bars = Bars(slots, {tenant: some_types() for tenant in self.terms if tenant % 2}, some_types())
        self.scheduler.set_bars(self.bars)

    def may_run(self, slot, job):
        barred = self.bars.of_slot(slot.id) | self.bars.of_tenant(job.tenant)
        return SIZES.index(job.size) <= SIZES.index(slot.size) and job.type not in barred

    def step(self):
        self.wait(self.chance.choice([0, 1, 30, 300, -5]))
        for pick in list(self.live.values()):
            if self.chance.random() < 0.4:
                self.run_on(pick)
        if self.scheduler.wants_preemption(self.now_ms):
            for slot in self.preempt(preemptions=lambda job: self.preemptions[job.id]):
                self.preemptions[self.live[slot].job.id] += 1
                self.end(self.live[slot], 1, Outcome.PREEMPTED)
        else:
            assert self.preempt() == []
        expected = self.picks_of_a_fresh_replica()
        assert self.dispatch() == expected
        assert all(self.may_run(pick.slot, pick.job) for pick in expected)
        self.check()

    def run_on(self, pick):
        cpu = self.chance.choice([0, 1, 30, 400])
        stop = self.heartbeat(pick, cpu)
        larger = self.scheduler.next_size(pick.job.type, pick.slot.size)
        if stop is Stop.OVERRUN:
            self.end(pick, cpu, Outcome.OVERRUN, overran=True)
        elif stop is Stop.CPU_CAP and larger:
            self.end(pick, cpu, Outcome.ESCALATED, size=larger)
        elif self.chance.random() < 0.7:
            self.end(pick, cpu, self.chance.choice(ENDINGS))

    def end(self, pick, cpu, outcome, **changes):
        self.charged_ms[pick.job.tenant] += round(self.finish(pick, cpu, outcome) * 1_000)
        if outcome not in (Outcome.COMPLETED, Outcome.FAILED):
            self.scheduler.enqueue([replace(pick.job, **changes)])

    def picks_of_a_fresh_replica(self):
        """It has only the stored state, and holds only the front of each lane."""
        replica = Scheduler(self.rules, copied(self.scheduler.groups, dict[str, Group]))
        replica.set_fleet([self.agent])
        replica.set_bars(self.bars)
        rests = {}
        for tenant in reversed(self.terms):
            replica.set_tenant(tenant, self.terms[tenant], copied(self.scheduler.account(tenant), Account))
            for kind, size in {(job.type, job.size) for job in self.scheduler.queued(tenant)}:
                lane = list(self.scheduler.lane(tenant, kind, size))
                replica.enqueue(lane[: replica.lookahead])
                rests[tenant, kind, size] = lane[replica.lookahead :]
        picks = []
        for pick in replica.dispatch(self.free(), self.now_ms):
            picks.append(pick)
            if rest := rests[pick.job.tenant, pick.job.type, pick.job.size]:
                replica.enqueue([rest.pop(0)])
        return picks

    def runnable(self, tenant):
        slots = self.slots.values()
        jobs = [
            job for job in self.scheduler.queued(tenant) if any(self.may_run(slot, job) for slot in slots)
        ]
        return sorted(jobs, key=lambda job: (-job.priority, job.enqueue_seq))

    def check(self):
        for size, group in self.scheduler.groups.items():
            assert group.clock >= self.clocks[size]
            self.clocks[size] = group.clock
            assert group.busy == sum(pick.slot.size == size for pick in self.live.values())
        for pick in self.live.values():
            assert not pick.slot.express or (pick.booking.estimate_ms < 50_000 and not pick.job.overran)
        assert max(self.preemptions.values(), default=0) <= 2
        for tenant, terms in self.terms.items():
            account = self.scheduler.account(tenant)
            own = [pick for pick in self.live.values() if pick.job.tenant == tenant]
            assert account.held == Counter(pick.slot.size for pick in own)
            assert account.inflight_ms == sum(pick.booking.estimate_ms for pick in own)
            assert len(own) <= terms.max_running
            assert len(own) < 2 or account.inflight_ms <= (terms.max_inflight_ms or account.inflight_ms)
            for slot in self.free():
                assert not self.could_take(tenant, slot), "a slot idles while an eligible job fits"

    def could_take(self, tenant, slot):
        account, terms, jobs = self.scheduler.account(tenant), self.terms[tenant], self.runnable(tenant)
        units = terms.max_running - sum(account.held.values())
        free = sum(other.size == slot.size for other in self.free())
        if units == 0 or (free <= self.rules.sizes[slot.size].headroom and slot.size in account.held):
            return False
        only_first = units == 1 or terms.max_inflight_ms or slot.express
        for job in jobs[:1] if only_first else jobs:
            estimate = estimate_ms(self.rules, account, job.type, slot.size, job.declared_ms, job.timeout_ms)
            too_long = slot.express and (job.overran or estimate >= 50_000)
            too_much = account.held and account.inflight_ms + estimate > (terms.max_inflight_ms or 10**18)
            if self.may_run(slot, job) and not too_long and not too_much:
                return True
        return False

    def play(self, barring=False):
        for _ in range(30):
            if barring and self.chance.random() < 0.5:
                self.bar(self.chance.choice([0.1, 0.5]))
            if self.chance.random() < 0.5:
                self.arrive()
            self.step()
        if barring:
            self.bar(0)
            self.step()
        for _ in range(5_000):
            if not self.live:
                break
            self.step()


@pytest.mark.parametrize(("options", "barring"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("seed", range(25))
def test_invariants_hold_and_every_job_starts(seed, options, barring):
    world = World(seed, options)
    world.play(barring)
    assert not world.live
    assert [job for tenant in world.terms for job in world.runnable(tenant)] == []


@pytest.mark.parametrize("seed", range(100, 110))
def test_charges_add_up_to_usage(seed):
    world = World(seed, options=True, half_life=10 * 365 * 86_400)
    world.play()
    assert world.charged_ms.total() > 0
    for tenant in world.terms:
        assert world.usage(tenant) * 1_000 == pytest.approx(world.charged_ms[tenant], rel=0.003, abs=1)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(1_000, 1_500))
def test_many_more_combinations_of_options(seed):
    test_invariants_hold_and_every_job_starts(seed, options=True, barring=seed % 2)
