"""Gauges about the whole system, read from Postgres.

Every reaper reports all of them, so a query takes `max by (...)` over the replicas before it adds anything.
"""

import asyncio
import heapq
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any, get_args

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fairshare.core.usage import usage_ms
from fairshare.pool import Contender, Pool, read_pool
from fairshare.store import standing
from fairshare.store.database import Connection, Database
from fairshare.store.deliveries import outbox_lag_seconds
from fairshare.store.job_search import search_snapshot
from fairshare.store.policy import load_catalog
from fairshare.store.workers import SlotState, WorkerState, count_workers
from fairshare_reaper.backlog import Depths, Reason, backlog_of, needs_counting

BUSIEST_TENANTS = 20
_CAUSE_CHARACTERS = 300

_REST_FACTOR = 9
"""After a survey it rests at least this many times as long, so surveys take a tenth of the time at most."""


class Surveyor(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._gauges: list[GaugeMetricFamily] = []
        self._rest_until = 0.0
        REGISTRY.register(self)

    def collect(self) -> list[GaugeMetricFamily]:
        return self._gauges

    async def survey_once(self) -> bool:
        started = time.monotonic()
        if started < self._rest_until:
            return False
        try:
            # In a thread, since work on a large pool would stall this loop's rounds while they hold the lock.
            self._gauges = await asyncio.to_thread(lambda: asyncio.run(self._survey()))
        except Exception:
            self._gauges = []  # An old figure could hide another replica's true one behind `max`.
            raise
        seconds = time.monotonic() - started
        self._gauges.append(
            _gauge("survey_seconds", "How long these gauges took to read.", "", {(): seconds})
        )
        self._rest_until = time.monotonic() + _REST_FACTOR * seconds
        return False

    async def _survey(self) -> list[GaugeMetricFamily]:
        async with self._database.session() as connection:
            return await survey(connection)


async def survey(connection: Connection) -> list[GaugeMetricFamily]:
    catalog = await load_catalog(connection)
    lag_seconds = await outbox_lag_seconds(connection)
    agents = await count_workers(connection, catalog.policy.scheduler.heartbeat_interval_seconds)
    async with search_snapshot(connection):
        await standing.allow_pauses(connection)
        pool = await read_pool(connection, catalog)
        uncounted = [tenant.id for tenant in pool.tenants.values() if needs_counting(pool, tenant)]
        depths = await standing.count_lanes(connection, uncounted)
    due = pool.slots_due()
    return [
        _gauge("outbox_lag_seconds", "How far webhook delivery is behind.", "", {(): lag_seconds}),
        _gauge("agents", "Agents by state.", "state", {s: agents.get(s, 0) for s in get_args(WorkerState)}),
        _faults(pool),
        *_slots(pool),
        *_queue(pool, depths),
        *_tiers(pool, due),
        *_busiest(pool, depths, due),
    ]


def _faults(pool: Pool) -> GaugeMetricFamily:
    """Up to when it was last seen, so that one failure with no job after it raises no alert."""
    seconds = {
        (f.type, f.cause[:_CAUSE_CHARACTERS]): (f.seen_at_ms - f.since_ms) / 1000 for f in pool.faults()
    }
    return _gauge(
        "type_fault_seconds", "How long a fault has kept a type from starting.", "type cause", seconds
    )


def _slots(pool: Pool) -> Iterator[GaugeMetricFamily]:
    sizes = pool.rules.sizes
    states = _zeros(product(sizes, get_args(SlotState)))
    states.update((slot.size, slot.state) for slot in pool.slots)
    yield _gauge("slots", "Slots that take work or still have some.", "size state", states)
    fitting = {size: sum(len(pool.open_slots[group]) for group in pool.fitting(size)) for size in sizes}
    yield _gauge("fitting_slots", "Slots that take work, of this size or larger.", "size", fitting)
    reserved = {name: size.headroom + size.express_slots for name, size in sizes.items()}
    yield _gauge(
        "reserved_slots", "Headroom and express slots, which may idle while jobs wait.", "size", reserved
    )


def _queue(pool: Pool, depths: Depths) -> Iterator[GaugeMetricFamily]:
    tiers, sizes = pool.catalog.policy.tiers, pool.rules.sizes
    runnable, waiting, queued = _zeros(sizes), _zeros(tiers), _zeros(product(tiers, get_args(Reason)))
    oldest = dict.fromkeys(product(tiers, sizes), 0.0)
    for tenant in pool.tenants.values():
        tier, backlog = tenant.tier, backlog_of(pool, tenant, depths)
        waiting[tier] += backlog.reasons["slot"] > 0
        for size, count in backlog.runnable.items():
            runnable[size] += count
        for reason, count in backlog.reasons.items():
            queued[tier, reason] += count
        for size, waited_ms in backlog.waited_ms.items():
            oldest[tier, size] = max(oldest[tier, size], waited_ms / 1000)
    yield _gauge("runnable_jobs", "Jobs that would start now, given slots.", "size", runnable)
    yield _gauge("waiting_tenants", "Tenants with a runnable job.", "tier", waiting)
    yield _gauge("queued_jobs", "Queued jobs, by what they wait for.", "tier waiting_for", queued)
    yield _gauge(
        "oldest_ready_seconds", "The longest wait of a job that lacks only a slot.", "tier size", oldest
    )


def _tiers(pool: Pool, due: Counter[int]) -> Iterator[GaugeMetricFamily]:
    held, owed = _zeros(pool.catalog.policy.tiers), _zeros(pool.catalog.policy.tiers)
    for tenant in pool.tenants.values():
        held[tenant.tier] += tenant.running
        owed[tenant.tier] += due[tenant.id]
    yield _gauge("tier_slots", "Slots that the tier's tenants hold.", "tier", held)
    yield _gauge("tier_slots_due", "Their entitlement, in slots.", "tier", owed)


def _busiest(pool: Pool, depths: Depths, due: Counter[int]) -> Iterator[GaugeMetricFamily]:
    def claim(tenant: Contender) -> tuple[float, int, int]:
        """By what it is due too, so that a tenant that gets nothing is not left out for that."""
        return max(tenant.running, due[tenant.id]), tenant.queued, -tenant.id

    top = {(t.name, t.tier): t for t in heapq.nlargest(BUSIEST_TENANTS, pool.tenants.values(), key=claim)}

    def gauge(name: str, meaning: str, values: Iterable[float]) -> GaugeMetricFamily:
        return _gauge(f"tenant_{name}", meaning, "tenant tier", dict(zip(top, values, strict=True)))

    tenants = top.values()
    yield gauge("slots", "Slots that it holds.", (t.running for t in tenants))
    yield gauge("slots_due", "Its entitlement, in slots.", (due[t.id] for t in tenants))
    yield gauge("weight", "Its weight after recent usage.", (t.weight_now for t in tenants))
    usage = (usage_ms(pool.rules, t.account, pool.now_ms) / 1000 for t in tenants)
    yield gauge("usage_cpu_seconds", "Its recent usage, which decays.", usage)
    reasons = {key: backlog_of(pool, tenant, depths).reasons for key, tenant in top.items()}
    queued = {(*key, why): reasons[key][why] for key in top for why in get_args(Reason)}
    yield _gauge("tenant_queued_jobs", "Its jobs, by what they wait for.", "tenant tier waiting_for", queued)


def _zeros(keys: Iterable[Any]) -> Counter[Any]:
    return Counter(dict.fromkeys(keys, 0))


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"fairshare_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family
