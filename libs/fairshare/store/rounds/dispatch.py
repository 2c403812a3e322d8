"""Gives queued jobs to free slots, and makes room for tenants that have waited too long."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from fairshare.core.lifecycle import Stop
from fairshare.core.model import Running, Slot
from fairshare.store.rounds import reads
from fairshare.store.rounds.bars import refresh_bars
from fairshare.store.rounds.records import Job, Lease
from fairshare.store.rounds.round import Round

MAX_ASSIGNMENTS = 256
"""Bounds the payloads that one round holds in memory, and so the time for which it holds the lock."""

_MAX_RELEASES = 1_000


@dataclass(slots=True)
class Assignment:
    lease: Lease
    payload: bytes


async def dispatch(round_: Round, slot_ids: Collection[int]) -> list[Assignment]:
    """Pick for those of these slots that may be given work and hold no lease."""
    cache, connection = round_.cache, round_.connection
    await refresh_bars(round_)
    await cache.load_leases(connection, slot_ids)
    free = [slot for slot_id in slot_ids if (slot := cache.slots.get(slot_id)) and not cache.leases[slot_id]]
    if not free:
        return []
    if round_.writes.queued:
        # A job that this round requeued keeps its place ahead of its tenant's later ones.
        await round_.flush()
    leases: list[Lease] = []
    while await _pick_until_a_probe(round_, free, leases):
        await refresh_bars(round_)
        free = [slot for slot in free if not cache.leases[slot.id]]
    if cache.rests.tenants:
        cache.rests.recall_parked(round_.scheduler.has_jobs_of, round_.now_ms)
    payloads = await round_.flush()
    return [Assignment(lease, payloads[lease.job.id]) for lease in leases]


async def _pick_until_a_probe(round_: Round, free: list[Slot], leases: list[Lease]) -> bool:
    """Add to `leases`. True if it stopped at a probe, after which the bars are out of date."""
    cache, connection = round_.cache, round_.connection
    lanes, any_rests = await cache.load_queue(connection), bool(cache.rests)
    for pick in round_.scheduler.dispatch(free, round_.now_ms):
        job = cast(Job, pick.job)
        leases.append(round_.assign(job, pick.slot.id, pick.booking))
        lanes.shrank((job.tenant, job.type, job.size))
        is_probe = any_rests and cache.rests.assigned(leases[-1].trial, round_.now_ms)
        if len(leases) == MAX_ASSIGNMENTS:
            break
        if is_probe:
            return True
        if lanes.dry:
            await cache.load_queue(connection)
    return False


async def release_due(round_: Round) -> None:
    """Move jobs whose `run_at` or backoff has passed into their lanes."""
    if round_.next_due_ms is None or round_.next_due_ms > round_.now_ms:
        return
    # So that a backoff which this round began counts among those still to come.
    await round_.flush()
    ids, round_.next_due_ms = await reads.due_jobs(round_.connection, round_.now_ms, _MAX_RELEASES)
    for job, _ in await reads.unfinished_jobs(round_.connection, ids):
        round_.writes.queued.append(job)
    round_.writes.undelayed.extend((job_id,) for job_id in ids)
    round_.writes.wake = True


async def preempt(round_: Round) -> list[int]:
    """Ask attempts to stop for tenants that are due a slot, and return their slots."""
    if round_.settings.preempt_after_seconds is None:
        return []
    await round_.flush()
    await refresh_bars(round_)
    await round_.cache.load_queue(round_.connection)
    if not round_.scheduler.wants_preemption(round_.now_ms):
        return []
    # A slot of a drained or absent agent would never reach the waiter.
    held = round_.cache.slots.keys() & await reads.held_slots(round_.connection)
    leases = {lease.slot_id: lease for lease in await round_.leases(held)}
    running = [
        Running(
            slot=lease.slot_id,
            tenant=lease.job.tenant,
            booking=lease.booking,
            started_at_ms=lease.assigned_at_ms,
            preemptions=lease.job.preemptions,
            stopping=lease.stop is not None,
            started=lease.started_at_ms is not None,
        )
        for lease in leases.values()
    ]
    victims = round_.scheduler.preempt(running, round_.now_ms)
    for slot_id in victims:
        round_.ask_stop(leases[slot_id], Stop.PREEMPTED)
    return victims
