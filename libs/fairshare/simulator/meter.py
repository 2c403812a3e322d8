"""Measures a run as it goes: who held slots, who waited, and what was thrown away."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fairshare.core.lifecycle import Outcome
from fairshare.simulator.entitlement import Entitlement
from fairshare.simulator.setup import Setup


@dataclass(slots=True)
class Tally:
    """One tenant's figures."""

    waits_ms: "array[int]" = field(default_factory=lambda: array("q"))
    """For each job, from its submission to the start of its last attempt."""
    slot_ms: int = 0
    cpu_ms: int = 0
    due_ms: float = 0
    longest_without_ms: int = 0
    queued: int = 0
    held: int = 0
    without_since_ms: int = 0
    demand: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """Queued and running jobs of each size."""


class Meter:
    def __init__(self, setup: Setup) -> None:
        self.tallies = [Tally() for _ in setup.tenants]
        self.outcomes: Counter[Outcome] = Counter()
        self.busy_ms: Counter[str] = Counter()
        self.discarded_ms = 0
        """Slot time of attempts that were stopped and requeued."""
        self.idle_while_waiting_ms = 0
        self.refused = 0
        self.queued = 0
        self.began_ms = self.now_ms = setup.jobs[0].submit_ms
        self._free = sum(setup.slots.values())
        self._caps = [0 if tenant.terms.paused else tenant.terms.max_running for tenant in setup.tenants]
        weights = [tenant.terms.base_weight for tenant in setup.tenants]
        self._entitlements: dict[str, Entitlement] = defaultdict(lambda: Entitlement(weights))

    def advance(self, now_ms: int) -> None:
        self.idle_while_waiting_ms += min(self._free, self.queued) * (now_ms - self.now_ms)
        self.now_ms = now_ms

    def queue(self, tenant: int, size: str) -> None:
        tally = self.tallies[tenant]
        if not tally.queued and not tally.held:
            tally.without_since_ms = self.now_ms
        tally.queued += 1
        self.queued += 1
        self._entitle(tenant, size, 1, 0)

    def start(self, tenant: int, size: str) -> None:
        tally = self.tallies[tenant]
        self._note_gap(tally)
        tally.queued -= 1
        tally.held += 1
        self.queued -= 1
        self._free -= 1
        self._entitle(tenant, size, 0, 1)

    def release(self, tenant: int, size: str, slot_size: str, wall_ms: int, cpu_ms: int) -> None:
        tally = self.tallies[tenant]
        tally.held -= 1
        tally.without_since_ms = self.now_ms
        tally.slot_ms += wall_ms
        tally.cpu_ms += cpu_ms
        self.busy_ms[slot_size] += wall_ms
        self._free += 1
        self._entitle(tenant, size, -1, -1)

    def close(self) -> None:
        for tally in self.tallies:
            self._note_gap(tally)
        for entitlement in self._entitlements.values():
            for tenant, due_ms in entitlement.close(self.now_ms).items():
                self.tallies[tenant].due_ms += due_ms

    def _note_gap(self, tally: Tally) -> None:
        if tally.queued and not tally.held:
            tally.longest_without_ms = max(tally.longest_without_ms, self.now_ms - tally.without_since_ms)

    def _entitle(self, tenant: int, size: str, jobs_change: int, slots_change: int) -> None:
        demands, cap = self.tallies[tenant].demand, self._caps[tenant]
        demand = demands[size] = demands[size] + jobs_change
        wanted = demand if cap is None or demand < cap else cap
        self._entitlements[size].update(self.now_ms, tenant, wanted, slots_change)
