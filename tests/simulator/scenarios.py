"""Workloads that each defeat a simpler scheduler, with the bounds that Fairshare must keep.

A scenario takes a seed, its number of sm slots and any settings, and returns what it measured.
Tenants are gold, uncapped and always backlogged unless it says otherwise.
"""

from math import inf
from typing import NamedTuple

from tests.simulator.workloads import DAY, HOUR, TIERS, Workload


class Measure(NamedTuple):
    name: str
    value: float
    least: float = -inf
    most: float = inf

    @property
    def holds(self):
        return self.least <= self.value <= self.most


def tiers(seed, slots, settings=None):
    work = Workload(seed)
    for tier, weight in TIERS.items():
        work.plan(tier, tier)
        work.backlog(tier, 300, 3 * DAY * slots * weight / 25)
    result = work.run({"sm": slots}, 3 * DAY, settings)
    return [Measure("error of a tier's share on day 3", result.tier_error(since=2 * DAY), most=0.05)]


def groups(seed, slots, settings=None):
    work = Workload(seed)
    for tier, weight in TIERS.items():
        for index in range(4):
            work.plan(f"{tier}-{index}", tier)
            work.backlog(f"{tier}-{index}", 60, 4 * HOUR * slots * weight / 100)
    work.plan("alone", "free")
    work.backlog("alone", 60, 4 * HOUR * 4, size="lg")
    result = work.run({"sm": slots, "lg": 4}, 4 * HOUR, settings)
    return [Measure("error of a tier's share of sm", result.tier_error(slot_size="sm"), most=0.10)]


def liar(seed, slots, settings=None):
    work = Workload(seed)
    for tenant in "honest-1", "honest-2":
        work.backlog(tenant, 30, 4 * HOUR * slots / 2)
    work.backlog("liar", 600, 4 * HOUR * slots, at=100, estimate=0.001)
    result = work.run({"sm": slots}, 4 * HOUR, settings)
    error = max(abs(result.share(tenant) - 1 / 3) for tenant in result.tenants)
    return [
        Measure("distance of a share from a third", error, most=0.02),
        Measure("seconds without a slot, honest tenant", result.longest_without_slot("honest"), most=15),
    ]


def crowd(seed, slots, settings=None):
    work = Workload(seed)
    tenants = [f"honest-{index}" for index in range(20)]
    tenants.insert(work.random.randrange(21), "liar")
    for tenant in tenants:
        work.add(
            tenant, *((600, 50) if tenant == "liar" else (30, 50)), estimate=0.001 if tenant == "liar" else 30
        )
    result = work.run({"sm": slots}, 60, settings)
    held = sum(attempt.job.tenant == "liar" for attempt in result.attempts)
    return [Measure("slots taken by the liar in the first minute", held, most=2)]


def capped(seed, slots, settings=None):
    work = Workload(seed)
    work.plan("capped", max_running=2)
    work.add("capped", 60, 2)
    work.add("capped", 60, size="lg")
    work.add("capped", 60, 200)
    result = work.run({"sm": slots, "lg": 4}, HOUR, settings)
    start = min(
        (attempt.start_ms / 1_000 for attempt in result.attempts if attempt.size == "lg"), default=inf
    )
    return [Measure("seconds until the lg job starts", start, most=120)]


def burst(seed, slots, settings=None, tenants=20, seconds=1_200):
    work = Workload(seed)
    for kind, length in ("long", 100), ("short", 1):
        for index in range(tenants):
            work.backlog(f"{kind}-{index}", length, seconds * slots / tenants * 0.55)
    result = work.run({"sm": slots}, seconds, settings)
    return [
        Measure("seconds without a slot, 1 s tenant", result.longest_without_slot("short"), most=8),
        Measure("share of the 1 s tenants", result.share("short"), 0.45, 0.55),
    ]


def orphan(seed, slots, settings=None):
    """Its slots are lg."""
    work = Workload(seed)
    work.backlog("large", 60, HOUR * slots, size="lg")
    work.add("small", 60, at=work.random.uniform(1, 1_800))
    result = work.run({"lg": slots}, HOUR, settings)
    return [Measure("seconds until the sm job starts", result.tenants["small"].wait_seconds.worst, most=90)]


def sleeper(seed, slots, settings=None):
    work = Workload(seed)
    work.backlog("busy", 30, 4 * HOUR * slots)
    work.backlog("sleeper", 600, 4 * HOUR * slots, cpu=0, estimate=work.random.choice([0.01, 1, 600]))
    result = work.run({"sm": slots}, 4 * HOUR, settings)
    return [Measure("share of the CPU-bound tenant", result.share("busy"), least=0.30)]


def newcomer(seed, slots, settings=None):
    work = Workload(seed)
    work.backlog("first", 60, 12 * HOUR * slots)
    work.backlog("second", 60, 2 * HOUR * slots, at=10 * HOUR)
    result = work.run({"sm": slots}, 12 * HOUR, settings)
    return [
        Measure("share of the newcomer", result.share("second", since=10 * HOUR), least=0.5),
        Measure("seconds without a slot, first tenant", result.longest_without_slot("first"), most=300),
    ]


def steal(seed, slots, settings=None):
    work = Workload(seed)
    for tier, weight in TIERS.items():
        work.plan(tier, tier)
        work.backlog(tier, 60, 4 * HOUR * (slots + 4) * weight / 25)
    result = work.run({"sm": slots, "lg": 4}, 4 * HOUR, settings)
    return [
        Measure("idle part of the pool", 1 - result.report.pool.use, most=0),
        Measure("error of a tier's share", result.tier_error(), most=0.05),
    ]


POOLS = {
    tiers: (8, 5, 13),
    groups: (8, 6, 16),
    liar: (12, 7, 20),
    crowd: (12, 6, 20),
    capped: (8, 2, 16),
    burst: (16, 20, 24),
    orphan: (4, 2, 8),
    sleeper: (8, 5, 16),
    newcomer: (8, 6, 16),
    steal: (8, 5, 16),
}
"""Each scenario's own pool size, then others."""
