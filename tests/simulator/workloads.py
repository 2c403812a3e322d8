"""Makes synthetic traces and reads figures off their runs."""

import random

from fairshare.simulator.engine import simulate
from fairshare.simulator.report import summarise
from fairshare.simulator.setup import prepare
from fairshare.simulator.trace import Job, Plan, Trace

HOUR, DAY = 3_600, 86_400
TIERS = {"free": 1, "bronze": 2, "silver": 4, "gold": 8, "diamond": 16}
UNCAPPED = 1_000_000


class Workload:
    """Times are seconds. Run times vary by half around the figure given."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.trace = Trace()

    def plan(self, tenant, tier=None, max_running=UNCAPPED):
        self.trace.plans[tenant] = Plan(tier, max_running)

    def add(self, tenant, seconds, count=1, *, at=0, estimate=None, cpu=1, size=None, vary=0.5):
        for _ in range(count):
            run_ms = round(seconds * 1_000 * self.random.uniform(1 - vary, 1 + vary))
            name, declared_ms = str(len(self.trace.jobs) + 1), round((estimate or seconds) * 1_000)
            self.trace.jobs.append(
                Job(name, tenant, round(at * 1_000), run_ms, run_ms * cpu, declared_ms, size)
            )

    def backlog(self, tenant, seconds, slot_seconds, **options):
        """Enough jobs to still be waiting after that much slot time."""
        self.add(tenant, seconds, int(1.2 * slot_seconds / seconds) + 20, **options)

    def trickle(self, tenant, seconds, *, every, until, **options):
        at = self.random.expovariate(1 / every)
        while at < until:
            self.add(tenant, seconds, at=at, **options)
            at += self.random.expovariate(1 / every)

    def run(self, slots, until=None, settings=None, policy=None):
        return Result(prepare(self.trace, settings or {}, slots, until and until * 1_000), policy)


class Result:
    def __init__(self, setup, policy=None):
        run = simulate(setup, policy or setup.policy.scheduler.policy)
        self.attempts = list(run.history)
        self.report = summarise(setup, run.meter)
        self.tenants = self.report.tenants
        self._end = run.meter.now_ms / 1_000

    def share(self, prefix, *, since=0, slot_size=None):
        """Of slot time, for the tenants whose names start so."""
        own = total = 0
        for attempt in self.attempts:
            if slot_size in (None, attempt.slot_size):
                seconds = max(
                    0, min(attempt.end_ms / 1_000, self._end) - max(attempt.start_ms / 1_000, since)
                )
                total += seconds
                own += seconds * attempt.job.tenant.startswith(prefix)
        return own / total

    def tier_error(self, **where):
        """The largest relative error of a tier's share, where tenants are named for their tiers."""
        total = sum(TIERS.values())
        return max(abs(self.share(tier, **where) * total / weight - 1) for tier, weight in TIERS.items())

    def longest_without_slot(self, prefix):
        return max(
            f.longest_without_slot_seconds for name, f in self.tenants.items() if name.startswith(prefix)
        )

    def outcomes(self, job):
        return [
            (attempt.slot_size, attempt.outcome.value) for attempt in self.attempts if attempt.job.name == job
        ]
