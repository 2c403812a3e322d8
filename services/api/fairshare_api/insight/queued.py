"""One queued job's place in the pool: what holds it back, and the inputs of its forecast."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from statistics import fmean
from typing import TypeVar

from fairshare.core.charging import estimate_ms
from fairshare.core.fixed import ONE, span
from fairshare.core.model import Group
from fairshare.core.ranking import SPREAD
from fairshare.core.usage import handicap
from fairshare.pool import Contender, Pool
from fairshare.store.standing import COUNTED_AHEAD, OwnLane, PoolSlot, Subject
from fairshare_api.insight import forecast
from fairshare_api.insight.forecast import Flow, Openings

Item = TypeVar("Item")

_SAMPLE = 64
"""A forecast looks at this many slots and rivals, each standing for its part of the rest."""
_SHORTEST_ARRIVAL_WINDOW_MS = 1_000


class Reason(StrEnum):
    TENANT_PAUSED = "tenant_paused"
    TYPE_PAUSED = "type_paused"
    RUN_AT = "run_at"
    BACKOFF = "backoff"
    NO_SLOT_OF_SIZE = "no_slot_of_size"
    CANNOT_START = "cannot_start"
    CAP_REACHED = "cap_reached"
    INFLIGHT_CAP_REACHED = "inflight_cap_reached"
    OWN_JOBS_AHEAD = "own_jobs_ahead"
    SLOTS_BUSY = "slots_busy"
    HEADROOM = "headroom"
    EXPRESS_ONLY = "express_only"
    NEXT = "next"
    STARTING = "starting"
    RUNNING = "running"
    ENDED = "ended"


class Place:
    def __init__(self, pool: Pool, tenant: Contender, subject: Subject, lanes: list[OwnLane]) -> None:
        self._pool, self._tenant, self._subject, self._job = pool, tenant, subject, subject.job
        self._groups = pool.fitting(self._job.size, self._job.type)
        home = next(iter(self._groups), None)
        # Jobs that cannot start, or that wait for other slots, hold nothing up.
        self._lanes = [
            lane
            for lane in lanes
            if lane.ahead and home and pool.home(tenant.id, lane.type, lane.size) == home
        ]
        self.counted_all = all(lane.ahead < COUNTED_AHEAD for lane in self._lanes)
        self.jobs_ahead = sum(lane.ahead for lane in self._lanes)
        if not self.counted_all:
            self.jobs_ahead = max(self.jobs_ahead, self._interpolated_ahead())

    def reasons(self) -> Iterator[Reason]:
        """All that apply, the one that would outlast the others first."""
        tenant, job = self._tenant, self._job
        if tenant.terms.paused:
            yield Reason.TENANT_PAUSED
        if self._pool.rules.types[job.type].paused:
            yield Reason.TYPE_PAUSED
        if self._pool.is_broken(job):
            yield Reason.CANNOT_START
            return
        if job.ready_at_ms > self._subject.now_ms:
            yield Reason.RUN_AT if self._subject.last_outcome is None else Reason.BACKOFF
        if not self._groups:
            yield Reason.NO_SLOT_OF_SIZE
            return
        if tenant.terms.max_running is not None and tenant.running >= tenant.terms.max_running:
            yield Reason.CAP_REACHED
        limit_ms = tenant.terms.max_inflight_ms
        if limit_ms and tenant.running and tenant.account.inflight_ms + self._booked_ms() > limit_ms:
            yield Reason.INFLIGHT_CAP_REACHED
        if self.jobs_ahead:
            yield Reason.OWN_JOBS_AHEAD
        yield from self._why_no_free_slot()

    def fault(self) -> str | None:
        """What keeps the job's type from starting, for its tenant or on any agent that fits it."""
        pool, job = self._pool, self._job
        agents = {slot.agent_id for size in pool.fitting(job.size) for slot in pool.open_slots[size]}
        return pool.breakage.of_tenant(job.type, job.tenant) or pool.breakage.of_agents(job.type, agents)

    def wait_ms(self) -> float | None:
        """None while only an operator can let the job start."""
        pool, tenant, job = self._pool, self._tenant, self._job
        if tenant.terms.paused or pool.home(tenant.id, job.type, job.size) is None:
            return None
        own = self._own_flow()
        slots, copies = _sample(self._usable_slots())
        openings = Openings([self._free_in_ms(slot) for slot in slots], copies)
        wait = forecast.wait_ms(own, self._rivals(), openings, self._cap_units(own.cap))
        return max(wait, job.ready_at_ms - self._subject.now_ms)

    def _why_no_free_slot(self) -> Iterator[Reason]:
        kept = []
        for size in self._groups:
            free = [slot for slot in self._sound_slots(size) if slot.state == "idle"]
            if free and not any(map(self._may_take, free)):
                kept.append(Reason.EXPRESS_ONLY)
            elif free and len(free) <= self._headroom(size) and size in self._tenant.account.held:
                kept.append(Reason.HEADROOM)
            elif free:
                return
        yield from dict.fromkeys(kept or [Reason.SLOTS_BUSY])

    def _sound_slots(self, size: str) -> list[PoolSlot]:
        barred = self._pool.breakage.barred
        return [slot for slot in self._pool.open_slots[size] if self._job.type not in barred[slot.agent_id]]

    def _headroom(self, size: str) -> int:
        return self._pool.rules.sizes[size].headroom

    def _booked_ms(self, size: str | None = None) -> int:
        job, account = self._job, self._tenant.account
        size = size or self._groups[0]
        return estimate_ms(self._pool.rules, account, job.type, size, job.declared_ms, job.timeout_ms)

    def _may_take(self, slot: PoolSlot) -> bool:
        if slot.id not in self._pool.express:
            return True
        limit_ms = self._pool.rules.sizes[slot.size].express_ms or 0
        return not self._job.overran and self._booked_ms(slot.size) < limit_ms

    def _interpolated_ahead(self) -> int:
        first, last = min(lane.first_seq for lane in self._lanes), max(lane.last_seq for lane in self._lanes)
        part = (self._job.enqueue_seq - first) / (last - first) if last > first else 1
        return round((self._tenant.queued - 1) * min(max(part, 0), 1))

    def _usable_slots(self) -> list[PoolSlot]:
        """Its own group's, and those of larger groups for which nobody waits."""
        home, *larger = self._groups
        usable = []
        for size in [home, *(size for size in larger if not self._pool.waiting[size])]:
            slots = list(filter(self._may_take, self._sound_slots(size)))
            if self._headroom(size) and (self.jobs_ahead or size in self._tenant.account.held):
                slots.sort(key=lambda slot: slot.state == "idle")
                del slots[max(len(slots) - self._headroom(size), 1) :]
            usable += slots
        return usable

    def _free_in_ms(self, slot: PoolSlot) -> float:
        holder, booking = self._pool.tenants.get(slot.tenant_id or 0), slot.booking
        if holder is None or booking is None or slot.assigned_at_ms is None:
            return 0
        cost_ms = self._pool.cost_ms(holder, booking.type, booking.group, booking.declared_ms)
        elapsed_ms = self._pool.now_ms - slot.assigned_at_ms
        return forecast.remaining_ms(self._pool.slot_ms(holder, cost_ms), elapsed_ms)

    def _cap_units(self, cap: int | None) -> Openings | None:
        if cap is None or self._tenant.running + self.jobs_ahead < cap:
            return None
        held, copies = _sample([slot for slot in self._pool.slots if slot.tenant_id == self._tenant.id])
        units = max(round(cap / copies), 1)
        ends = sorted(map(self._free_in_ms, held))[-units:]
        sampled, more_copies = _sample(ends + [0.0] * (units - len(ends)))
        return Openings(sampled, copies * more_copies)

    def _own_flow(self) -> Flow:
        pool, tenant, job = self._pool, self._tenant, self._job
        costs = [
            fmean(pool.cost_ms(tenant, lane.type, lane.size, declared) for declared in lane.declared_ms)
            for lane in self._lanes
        ]
        if not costs:
            return self._flow(tenant, pool.cost_ms(tenant, job.type, job.size, job.declared_ms), 0, 1)
        return self._flow(tenant, fmean(costs, [lane.ahead for lane in self._lanes]), self.jobs_ahead, 1)

    def _rivals(self) -> list[Flow]:
        """Those that wait for the group, and those that are in its slots and may send more."""
        pool, home = self._pool, self._groups[0]
        flows = {}
        slots, copies = _sample(pool.open_slots[home])
        for slot in slots:
            if (tenant := pool.tenants.get(slot.tenant_id or 0)) and slot.booking and not tenant.heads:
                cost_ms = pool.cost_ms(tenant, slot.booking.type, home, slot.booking.declared_ms)
                flows[tenant.id] = self._flow(tenant, cost_ms, 0, max(copies / max(tenant.running, 1), 1))
        waiting, copies = _sample(pool.waiting[home])
        for tenant, job in waiting:
            cost_ms = pool.cost_ms(tenant, job.type, job.size, job.declared_ms)
            flows[tenant.id] = self._flow(tenant, cost_ms, tenant.queued, copies)
        flows.pop(self._tenant.id, None)
        return list(flows.values())

    def _flow(self, tenant: Contender, cost_ms: float, jobs: int, copies: float) -> Flow:
        pool, home, terms = self._pool, self._groups[0], tenant.terms
        group = pool.groups.get(home, Group())
        lead = tenant.account.finish_tags.get(home, 0) - group.clock
        # What the ranking adds to a start tag, for a slot at the middle position.
        setback_ms = group.typical_ms * handicap(pool.rules, terms, tenant.account, pool.now_ms) / ONE
        if pool.rules.spread:
            setback_ms += min(cost_ms, pool.rules.spread_cap_ms) * SPREAD / 4
        caps = [terms.max_running, terms.max_inflight_ms and max(int(terms.max_inflight_ms / cost_ms), 1)]
        return Flow(
            start=max(lead, 0) / span(1, ONE) + setback_ms * ONE / tenant.weight,
            stride=cost_ms * ONE / tenant.weight,
            slot_ms=max(pool.slot_ms(tenant, cost_ms), 1),
            jobs=jobs,
            jobs_per_ms=self._arrivals_per_ms(tenant),
            cap=min(filter(None, caps), default=None),
            copies=copies,
        )

    def _arrivals_per_ms(self, tenant: Contender) -> float:
        history = tenant.history
        if history is None or history.first_submit_ms is None:
            return 0
        window_ms = max(self._pool.now_ms - history.first_submit_ms, _SHORTEST_ARRIVAL_WINDOW_MS)
        return (history.submits - 1) / window_ms


def _sample(items: Sequence[Item]) -> tuple[Sequence[Item], float]:
    """Some of the items, and how many each stands for."""
    some = items[:: -(-len(items) // _SAMPLE) or 1]
    return some, len(items) / len(some) if some else 1
