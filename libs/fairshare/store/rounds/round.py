"""One round: the lifecycle's transitions, each with its charge, cap unit and event."""

import hashlib
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from time import perf_counter

from fairshare.backoff import backoff_seconds
from fairshare.core.lifecycle import FAILURES, Event, Outcome, State, Stop, advance, stop_after
from fairshare.core.model import Booking
from fairshare.core.rests import FREE_HAND_BACKS, PARKED_MS
from fairshare.store.database import Connection, transaction
from fairshare.store.rounds.cache import Cache
from fairshare.store.rounds.journal import FAILED_ROUNDS, Journal
from fairshare.store.rounds.plans import INDEXES_ONLY
from fairshare.store.rounds.reads import Opening
from fairshare.store.rounds.records import Ending, Job, Lease
from fairshare.store.rounds.writes import Writes, encode

_LOCK = "SELECT FROM scheduler_state WHERE id FOR UPDATE"

RENEW_AFTER_GRACE_MS = 30_000
"""An agent that has not stopped a container this long after the grace period loses the lease."""

_SURELY_LAUNCHED_MS = 2_000
"""A job whose program fails to launch is handed back sooner than this after its leave to start."""

_EVENT_TYPES = {state: f"job.{state}" for state in State}

_STOP_ERRORS = {
    Stop.USER: "cancelled",
    Stop.TIMEOUT: "ran past its timeout",
    Stop.CPU_CAP: "passed its size's CPU cap",
    Stop.PREEMPTED: "preempted for a tenant under its share",
    Stop.OVERRUN: "ran too long for an express slot",
    Stop.DRAIN: "its agent shut down",
}


@asynccontextmanager
async def open_round(connection: Connection, cache: Cache | None = None) -> AsyncIterator["Round"]:
    """Take the scheduler lock, and commit on leaving. Tell nobody of a result before that.

    `cache` is that of the connection's previous round, if it has had `plans.Replanner` started on it.
    """
    asked = perf_counter()
    try:
        async with transaction(connection, f"BEGIN; {'' if cache else INDEXES_ONLY} {_LOCK}"):
            locked = perf_counter()
            # A statement of its own, whose snapshot and clock date from after the wait for the lock.
            round_ = Round(connection, *await Cache.caught_up(connection, cache))
            yield round_
            await round_.flush()
    except Exception:
        FAILED_ROUNDS.inc()
        raise
    waited_ms, held_ms = (locked - asked) * 1000, (perf_counter() - locked) * 1000
    round_.journal.publish(round_.cache, round_.now_ms, waited_ms, held_ms)


class Round:
    def __init__(self, connection: Connection, cache: Cache, opening: Opening) -> None:
        self.connection = connection
        self.cache = cache
        self.opening = opening
        self.now_ms = opening.now_ms
        self.scheduler = cache.scheduler
        self.settings = cache.catalog.policy.scheduler
        self.writes = Writes()
        self.journal = Journal()
        self.next_due_ms = opening.next_due_ms
        self._ack_deadline_ms = self.now_ms + round(self.settings.assign_ack_timeout_seconds * 1000)
        self._lease_deadline_ms = self.now_ms + round(self.settings.lease_timeout_seconds * 1000)

    async def leases(self, slot_ids: Collection[int]) -> list[Lease]:
        """The leases on these slots, ready for the transitions below."""
        await self.cache.load_leases(self.connection, slot_ids)
        leases = [lease for slot_id in slot_ids if (lease := self.cache.leases[slot_id])]
        await self.cache.load_tenants(self.connection, [lease.job.tenant for lease in leases])
        return leases

    async def with_leases(self, jobs: Collection[tuple[Job, int | None]]) -> list[tuple[Job, Lease | None]]:
        """Jobs that were read with their slots' ids, each with its lease if it has one, ready as above."""
        await self.cache.load_tenants(self.connection, {job.tenant for job, _ in jobs})
        leases = await self.leases([slot_id for _, slot_id in jobs if slot_id is not None])
        queued = [(job, None) for job, slot_id in jobs if slot_id is None]
        return [*queued, *((lease.job, lease) for lease in leases)]

    async def leases_to_start(self, slot_ids: Collection[int]) -> None:
        """Cheaper than `leases` and enough for `start`, which needs an account only to end a lease."""
        await self.cache.load_leases(self.connection, slot_ids)
        leases = filter(None, map(self.cache.leases.get, slot_ids))
        if may_end := [
            lease.slot_id for lease in leases if lease.expires_at_ms <= self.now_ms or lease.job.start_by_ms
        ]:
            await self.leases(may_end)

    async def flush(self) -> dict[str, bytes]:
        """Store what has been decided so far; see `Writes.store`."""
        cache, writes, self.writes = self.cache, self.writes, Writes()
        self.journal.writes.append(writes)
        accounts = [
            (tenant, writes.dequeued.get(tenant, 0), encode(self.scheduler.account(tenant)))
            for tenant in self.scheduler.touched.union(writes.dequeued)
        ]
        self.scheduler.touched.clear()
        groups = encode(self.scheduler.groups)
        changed_groups, cache.groups_stored = groups if groups != cache.groups_stored else None, groups
        if (rests := cache.rests).version != cache.rests_version_stored:
            cache.rests_version_stored = rests.version
            writes.rests, writes.unparked, rests.unparked = encode(rests.stored), rests.unparked, {}
            if writes.unparked:
                self._due_at(min(writes.unparked.values()))
        assigned = await writes.store(self.connection, self.now_ms, cache.origin, accounts, changed_groups)
        if cache.lanes:
            for job in writes.queued:
                cache.lanes.gained(job.place)
        return assigned

    def fleet_changed(self) -> None:
        self.cache.agents = None
        self.writes.fleet_changed = self.writes.wake = True

    def assign(self, job: Job, slot_id: int, booking: Booking) -> Lease:
        self._leave_queue(job)
        self._move(job, State.ASSIGNED, job.attempt + 1)
        lease = Lease(
            job, slot_id, self.cache.agent_of_slot[slot_id], booking, self.now_ms, self._ack_deadline_ms
        )
        self.cache.leases[slot_id] = self.writes.slots[slot_id] = self.writes.moved[job.id] = lease
        self.journal.assigned.append(lease)
        return lease

    def cancel_queued(self, job: Job) -> None:
        self._end_queued(job, State.CANCELLED, Stop.USER, Ending(_STOP_ERRORS[Stop.USER]))

    def miss_start(self, job: Job, lease: Lease | None) -> None:
        """End a job that has not started by its deadline."""
        error = f"did not start within {(job.start_within_ms or 0) / 1000:,.10g} s (start_within_seconds)"
        features = (agent.features for agent in (self.cache.agents or {}).values())
        cause = self.cache.rests.cause_for(job.type, job.tenant)
        if cause := cause or self.scheduler.rules.why_unsupported(job.type, features):
            error += f": {cause}"
        if lease:
            self.end(lease, Event.MISS_START, Ending(error))
        else:
            self._end_queued(job, State.TIMED_OUT, None, Ending(error))

    def start(self, lease: Lease, image_digest: str | None) -> bool:
        """Let the container start. False if the lease was not renewed, so that it may not."""
        if advance(lease.job.state, Event.START) and lease.expires_at_ms > self.now_ms:
            if lease.job.start_by_ms is not None and lease.job.start_by_ms <= self.now_ms:
                self.miss_start(lease.job, lease)
                return False
            if self.cache.rests.tenants or lease.job.hand_backs:
                self.cache.rests.started(lease.trial, lease.job.hand_backs > 0, self.now_ms)
            self._move(lease.job, State.RUNNING, lease.job.attempt)
            lease.started_at_ms, lease.image_digest = self.now_ms, image_digest
            self.writes.moved[lease.job.id] = lease
        return self._renew(lease)

    def heartbeat(self, lease: Lease, cpu_ms: int, progress: bytes | None) -> bool:
        """Book what the attempt has used. False if the lease was not renewed."""
        if not self._renew(lease):
            return False
        if lease.started_at_ms is not None:
            wall_ms = self._measure(lease, self.now_ms - lease.started_at_ms, cpu_ms)
            if self.cache.rests.agents and wall_ms >= _SURELY_LAUNCHED_MS:
                self.cache.rests.ran(lease.trial)
            lease.progress = progress or lease.progress
            if stop := self.scheduler.heartbeat(
                lease.job.tenant, lease.booking, lease.cpu_ms, wall_ms, self.now_ms
            ):
                self.ask_stop(lease, stop)
        return True

    def expire(self, lease: Lease) -> bool:
        """End the attempt if its deadline has passed."""
        if lease.expires_at_ms > self.now_ms:
            return False
        started = lease.started_at_ms is not None
        return self.end(
            lease, Event.LOSE, Ending("its agent stopped reporting" if started else "never acknowledged")
        )

    def ask_stop(self, lease: Lease, reason: Stop) -> None:
        """Ask a running attempt to stop. A repeat does not restart the grace period."""
        job, stop = lease.job, stop_after(lease.stop, reason)
        if job.state is not State.RUNNING or stop is lease.stop:
            return
        lease.stop, lease.stop_asked_at_ms = stop, lease.stop_asked_at_ms or self.now_ms
        self.writes.stored.setdefault(job.id, (job.state, job.attempt))
        self.writes.slots[lease.slot_id] = self.writes.moved[job.id] = lease
        self.writes.events.append((job.tenant, job.id, job.attempt, "job.cancel_requested"))
        self.writes.wake = True

    def hand_back(self, lease: Lease, cause: str, *, may_be_the_job: bool) -> bool:
        """End an attempt whose program could not start, and rest what may be to blame; see `core.rests`."""
        job, rests, ending = lease.job, self.cache.rests, Ending(cause)
        if lease.started_at_ms is not None:
            lease.started_at_ms, lease.cpu_ms = None, 0
            self.writes.unstarted.append((job.id,))
        if not may_be_the_job:
            rests.agent_failed(lease.trial, cause, self.definition_of(job.type), self.now_ms)
            return self.end(lease, Event.HAND_BACK, ending)
        counts = rests.job_failed(lease.trial, cause, self.definition_of(job.type), self.now_ms)
        # The first is always noted, so that a later start shows that such faults pass.
        if counts or not job.hand_backs:
            job.hand_backs += 1
            if job.hand_backs > FREE_HAND_BACKS:
                ending.error = f"{cause}, while other jobs of its type started"
                return self.end(lease, Event.FAIL, ending)
            ending.wasted_slot = job.hand_backs > 1
        rests.park(lease.trial, job.hand_backs, self.now_ms)
        ending.retry_after_ms = PARKED_MS
        return self.end(lease, Event.HAND_BACK, ending)

    def definition_of(self, job_type: str) -> str:
        """A digest that changes when the type is edited."""
        definition = self.cache.catalog.job_types[job_type].model_dump_json()
        return hashlib.sha256(definition.encode()).hexdigest()[:16]

    def end(self, lease: Lease, event: Event, ending: Ending) -> bool:
        """End the attempt and free its slot. False if `event` does not apply to its state."""
        job, job_type = lease.job, self.cache.catalog.job_types[lease.job.type]
        if event is Event.OUTGROW and not job_type.escalate:
            event = Event.FAIL
        permanent = ending.permanent or ending.exit_code in job_type.permanent_exit_codes
        next_size = (
            None if event is Event.COMPLETE else self.scheduler.next_size(job.type, lease.booking.group)
        )
        step = advance(
            job.state,
            event,
            stop=lease.stop,
            may_retry=job.failures + 1 < job.max_attempts and not permanent,
            may_grow=next_size is not None,
        )
        if step is None:
            return False
        state, outcome = step
        assert outcome is not None
        stop = Stop.USER if event is Event.CANCEL else lease.stop
        if stop and outcome is not Outcome.COMPLETED:
            ending.error, ending.error_code, ending.retry_after_ms = _STOP_ERRORS[stop], None, None
        ending.progress = ending.progress or lease.progress
        if lease.started_at_ms is not None:
            job.hand_backs = 0
        if rests := self.cache.rests:
            if lease.started_at_ms is not None and outcome is not Outcome.LOST:
                rests.ran(lease.trial)
            rests.ended(lease.trial, self.now_ms)

        self._close_attempt(lease, outcome, ending)
        job.failures += outcome in FAILURES
        if state is State.QUEUED:
            self._requeue(job, outcome, next_size, ending.retry_after_ms)
            stop = ending.result = None
        self._settle(job, state, stop, lease.started_at_ms, lease.cpu_ms, ending)
        return True

    def bill(
        self, tenant: int, ended_at_ms: int, kind: tuple[str, str, str], amounts: tuple[int, int, int]
    ) -> None:
        """Add attempts, CPU and slot time to the total for a type, tier and outcome."""
        self.writes.billed.append((tenant, ended_at_ms, *kind, *amounts))

    def _renew(self, lease: Lease) -> bool:
        if self.expire(lease):
            return False
        if lease.started_at_ms is None:
            if self.now_ms - lease.assigned_at_ms > self.settings.pull_timeout_seconds * 1000:
                cause = "the image pull did not end within pull_timeout_seconds"
                self.hand_back(lease, cause, may_be_the_job=False)
                return False
            lease.expires_at_ms = self._ack_deadline_ms
        elif lease.stop_asked_at_ms is None or self.now_ms < self._last_renewal_ms(lease.stop_asked_at_ms):
            lease.expires_at_ms = max(lease.expires_at_ms, self._lease_deadline_ms)
        else:
            return False
        self.writes.slots[lease.slot_id] = lease
        return True

    def _last_renewal_ms(self, stop_asked_at_ms: int) -> float:
        return stop_asked_at_ms + self.settings.cancel_grace_seconds * 1000 + RENEW_AFTER_GRACE_MS

    def _measure(self, lease: Lease, elapsed_ms: int, reported_cpu_ms: int) -> int:
        """Take a report's CPU time as far as it is possible, and return the attempt's wall time."""
        wall_ms = max(0, elapsed_ms)
        possible_ms = self.scheduler.clamp_cpu(lease.booking.group, reported_cpu_ms, wall_ms)
        lease.cpu_ms = max(lease.cpu_ms, possible_ms)
        return wall_ms

    def _close_attempt(self, lease: Lease, outcome: Outcome, ending: Ending) -> None:
        job, tier = lease.job, self.cache.tenants[lease.job.tenant].tier
        wall_ms, unseen_ms, ended_at_ms = None, 0, self.now_ms
        if lease.expires_at_ms < ended_at_ms:
            # Its container was dead by the end of its lease, however long it took us to notice.
            ended_at_ms = max(lease.expires_at_ms, lease.started_at_ms or lease.assigned_at_ms)
        if lease.started_at_ms is not None:
            wall_ms = self._measure(lease, ended_at_ms - lease.started_at_ms, ending.cpu_ms)
            self.bill(job.tenant, ended_at_ms, (job.type, tier, outcome), (1, lease.cpu_ms, wall_ms))
            if outcome is Outcome.LOST and not ending.cpu_ms:
                renewed_at_ms = lease.expires_at_ms - (self._lease_deadline_ms - self.now_ms)
                unseen_ms = min(max(ended_at_ms - renewed_at_ms, 0), wall_ms)
        elif outcome is Outcome.FAILED or ending.wasted_slot:
            wall_ms = max(0, ended_at_ms - lease.assigned_at_ms)
        charged_ms = self.scheduler.finish(
            job.tenant, lease.booking, outcome, lease.cpu_ms, wall_ms, self.now_ms, unseen_ms
        )
        self.writes.attempts.append(
            (
                *(job.id, job.attempt, job.tenant, lease.assigned_at_ms, lease.started_at_ms),
                # Null stands for now, and costs nothing to send.
                None if ended_at_ms == self.now_ms else ended_at_ms,
                *(lease.cpu_ms, charged_ms, ending.peak_memory_bytes, ending.exit_code, ending.cpu_sampled),
                *(outcome, tier, lease.agent, lease.booking.group, lease.image_digest, ending.error),
                ending.error_code,
            )
        )
        self.cache.leases[lease.slot_id] = self.writes.slots[lease.slot_id] = None
        self.writes.moved.pop(job.id, None)
        self.journal.closed.append((lease, tier, outcome))
        self.writes.wake = True

    def _requeue(self, job: Job, outcome: Outcome, next_size: str | None, delay_ms: int | None) -> None:
        job.preemptions += outcome is Outcome.PREEMPTED
        job.overran |= outcome is Outcome.OVERRUN
        if outcome is Outcome.ESCALATED and next_size:
            job.size = next_size
        job.ready_at_ms = self.now_ms
        if delay_ms is not None:
            job.ready_at_ms += delay_ms
        elif outcome is Outcome.FAILED:
            job_type = self.cache.catalog.job_types[job.type]
            delay = backoff_seconds(
                job.failures, job_type.retry_backoff_seconds, job_type.retry_backoff_max_seconds
            )
            job.ready_at_ms += round(delay * 1000)
        if job.ready_at_ms > self.now_ms:
            self.writes.delayed.append(job)
            self._due_at(job.ready_at_ms)
        else:
            self.writes.queued.append(job)
        self.writes.dequeued[job.tenant] = self.writes.dequeued.get(job.tenant, 0) - 1

    def _due_at(self, due_ms: int) -> None:
        self.next_due_ms = min(due_ms, self.next_due_ms or due_ms)

    def _end_queued(self, job: Job, state: State, stop: Stop | None, ending: Ending) -> None:
        self._leave_queue(job)
        self.writes.undelayed.append((job.id,))
        self._settle(job, state, stop, None, 0, ending)

    def _leave_queue(self, job: Job) -> None:
        self.writes.taken.append(job.place)
        self.writes.dequeued[job.tenant] = self.writes.dequeued.get(job.tenant, 0) + 1

    def _move(self, job: Job, state: State, attempt: int) -> None:
        self.writes.stored.setdefault(job.id, (job.state, job.attempt))
        job.state, job.attempt = state, attempt
        self.writes.events.append((job.tenant, job.id, attempt, _EVENT_TYPES[state]))

    def _settle(
        self,
        job: Job,
        state: State,
        stop: Stop | None,
        started_at_ms: int | None,
        cpu_ms: int,
        ending: Ending,
    ) -> None:
        """Move a job to a state in which it has no slot."""
        self._move(job, state, job.attempt)
        self.writes.ended.append(
            (
                *(job.id, *self.writes.stored[job.id], state, stop),
                *(job.failures, job.preemptions, job.overran, job.size, job.ready_at_ms),
                *(started_at_ms, cpu_ms, ending.error, ending.result, ending.progress),
                *(ending.error_code, job.hand_backs or None),
            )
        )
        if job.batch_id and state is not State.QUEUED:
            self.writes.batches[job.batch_id] += 1
