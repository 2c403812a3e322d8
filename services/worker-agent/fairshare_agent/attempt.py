"""One attempt as the agent sees it: its lease, its deadlines, and what it has yet to report."""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property
from math import inf

import structlog
from structlog.typing import FilteringBoundLogger

from fairshare.monitoring.tracing import Attributes, trace_of
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.clock import now
from fairshare_agent.logs import Piece


class Phase(Enum):
    PREPARING = auto()
    STARTING = auto()
    """Started is sent and not yet confirmed."""
    RUNNING = auto()
    FLUSHING = auto()
    """It has exited, and its Finished waits until the last of its output is sent."""
    FINISHED = auto()


class Attempt:
    # Defaults live on the class, so that a short job pays only for the fields that it sets.
    phase = Phase.PREPARING
    image_digest = ""
    cpu_ms = 0
    progress = b""
    progress_changed = False

    seq = 0
    phase_seq = 0
    """The first Started or Finished. The confirmation of an earlier report does not answer it."""
    reported_at = 0.0
    finished: wire.Finished

    self_kill_at = inf
    timeout_at = inf
    kill_at = inf
    on_renewed: Callable[[], None] | None = None

    stop_outcome: wire.Outcome | None = None
    rejected = False

    def __init__(
        self, assign: wire.Assign, limits: wire.Welcome, send_logs: Callable[["Attempt", list[Piece]], None]
    ) -> None:
        self.assign = assign
        self.slot = assign.slot
        self.job = assign.job
        self.number = assign.attempt
        self.limits = limits
        self.send_logs = send_logs
        self.sent_at: dict[int, float] = {}
        """When each unconfirmed Started and Heartbeat was sent, by seq."""

    @cached_property
    def terminating(self) -> asyncio.Event:
        """Set when the job should get its stop signal."""
        return asyncio.Event()

    @cached_property
    def killing(self) -> asyncio.Event:
        """Set when the job should get SIGKILL."""
        return asyncio.Event()

    @property
    def names(self) -> Attributes:
        """What a log line or a span says of whose it is."""
        return {"job": self.job, "attempt": self.number, "tenant": self.assign.tenant}

    @property
    def log(self) -> FilteringBoundLogger:
        bound: FilteringBoundLogger = structlog.get_logger(
            **self.names, trace=trace_of(self.assign.traceparent)
        )
        return bound

    def set_progress(self, progress: bytes) -> None:
        if progress and progress != self.progress:
            self.progress = progress
            self.progress_changed = True

    def stop(self, outcome: wire.Outcome, grace_seconds: float) -> None:
        """The first reason stays, and a later call can only shorten the grace."""
        if self.stop_outcome is None:
            self.stop_outcome = outcome
        self.kill_at = min(self.kill_at, now() + grace_seconds)
        self.terminating.set()
        if not grace_seconds:
            self.killing.set()

    def enforce_deadlines(self, at: float) -> None:
        if at >= self.self_kill_at:
            self.stop(wire.OUTCOME_LOST, 0)
        elif at >= self.kill_at:
            self.killing.set()
        elif at >= self.timeout_at:
            self.stop(wire.OUTCOME_TIMED_OUT, self.limits.cancel_grace_ms / 1000)

    def confirm(self, seq: int, self_kill_after_seconds: float) -> None:
        """Renew the lease from when report `seq` was sent. One that has run out stays so."""
        sent_at = self.sent_at.pop(seq, None)
        if sent_at is None:
            return
        if self.sent_at:
            self.sent_at = {later: at for later, at in self.sent_at.items() if later > seq}
        if self.phase is Phase.RUNNING and now() < self.self_kill_at:
            self.self_kill_at = sent_at + self_kill_after_seconds
            if self.on_renewed is not None:
                self.on_renewed()
