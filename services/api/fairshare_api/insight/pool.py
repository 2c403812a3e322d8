"""One consistent picture of the slots and of the tenants that have work."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fairshare.config.rules import rules, terms
from fairshare.core import fleet
from fairshare.core.charging import estimate_ms
from fairshare.core.fixed import ONE
from fairshare.core.model import Account, Group, QueuedJob, Terms
from fairshare.core.usage import weight
from fairshare.store import standing
from fairshare.store.database import Connection, Database
from fairshare.store.job_search import search_snapshot
from fairshare.store.policy import Catalog
from fairshare.store.rounds import reads
from fairshare.store.standing import History, PoolSlot
from fairshare.store.tenants import count_jobs
from fairshare_api.batcher import Batcher
from fairshare_api.directory import Directory

_HISTORIES = 200
"""How many tenants' own run times are read. The others are taken to be like those."""
_ALWAYS_FRESH_ROWS = 50
_ROWS_PER_SECOND = 1_000
"""A picture with this many slots and tenants is kept for a second, which bounds the work of reading it."""
_STALE_FACTOR = 3
"""Up to this many times as old, it is still served while the next one is read."""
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
        self, catalog: Catalog, now_ms: int, groups: dict[str, Group], slots: list[PoolSlot]
    ) -> None:
        self.catalog = catalog
        self.rules = rules(catalog.policy, catalog.job_types)
        self.now_ms = now_ms
        self.groups = groups
        self.slots = slots
        self.tenants: dict[int, Contender] = {}
        self.open_slots: dict[str, list[PoolSlot]] = {size: [] for size in self.rules.sizes}
        """Those that take work, by size."""
        agents = defaultdict(list)
        for slot in slots:
            if slot.takes_work and slot.size in self.open_slots:
                self.open_slots[slot.size].append(slot)
                agents[slot.agent_id].append((slot.id, slot.size))
        self.express = {id for id, slot in fleet.arrange(self.rules, agents.values()).items() if slot.express}

    def fitting(self, size: str) -> list[str]:
        """The groups that can run a job of this size. It waits for the first; the rest may steal it."""
        sizes = list(self.open_slots)
        return [name for name in sizes[sizes.index(size) :] if self.open_slots[name]] if size in sizes else []

    def home(self, job_type: str, size: str) -> str | None:
        """The group for which a lane waits; None if its jobs cannot start."""
        kind = self.rules.types.get(job_type)
        return None if kind is None or kind.paused else next(iter(self.fitting(size)), None)

    @cached_property
    def waiting(self) -> dict[str, list[tuple[Contender, QueuedJob]]]:
        """For each group, the tenants that wait for it, each with its next job."""
        found: dict[str, list[tuple[Contender, QueuedJob]]] = {size: [] for size in self.open_slots}
        for tenant in self.tenants.values():
            heads = {self.home(job.type, job.size): job for job in tenant.heads}
            for size, job in heads.items():
                if size and not tenant.terms.paused:
                    found[size].append((tenant, job))
        return found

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


class PoolWatcher:
    """A small pool is read for each call. A large one is kept a while, and read again behind the caller."""

    def __init__(self, database: Database, directory: Directory) -> None:
        self._database = database
        self._directory = directory
        self._read = Batcher(self._read_for_all)
        self._kept: Pool | None = None
        self._read_at = self._lifetime_seconds = 0.0
        self._reading: asyncio.Future[Pool] | None = None

    async def pool(self) -> Pool:
        kept, age_seconds = self._kept, time.monotonic() - self._read_at
        # Another catalog may have types, tiers or pauses that the kept picture does not know.
        if (
            kept is None
            or kept.catalog is not self._directory.catalog
            or age_seconds > _STALE_FACTOR * self._lifetime_seconds
        ):
            return await self._read(None)
        if age_seconds > self._lifetime_seconds and (self._reading is None or self._reading.done()):
            self._reading = self._read(None)
            # If it fails, the picture ages until a caller has to wait, and that caller gets the error.
            self._reading.add_done_callback(lambda reading: reading.exception())
        return kept

    async def _read_for_all(self, calls: list[None]) -> list[Pool]:
        async with self._database.connection() as connection:
            pool = await _read_pool(connection, self._directory.catalog)
        rows = len(pool.slots) + len(pool.tenants)
        self._kept = pool if rows > _ALWAYS_FRESH_ROWS else None
        self._read_at, self._lifetime_seconds = time.monotonic(), rows / _ROWS_PER_SECOND
        return [pool] * len(calls)


async def _read_pool(connection: Connection, catalog: Catalog) -> Pool:
    async with search_snapshot(connection):
        now_ms, groups = await standing.read_clocks(connection)
        slots = await standing.read_slots(connection, catalog.policy.scheduler.heartbeat_interval_seconds)
        pool = Pool(catalog, now_ms, groups, slots)
        places = await reads.lane_heads(connection)
        heads = await reads.lane_jobs(connection, [(*place, 1) for place in places]) if places else []
        ids = [
            *(slot.tenant_id for slot in slots if slot.tenant_id),
            *(job.tenant for job in heads),
            *await standing.tenants_with_delayed_jobs(connection),
        ]
        pool.tenants = await read_contenders(connection, pool, list(dict.fromkeys(ids)))
    for job in heads:
        if job.tenant in pool.tenants:
            pool.tenants[job.tenant].heads.append(job)
    return pool
