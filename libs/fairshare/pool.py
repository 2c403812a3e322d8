"""One consistent picture of the slots and of the tenants that have work."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import dropwhile

from fairshare.breakage import Breakage, Fault
from fairshare.config.rules import rules, terms
from fairshare.core import fleet
from fairshare.core.charging import estimate_ms
from fairshare.core.fixed import ONE
from fairshare.core.model import Account, Group, QueuedJob, Terms
from fairshare.core.picking import closed_types, home_groups
from fairshare.core.rests import Rests
from fairshare.core.usage import weight
from fairshare.simulator.entitlement import Entitlement
from fairshare.store import standing
from fairshare.store.database import Connection
from fairshare.store.policy import Catalog
from fairshare.store.rounds import reads
from fairshare.store.standing import History, PoolAgent, PoolSlot
from fairshare.store.tenants import count_jobs

_HISTORIES = 200
"""How many tenants' own run times are read. The others are taken to be like those."""
_NO_TIMEOUT_MS = 2**53


@dataclass(slots=True)
class Contender:
    id: int
    name: str
    tier: str
    terms: Terms
    account: Account
    weight: int
    queued: int
    history: History | None
    heads: list[QueuedJob] = field(default_factory=list)
    """The first job of each of its lanes."""

    @property
    def running(self) -> int:
        return sum(self.account.held.values())

    @property
    def weight_now(self) -> float:
        return round(self.weight / ONE, 4)

    @property
    def base_weight(self) -> float:
        return round(self.terms.base_weight / ONE, 4)


class Pool:
    def __init__(
        self,
        catalog: Catalog,
        now_ms: int,
        groups: dict[str, Group],
        slots: list[PoolSlot],
        connected: dict[int, PoolAgent],
        rests: Rests,
    ) -> None:
        self.catalog = catalog
        self.rules = rules(catalog.policy, catalog.job_types)
        self.now_ms = now_ms
        self.groups = groups
        self.slots = slots
        self.tenants: dict[int, Contender] = {}
        self.with_delayed_jobs: set[int] = set()
        self.open_slots: dict[str, list[PoolSlot]] = {size: [] for size in self.rules.sizes}
        """Those that take work, by size."""
        agents = defaultdict(list)
        for slot in slots:
            if slot.takes_work and slot.size in self.open_slots:
                self.open_slots[slot.size].append(slot)
                agents[slot.agent_id].append((slot.id, slot.size))
        self.express = {id for id, slot in fleet.arrange(self.rules, agents.values()).items() if slot.express}
        self.breakage = Breakage(self.rules, rests, {id: connected[id] for id in agents}, now_ms)
        self._closed = closed_types(
            {(size, self.breakage.barred[id]) for id, own in agents.items() for _, size in own}
        )
        self._homes = home_groups(self.rules, self._closed)

    def fitting(self, size: str, job_type: str | None = None) -> list[str]:
        """The groups that can run a job of this size. It waits for the first; the rest may steal it."""
        sizes = dropwhile(size.__ne__, self.open_slots)
        return [name for name in sizes if name in self._closed and job_type not in self._closed[name]]

    def home(self, tenant: int, job_type: str, size: str) -> str | None:
        """The group for which a lane waits; None if its jobs cannot start."""
        return None if self.breakage.of_tenant(job_type, tenant) else self._homes.get((job_type, size))

    def is_broken(self, job: QueuedJob) -> bool:
        """Whether slots fit the job, and yet a fault keeps it from all of them."""
        is_barred = self.breakage.of_tenant(job.type, job.tenant) or not self.fitting(job.size, job.type)
        return bool(is_barred and self.fitting(job.size))

    def faults(self) -> list[Fault]:
        waiting = (job for tenant in self.tenants.values() for job in tenant.heads)
        return sorted(self.breakage.faults(waiting), key=lambda fault: (not fault.everywhere, fault.type))

    @cached_property
    def waiting(self) -> dict[str, list[tuple[Contender, QueuedJob]]]:
        """For each group, the tenants that wait for it, each with its next job."""
        found: dict[str, list[tuple[Contender, QueuedJob]]] = {size: [] for size in self.open_slots}
        for tenant in self.tenants.values():
            heads = {self.home(tenant.id, job.type, job.size): job for job in tenant.heads}
            for size, job in heads.items():
                if size and not tenant.terms.paused:
                    found[size].append((tenant, job))
        return found

    def slots_due(self) -> Counter[int]:
        """Each tenant's part of the busy slots: by weight now, up to what it can use."""
        due: Counter[int] = Counter()
        tenants = list(self.tenants.values())
        for size in self.open_slots:
            waiting = {tenant.id for tenant, _ in self.waiting[size]}
            entitlement = Entitlement([tenant.weight for tenant in tenants])
            for index, tenant in enumerate(tenants):
                held, more = tenant.account.held.get(size, 0), tenant.queued if tenant.id in waiting else 0
                if tenant.terms.max_running is not None:
                    more = min(more, max(tenant.terms.max_running - tenant.running, 0))
                entitlement.update(0, index, held + more, held)
            # Over one millisecond, due slot time is due slots.
            due.update({tenants[index].id: slots for index, slots in entitlement.close(1).items()})
        return due

    def cost_ms(self, tenant: Contender, job_type: str, size: str, declared_ms: int | None) -> int:
        """What a job should be charged. A tenant new to a type is taken to be like the others."""
        account = tenant.account if job_type in tenant.account.averages else self._everyone
        return estimate_ms(self.rules, account, job_type, size, declared_ms, _NO_TIMEOUT_MS)

    def slot_ms(self, tenant: Contender, cost_ms: float) -> float:
        """How long a job of that cost should hold its slot."""
        return cost_ms * (_slot_time_per_cost([tenant.history]) or self._usual_slot_time_per_cost)

    @cached_property
    def _everyone(self) -> Account:
        sums: dict[str, list[int]] = {}
        for tenant in self.tenants.values():
            for job_type, (actual, declared) in tenant.account.averages.items():
                before = sums.get(job_type, [0, 0])
                sums[job_type] = [before[0] + actual, before[1] + declared]
        return Account(averages=sums)

    @cached_property
    def _usual_slot_time_per_cost(self) -> float:
        return _slot_time_per_cost(tenant.history for tenant in self.tenants.values()) or 1


def _slot_time_per_cost(histories: Iterable[History | None]) -> float | None:
    known = [history for history in histories if history and history.charged_ms]
    return sum(h.slot_ms for h in known) / sum(h.charged_ms for h in known) if known else None


async def read_contenders(connection: Connection, pool: Pool, ids: Sequence[int]) -> dict[int, Contender]:
    counts = await count_jobs(connection, list(ids))
    histories = await standing.read_histories(connection, list(ids[:_HISTORIES]))
    found = {}
    for tenant_id, name, plan, account in await reads.tenants(connection, ids):
        if plan.tier in pool.catalog.policy.tiers:
            own = terms(pool.catalog.policy, plan)
            now = weight(pool.rules, own, account, pool.now_ms)
            queued, history = counts[tenant_id][0], histories.get(tenant_id)
            found[tenant_id] = Contender(tenant_id, name, plan.tier, own, account, now, queued, history)
    return found


async def read_pool(connection: Connection, catalog: Catalog) -> Pool:
    """Call it inside a `search_snapshot`."""
    now_ms, groups = await standing.read_clocks(connection)
    slots = await standing.read_slots(connection, catalog.policy.scheduler.heartbeat_interval_seconds)
    agents, rests = await standing.read_agents(connection), await reads.rests(connection)
    pool = Pool(catalog, now_ms, groups, slots, agents, rests)
    places = await reads.lane_heads(connection)
    heads = await reads.lane_jobs(connection, [(*place, 1) for place in places]) if places else []
    pool.with_delayed_jobs = set(await standing.tenants_with_delayed_jobs(connection))
    ids = [
        *(slot.tenant_id for slot in slots if slot.tenant_id),
        *(job.tenant for job in heads),
        *pool.with_delayed_jobs,
    ]
    pool.tenants = await read_contenders(connection, pool, list(dict.fromkeys(ids)))
    for job in heads:
        if job.tenant in pool.tenants:
            pool.tenants[job.tenant].heads.append(job)
    return pool
