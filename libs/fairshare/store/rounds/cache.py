"""What a process knows of the state that the scheduler lock guards.

A dispatcher keeps one cache for as long as its connection lasts and follows `store.changes`, so a
busy round reads next to nothing. Everyone else starts each round with an empty one. A cache whose
round did not commit holds changes that never happened, and must be thrown away.
"""

from collections.abc import Iterable
from typing import Self
from uuid import uuid4

import msgspec

from fairshare.config.rules import rules, terms
from fairshare.core.model import Group, Slot
from fairshare.core.rests import Rests
from fairshare.core.scheduler import Scheduler
from fairshare.store import changes
from fairshare.store.changes import Change, Cursor
from fairshare.store.database import Connection
from fairshare.store.policy import Catalog, load_catalog
from fairshare.store.rounds import reads
from fairshare.store.rounds.lanes import Lanes
from fairshare.store.rounds.reads import FleetAgent, Opening
from fairshare.store.rounds.records import Lease, Tenant

_decode_groups = msgspec.json.Decoder(dict[str, Group]).decode

_TRIM_EVERY_MS = 60_000


class Cache:
    def __init__(self, catalog: Catalog, rests: Rests, now_ms: int, origin: str | None = None) -> None:
        self.catalog = catalog
        self.rests, self.rests_version_stored = rests, rests.version
        self.origin = origin or uuid4().hex
        """Marks this process's notifications, so that it can ignore them."""
        self.scheduler = Scheduler(rules(catalog.policy, catalog.job_types), {})
        self.groups_stored = ""
        self.tenants: dict[int, Tenant] = {}
        self.leases: dict[int, Lease | None] = {}
        self.agents: dict[int, FleetAgent] | None = None
        self.slots: dict[int, Slot] = {}
        self.agent_of_slot: dict[int, str] = {}
        self.barred_for: tuple[object, object, int] | None = None
        """The fleet, the rests and their version, for which the scheduler's bars were last set."""
        self.lanes: Lanes | None = None
        self._outdated_tenants: set[int] = set()
        """In the scheduler, with an old account or, if missing from `tenants`, an old plan."""
        self._cursor: Cursor | None = None
        self._read_at_ms = self._trimmed_at_ms = now_ms

    @classmethod
    async def caught_up(cls, connection: Connection, cache: Self | None) -> tuple[Self, Opening]:
        """`cache`, brought up to date, or a new one where that is not possible. Hold the lock."""
        opening = await reads.opening(connection, cache._cursor if cache else None)
        if cache is None or cache._cannot_follow(opening):
            catalog, rests = await load_catalog(connection), await reads.rests(connection)
            cache = cls(catalog, rests, opening.now_ms, cache.origin if cache else None)
        else:
            for change in opening.changes:
                cache._follow(change)
            if any(change.rests for change in opening.changes):
                cache.rests, cache.rests_version_stored = await reads.rests(connection), 0
            cache._trim(opening.now_ms)
        cache._cursor, cache._read_at_ms = opening.cursor, opening.now_ms
        if opening.groups != cache.groups_stored:
            cache.scheduler.groups, cache.groups_stored = _decode_groups(opening.groups), opening.groups
        return cache, opening

    def _cannot_follow(self, opening: Opening) -> bool:
        away_too_long = abs(opening.now_ms - self._read_at_ms) > changes.KEEP_SECONDS * 1000 // 2
        return away_too_long or any(change.settings for change in opening.changes)

    def _follow(self, change: Change) -> None:
        if self.lanes:
            self.lanes.lost(change.taken)
            for place in change.lanes:
                self.lanes.gained(place)
        for tenant in change.tenants:
            if self.tenants.pop(tenant, None):
                self._outdated_tenants.add(tenant)
        self._outdated_tenants.update(filter(self.tenants.__contains__, change.accounts))
        for slot_id in change.slots:
            self.leases.pop(slot_id, None)
        if change.fleet:
            self.agents = None

    def _trim(self, now_ms: int) -> None:
        """Keep memory in step with the tenants that have work, not with all that ever had."""
        if abs(now_ms - self._trimmed_at_ms) < _TRIM_EVERY_MS:
            return
        self._trimmed_at_ms = now_ms
        for tenant in [*self.tenants, *self._outdated_tenants]:
            if not self.scheduler.has_jobs(tenant):
                self.scheduler.forget(tenant)
                self.tenants.pop(tenant, None)
                self._outdated_tenants.discard(tenant)
        self.leases = {
            slot_id: lease for slot_id, lease in self.leases.items() if lease or slot_id in self.slots
        }

    async def load_tenants(self, connection: Connection, ids: Iterable[int]) -> None:
        wanted = set(ids)
        if missing := {tenant for tenant in wanted if tenant not in self.tenants}:
            policy = self.catalog.policy
            for tenant, name, plan, account in await reads.tenants(connection, missing):
                if plan.tier not in policy.tiers:
                    # Settings change without the lock, so the tier may be newer than this round.
                    policy = (await load_catalog(connection)).policy
                known = self.tenants[tenant] = Tenant(name, plan.tier, terms(policy, plan))
                self.scheduler.set_tenant(tenant, known.terms, account)
            self._outdated_tenants -= missing
        if not wanted.isdisjoint(self._outdated_tenants):
            # All of them, since the picks that follow in this round would read the rest.
            outdated = {tenant for tenant in self._outdated_tenants if tenant in self.tenants}
            for tenant, account in await reads.accounts(connection, outdated):
                self.scheduler.set_tenant(tenant, self.tenants[tenant].terms, account)
            self._outdated_tenants -= outdated

    async def load_leases(self, connection: Connection, slot_ids: Iterable[int]) -> None:
        if missing := {slot_id for slot_id in slot_ids if slot_id not in self.leases}:
            self.leases.update(dict.fromkeys(missing))
            self.leases.update((lease.slot_id, lease) for lease in await reads.leases(connection, missing))

    async def load_fleet(self, connection: Connection) -> dict[int, FleetAgent]:
        if self.agents is None:
            self.agents = await reads.fleet(connection)
            self.slots = self.scheduler.set_fleet(agent.slots for agent in self.agents.values())
            self.agent_of_slot = {
                slot: agent.name for agent in self.agents.values() for slot, _ in agent.slots
            }
        return self.agents

    async def load_queue(self, connection: Connection) -> Lanes:
        """Everything that a pick may look at."""
        if self.lanes is None:
            await changes.drop_restored(connection)
            self.lanes = Lanes(self.scheduler)
            for head in await reads.lane_heads(connection):
                self.lanes.gained(head)
        await self.load_tenants(connection, self._outdated_tenants)
        if self.lanes.dry:
            await self.lanes.refill(connection, lambda ids: self.load_tenants(connection, ids))
        return self.lanes
