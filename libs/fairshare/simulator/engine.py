"""The discrete-event loop. It plays the dispatcher and the agents, and decides nothing itself.

A job uses its CPU evenly over its run, starts the moment it is picked, and exits the moment it is
asked to stop.
"""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from heapq import heappop, heappush, heapreplace
from itertools import count, islice

from fairshare.config.rules import to_ms
from fairshare.core import charging
from fairshare.core.fleet import check_fleet
from fairshare.core.lifecycle import Event, Outcome, State, Stop, advance
from fairshare.core.model import Account, Pick, QueuedJob, Running, Slot
from fairshare.simulator.history import History
from fairshare.simulator.meter import Meter
from fairshare.simulator.policies import scheduler_for
from fairshare.simulator.setup import Setup
from fairshare.simulator.trace import Job

_NEVER_MS = 1 << 62
_PROGRESS_STEP = 2_000


@dataclass(frozen=True, slots=True)
class Run:
    history: History
    meter: Meter


@dataclass(slots=True)
class _Attempt:
    job: Job
    pick: Pick
    start_ms: int
    row: int = 0
    requeued: bool = False


def simulate(setup: Setup, policy: str, progress: Callable[[int], None] = lambda _: None) -> Run:
    """`progress` is told now and then how many more attempts have started."""
    return _Engine(setup, policy, progress).run()


class _Engine:
    def __init__(self, setup: Setup, policy: str, progress: Callable[[int], None]) -> None:
        self._setup = setup
        self._progress = progress
        self._now_ms = 0
        self._heartbeat_ms = to_ms(setup.policy.scheduler.heartbeat_interval_seconds)
        self._history = History()
        self._meter = Meter(setup)
        self._scheduler = scheduler_for(policy, setup, lambda: self._now_ms)
        self._rules = self._scheduler.rules
        check_fleet(self._rules, setup.slots)

        self._ids = {tenant.name: index for index, tenant in enumerate(setup.tenants)}
        for index, tenant in enumerate(setup.tenants):
            self._scheduler.set_tenant(index, tenant.terms, Account())
        ids = count()
        agent = [(next(ids), size) for size in self._rules.sizes for _ in range(setup.slots.get(size, 0))]
        self._free: dict[tuple[str, bool], dict[int, Slot]] = {}
        for slot in self._scheduler.set_fleet([agent]).values():
            self._free.setdefault((slot.size, slot.express), {})[slot.id] = slot

        self._live: dict[int, _Attempt] = {}
        """By slot. An entry in either heap counts only while its attempt is still here."""
        self._ends: list[tuple[int, int, _Attempt]] = []
        self._beats: list[tuple[int, int, _Attempt]] = []
        self._overdue_at_ms: deque[int] = deque()
        self._preemptions: Counter[int] = Counter()

    def run(self) -> Run:
        jobs, arrived = self._setup.jobs, 0
        until_ms = _NEVER_MS if self._setup.until_ms is None else self._setup.until_ms
        while True:
            now_ms = min(jobs[arrived].submit_ms if arrived < len(jobs) else _NEVER_MS, self._next_timer_ms())
            if now_ms == _NEVER_MS:
                break
            self._now_ms = min(now_ms, until_ms)
            self._meter.advance(self._now_ms)
            if now_ms > until_ms:
                break
            while self._ends and self._ends[0][0] == now_ms:
                if self._is_live(attempt := heappop(self._ends)[2]):
                    self._end(attempt)
            while arrived < len(jobs) and jobs[arrived].submit_ms == now_ms:
                self._submit(jobs[arrived], arrived)
                arrived += 1
            if self._meter.queued and now_ms < until_ms:
                self._round()
        self._close()
        return Run(self._history, self._meter)

    def _next_timer_ms(self) -> int:
        ends, overdue = self._ends, self._overdue_at_ms
        while ends and not self._is_live(ends[0][2]):
            heappop(ends)
        if not ends:
            return _NEVER_MS
        while overdue and overdue[0] <= self._now_ms:
            overdue.popleft()
        return min(ends[0][0], overdue[0]) if overdue else ends[0][0]

    def _is_live(self, attempt: _Attempt) -> bool:
        return self._live.get(attempt.pick.slot.id) is attempt

    def _submit(self, job: Job, seq: int) -> None:
        tenant = self._ids[job.tenant]
        limit = self._setup.tenants[tenant].max_queued
        if limit is not None and self._meter.tallies[tenant].queued >= limit:
            self._meter.refused += 1
            return
        assert job.size is not None
        timeout_ms = self._setup.timeouts_ms[job.type]
        self._enqueue(
            QueuedJob(
                job.name,
                tenant,
                job.type,
                job.size,
                job.priority,
                seq,
                job.declared_ms,
                timeout_ms,
                job.submit_ms,
                False,
            )
        )

    def _enqueue(self, job: QueuedJob) -> None:
        self._scheduler.enqueue((job,))
        self._meter.queue(job.tenant, job.size)
        if self._rules.preempt_after_ms is not None:
            self._overdue_at_ms.append(self._now_ms + self._rules.preempt_after_ms)

    def _round(self) -> None:
        self._dispatch()
        while self._scheduler.wants_preemption(self._now_ms):
            self._heartbeats()
            victims = self._scheduler.preempt(map(self._as_running, self._live.values()), self._now_ms)
            if not victims:
                break
            for slot in victims:
                self._preempt(self._live[slot])
            self._dispatch()

    def _dispatch(self) -> None:
        # No more slots of a kind can be filled than there are jobs, however large the pool.
        free = [slot for kind in self._free.values() for slot in islice(kind.values(), self._meter.queued)]
        if free:
            self._heartbeats()
            for pick in self._scheduler.dispatch(free, self._now_ms):
                self._start(pick)

    def _start(self, pick: Pick) -> None:
        slot, job = pick.slot, self._setup.jobs[pick.job.enqueue_seq]
        del self._free[slot.size, slot.express][slot.id]
        attempt = self._live[slot.id] = _Attempt(job, pick, self._now_ms)
        wall_ms, stop = self._foresee(attempt)
        outcome = self._outcome(attempt, stop)
        end_ms = self._now_ms + wall_ms
        row = attempt.row = self._history.add(job, pick.job.size, slot.size, self._now_ms, end_ms, outcome)
        heappush(self._ends, (end_ms, row, attempt))
        cost_ms = charging.cost_ms(self._rules, job.cpu_ms, job.run_ms)
        if cost_ms > pick.booking.booked_ms and wall_ms > self._heartbeat_ms:
            heappush(
                self._beats, (self._now_ms + job.run_ms * pick.booking.booked_ms // cost_ms, row, attempt)
            )
        self._meter.start(pick.job.tenant, pick.job.size)
        if row % _PROGRESS_STEP == _PROGRESS_STEP - 1:
            self._progress(_PROGRESS_STEP)

    def _foresee(self, attempt: _Attempt) -> tuple[int, Stop | None]:
        """How long the attempt will last unless it is preempted, and what will stop it."""
        run_ms, timeout_ms = attempt.job.run_ms, attempt.pick.job.timeout_ms
        booking = attempt.pick.booking

        def limit_at(wall_ms: int) -> Stop | None:
            cpu_ms = self._cpu_ms(attempt, wall_ms)
            return charging.passed_limit(
                self._rules, booking, cpu_ms, charging.cost_ms(self._rules, cpu_ms, wall_ms)
            )

        beats = range(self._heartbeat_ms, min(run_ms, timeout_ms), self._heartbeat_ms)
        if beats and limit_at(beats[-1]):
            wall_ms = beats[bisect_left(beats, True, key=lambda wall_ms: limit_at(wall_ms) is not None)]
            return wall_ms, limit_at(wall_ms)
        return (run_ms, None) if run_ms <= timeout_ms else (timeout_ms, Stop.TIMEOUT)

    def _outcome(self, attempt: _Attempt, stop: Stop | None) -> Outcome:
        if stop is None:
            return Outcome.COMPLETED
        larger = self._scheduler.next_size(attempt.job.type, attempt.pick.slot.size)
        step = advance(State.RUNNING, Event.FAIL, stop=stop, may_grow=larger is not None)
        assert step is not None and step[1] is not None
        attempt.requeued = step[0] is State.QUEUED
        return step[1]

    def _cpu_ms(self, attempt: _Attempt, wall_ms: int) -> int:
        job = attempt.job
        cpu_ms = job.cpu_ms * wall_ms // job.run_ms if job.run_ms else 0
        return self._scheduler.clamp_cpu(attempt.pick.booking.group, cpu_ms, wall_ms)

    def _heartbeats(self) -> None:
        """Deliver the latest heartbeat of each attempt that is past its estimate.

        Heartbeats carry totals and only a decision reads their effect, so earlier ones add nothing.
        """
        beats, interval_ms = self._beats, self._heartbeat_ms
        while beats and beats[0][0] <= self._now_ms:
            _, row, attempt = beats[0]
            if not self._is_live(attempt):
                heappop(beats)
                continue
            wall_ms = (self._now_ms - attempt.start_ms) // interval_ms * interval_ms
            pick, sent_ms = attempt.pick, attempt.start_ms + wall_ms
            self._scheduler.heartbeat(
                pick.job.tenant, pick.booking, self._cpu_ms(attempt, wall_ms), wall_ms, sent_ms
            )
            heapreplace(beats, (sent_ms + interval_ms, row, attempt))

    def _as_running(self, attempt: _Attempt) -> Running:
        pick = attempt.pick
        preemptions = self._preemptions[pick.job.enqueue_seq]
        return Running(pick.slot.id, pick.job.tenant, pick.booking, attempt.start_ms, preemptions, False)

    def _preempt(self, attempt: _Attempt) -> None:
        self._preemptions[attempt.pick.job.enqueue_seq] += 1
        self._history.ends_ms[attempt.row] = self._now_ms
        self._history.outcomes[attempt.row] = self._outcome(attempt, Stop.PREEMPTED)
        self._end(attempt)

    def _end(self, attempt: _Attempt) -> None:
        slot, job = attempt.pick.slot, attempt.pick.job
        outcome = self._history.outcomes[attempt.row]
        wall_ms, cpu_ms = self._release(attempt)
        self._scheduler.finish(job.tenant, attempt.pick.booking, outcome, cpu_ms, wall_ms, self._now_ms)
        self._meter.outcomes[outcome] += 1
        if not attempt.requeued:
            self._note_wait(job, attempt.start_ms)
            return
        self._meter.discarded_ms += wall_ms
        larger = self._scheduler.next_size(job.type, slot.size) if outcome is Outcome.ESCALATED else None
        overran = job.overran or outcome is Outcome.OVERRUN
        self._enqueue(replace(job, size=larger or job.size, overran=overran, ready_at_ms=self._now_ms))

    def _release(self, attempt: _Attempt) -> tuple[int, int]:
        slot, job = attempt.pick.slot, attempt.pick.job
        del self._live[slot.id]
        self._free[slot.size, slot.express][slot.id] = slot
        wall_ms = self._now_ms - attempt.start_ms
        cpu_ms = self._cpu_ms(attempt, wall_ms)
        self._meter.release(job.tenant, job.size, slot.size, wall_ms, cpu_ms)
        return wall_ms, cpu_ms

    def _note_wait(self, job: QueuedJob, until_ms: int) -> None:
        submit_ms = self._setup.jobs[job.enqueue_seq].submit_ms
        self._meter.tallies[job.tenant].waits_ms.append(until_ms - submit_ms)

    def _close(self) -> None:
        """Count what is running up to now, and what is queued with its wait so far."""
        for attempt in list(self._live.values()):
            self._release(attempt)
            self._note_wait(attempt.pick.job, attempt.start_ms)
        for tenant, tally in enumerate(self._meter.tallies):
            for job in self._scheduler.queued(tenant) if tally.queued else ():
                self._note_wait(job, self._now_ms)
        self._meter.close()
