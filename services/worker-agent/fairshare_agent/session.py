"""The agent's side of the worker protocol, apart from the transport. It outlives every stream."""

import secrets
import time
from math import inf

from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.attempt import Attempt, Phase
from fairshare_agent.clock import now
from fairshare_agent.reporter import Reporter
from fairshare_agent.runtime import Runtime
from fairshare_agent.slot import Slot

TICK_SECONDS = 0.1
_PROGRESS_INTERVAL_SECONDS = 1.0


class Session:
    def __init__(self, name: str, host: str, slots: dict[str, int], runtime: Runtime) -> None:
        sizes = [size for size, count in slots.items() for _ in range(count)]
        self._hello = wire.Hello(agent=name, instance=secrets.token_hex(16), host=host, slot_sizes=sizes)
        self._hello.features.extend(getattr(runtime, "features", ()))
        self.reporter = Reporter()
        self.slots = [Slot(number, runtime, self.reporter) for number in range(len(sizes))]
        self.limits = wire.Welcome()
        self.connected = False
        self.waiting_since = inf
        """When the oldest heartbeat since the last answer was sent."""
        self._beat_at = 0.0

    def attempts(self) -> list[Attempt]:
        running = (slot.attempt for slot in self.slots if slot.attempt is not None)
        return [*self.reporter.unanswered.values(), *running]

    def hello(self) -> wire.AgentFrame:
        self._hello.seq = max(time.time_ns() // 1000, self._hello.seq + 1)
        frame = wire.AgentFrame(hello=self._hello)
        for attempt in self.attempts():
            frame.hello.attempts.add(slot=attempt.slot, job=attempt.job, attempt=attempt.number)
        return frame

    def receive(self, frame: wire.DispatcherFrame) -> None:
        if frame.HasField("welcome"):
            self._welcome(frame.welcome)
        if frame.confirmed or frame.rejected:
            self.waiting_since = inf
        self_kill_after_seconds = self.limits.self_kill_after_ms / 1000
        for confirmed in frame.confirmed:
            self._confirm(confirmed, self_kill_after_seconds)
        for reject in frame.rejected:
            self._reject(reject)
        for cancel in frame.cancels:
            slot = self.slots[cancel.slot]
            if _held(slot, cancel.job, cancel.attempt):
                slot.stop(wire.OUTCOME_STOPPED, cancel.grace_ms / 1000)
        for assign in frame.assigned:
            slot = self.slots[assign.slot]
            if slot.free and not self.reporter.leaving:
                slot.take(Attempt(assign, self.limits, self.reporter.logs))
            elif not _held(slot, assign.job, assign.attempt):
                self.reporter.decline(assign)

    def _welcome(self, welcome: wire.Welcome) -> None:
        self.limits = welcome
        if self.connected:
            # Leases still run on the old timers, and could end within one new interval.
            self._beat_at = -inf
            return
        self.connected = True
        self.waiting_since = inf
        self._beat_at = now()
        self.reporter.resume(self.attempts())
        for slot in self.slots:
            if slot.free:
                self.reporter.ready(slot.number)

    def _confirm(self, confirmed: wire.Confirmed, self_kill_after_seconds: float) -> None:
        if not confirmed.job:
            self.reporter.mark_confirmed(confirmed.seq)
            return
        key = confirmed.job, confirmed.attempt
        if (finished := self.reporter.unanswered.get(key)) is not None:
            if finished.phase is Phase.FINISHED and confirmed.seq >= finished.phase_seq:
                del self.reporter.unanswered[key]
            return
        slot = self.slots[confirmed.slot]
        if attempt := _held(slot, *key):
            slot.confirm(attempt, confirmed.seq, self_kill_after_seconds)

    def _reject(self, reject: wire.Reject) -> None:
        slot = self.slots[reject.slot]
        if attempt := _held(slot, reject.job, reject.attempt):
            attempt.rejected = True
            slot.stop(wire.OUTCOME_STOPPED, 0)
        elif self.reporter.unanswered.pop((reject.job, reject.attempt), None) is None and slot.free:
            self.reporter.ready(slot.number)

    def tick(self) -> None:
        """Enforce every deadline, and send the heartbeats that are due in one frame."""
        at = now()
        interval_seconds = self.limits.heartbeat_interval_ms / 1000
        beat = self.connected and at + TICK_SECONDS / 2 >= self._beat_at + interval_seconds
        idle = True
        for slot in self.slots:
            if (attempt := slot.attempt) is None:
                continue
            idle = False
            if at >= attempt.self_kill_at or at >= attempt.timeout_at or at >= attempt.kill_at:
                attempt.enforce_deadlines(at)
            if beat or (attempt.progress_changed and at >= attempt.reported_at + _PROGRESS_INTERVAL_SECONDS):
                self.reporter.repeat(attempt, at)
        if not beat:
            return
        for attempt in self.reporter.unanswered.values():
            if attempt.phase is Phase.FLUSHING or at >= attempt.reported_at + interval_seconds:
                self.reporter.repeat(attempt, at)
        self.reporter.mark(idle=idle)
        self._beat_at = at
        self.waiting_since = min(self.waiting_since, at)


def _held(slot: Slot, job: str, number: int) -> Attempt | None:
    attempt = slot.attempt
    return attempt if attempt is not None and attempt.job == job and attempt.number == number else None
