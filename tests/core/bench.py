"""A Scheduler with a few conveniences. Times and costs are seconds."""

from itertools import count

from fairshare.config.rules import rules, terms
from fairshare.config.tenant import TenantSettings
from fairshare.core.fixed import ONE
from fairshare.core.lifecycle import Outcome
from fairshare.core.model import Account, QueuedJob, Running
from fairshare.core.scheduler import Scheduler
from fairshare.core.usage import usage_ms, weight
from fairshare.simulator.setup import configure

DAY = 86_400


class Bench:
    def __init__(self, slots=None, **settings):
        settings["job_types"] = {"work": {}} | settings.get("job_types", {})
        self.config = configure(settings)
        self.rules = rules(self.config, self.config.job_types)
        self.scheduler = Scheduler(self.rules, {})
        self.agent = list(enumerate(size for size, n in (slots or {"sm": 1}).items() for _ in range(n)))
        self.slots = self.scheduler.set_fleet([self.agent])
        self.terms = {}
        self.live = {}
        self.started_ms = {}
        self.now_ms = 1_800_000_000_000
        self._seq = count()

    def plan(self, tenant, tier="gold", **limits):
        self.terms[tenant] = terms(self.config, TenantSettings(tier=tier, **limits))
        account = self.scheduler.account(tenant) if tenant in self.scheduler else Account()
        self.scheduler.set_tenant(tenant, self.terms[tenant], account)

    def submit(self, tenant, n=1, estimate=60, *, size="sm", type="work", priority=0, timeout=DAY):
        if tenant not in self.scheduler:
            self.plan(tenant)
        cost_ms, timeout_ms = round(estimate * 1_000), timeout * 1_000
        jobs = [
            QueuedJob(str(seq), tenant, type, size, priority, seq, cost_ms, timeout_ms, self.now_ms, False)
            for seq in (next(self._seq) for _ in range(n))
        ]
        self.scheduler.enqueue(jobs)
        return jobs

    def wait(self, seconds):
        self.now_ms += round(seconds * 1_000)

    def free(self):
        return [slot for slot in self.slots.values() if slot.id not in self.live]

    def dispatch(self):
        picks = list(self.scheduler.dispatch(self.free(), self.now_ms))
        for pick in picks:
            self.live[pick.slot.id] = pick
            self.started_ms[pick.slot.id] = self.now_ms
        return picks

    def winners(self):
        return [pick.job.tenant for pick in self.dispatch()]

    def heartbeat(self, pick, cpu, wall=None):
        cpu_ms, wall_ms = round(cpu * 1_000), round((wall or cpu) * 1_000)
        return self.scheduler.heartbeat(pick.job.tenant, pick.booking, cpu_ms, wall_ms, self.now_ms)

    def finish(self, pick, cpu=60, outcome=Outcome.COMPLETED, wall=None):
        """Returns the charge."""
        del self.live[pick.slot.id]
        cpu_ms = round(cpu * 1_000)
        wall_ms = None if outcome is Outcome.UNSTARTED else round((wall or cpu) * 1_000)
        return (
            self.scheduler.finish(pick.job.tenant, pick.booking, outcome, cpu_ms, wall_ms, self.now_ms)
            / 1_000
        )

    def running(self, stopping=(), preemptions=lambda job: 0, unstarted=()):
        return [
            Running(
                slot,
                pick.job.tenant,
                pick.booking,
                self.started_ms[slot],
                preemptions(pick.job),
                slot in stopping,
                slot not in unstarted,
            )
            for slot, pick in self.live.items()
        ]

    def preempt(self, **state):
        return self.scheduler.preempt(self.running(**state), self.now_ms)

    def usage(self, tenant):
        return usage_ms(self.rules, self.scheduler.account(tenant), self.now_ms) / 1_000

    def weight(self, tenant):
        return weight(self.rules, self.terms[tenant], self.scheduler.account(tenant), self.now_ms) / ONE

    def tag(self, tenant, size="sm"):
        return self.scheduler.account(tenant).finish_tags[size]
