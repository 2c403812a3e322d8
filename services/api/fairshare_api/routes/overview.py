"""The pool at a glance, for `fairshare top` and the console."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from fastapi import APIRouter

from fairshare.breakage import Fault
from fairshare.core.usage import usage_ms
from fairshare.pool import Contender, Pool
from fairshare_api.auth import ADMIN
from fairshare_api.parameters import PageSize, from_epoch_ms
from fairshare_api.state import Api

router = APIRouter(prefix="/v1/admin", tags=["workers"], dependencies=[ADMIN])

_MOST_LISTED = 1_000


@dataclass
class Holding:
    tenant: str
    slots: int


@dataclass
class GroupOverview:
    """`slots` counts those that take work or still have some. `tenants` has the largest holders."""

    size: str
    slots: int
    idle: int
    assigned: int
    running: int
    stopping: int
    waiting_tenants: int
    tenants: list[Holding]


@dataclass
class TenantOverview:
    """Shares are parts of the busy slots. The one due is by weight now, up to what the tenant can use."""

    name: str
    tier: str
    paused: bool
    weight: float
    base_weight: float
    usage_cpu_seconds: float
    running: int
    max_running: int | None
    queued: int
    share: float
    share_due: float


@dataclass
class TypeFault:
    """Something keeps a type's jobs from starting: on these workers, or for this many tenants.

    It is listed until a job gets past it, or for half an hour after `seen_at`.
    """

    type: str
    cause: str
    everywhere: bool
    workers: list[str]
    tenants: int
    since: datetime
    seen_at: datetime


@dataclass
class Overview:
    """As of `at`, which for a large pool is some seconds ago. `tenants` has the busiest first."""

    at: datetime
    running: int
    queued: int
    active_tenants: int
    groups: list[GroupOverview]
    tenants: list[TenantOverview]
    faults: list[TypeFault]


@router.get("/overview")
async def get_overview(api: Api, limit: PageSize = 50) -> Overview:
    whole = _overview(await api.pools.pool())
    groups = [replace(group, tenants=group.tenants[:limit]) for group in whole.groups]
    return replace(whole, groups=groups, tenants=whole.tenants[:limit])


@lru_cache(maxsize=1)
def _overview(pool: Pool) -> Overview:
    tenants = sorted(pool.tenants.values(), key=lambda t: (-t.running, -t.queued, t.name))
    busy = sum(tenant.running for tenant in tenants)
    due = pool.slots_due()
    return Overview(
        at=from_epoch_ms(pool.now_ms),
        running=busy,
        queued=sum(tenant.queued for tenant in tenants),
        active_tenants=len(tenants),
        groups=[_group(pool, size) for size in pool.open_slots],
        tenants=[_tenant(pool, t, due[t.id], busy or 1) for t in tenants[:_MOST_LISTED]],
        faults=[_fault(fault) for fault in pool.faults()[:_MOST_LISTED]],
    )


def _fault(fault: Fault) -> TypeFault:
    since, seen_at = from_epoch_ms(fault.since_ms), from_epoch_ms(fault.seen_at_ms)
    return TypeFault(fault.type, fault.cause, fault.everywhere, fault.agents, fault.tenants, since, seen_at)


def _group(pool: Pool, size: str) -> GroupOverview:
    slots = [slot for slot in pool.slots if slot.size == size]
    states = Counter(slot.state for slot in slots)
    holders = Counter(pool.tenants[slot.tenant_id].name for slot in slots if slot.tenant_id in pool.tenants)
    return GroupOverview(
        size,
        len(slots),
        states["idle"],
        states["assigned"],
        states["running"],
        states["stopping"],
        len(pool.waiting[size]),
        [Holding(name, count) for name, count in holders.most_common(_MOST_LISTED)],
    )


def _tenant(pool: Pool, tenant: Contender, slots_due: float, busy: int) -> TenantOverview:
    return TenantOverview(
        name=tenant.name,
        tier=tenant.tier,
        paused=tenant.terms.paused,
        weight=tenant.weight_now,
        base_weight=tenant.base_weight,
        usage_cpu_seconds=usage_ms(pool.rules, tenant.account, pool.now_ms) / 1_000,
        running=tenant.running,
        max_running=tenant.terms.max_running,
        queued=tenant.queued,
        share=round(tenant.running / busy, 4),
        share_due=round(slots_due / busy, 4),
    )
