"""Runs the slots, the connection and the one ticker together, and drains them on request."""

import asyncio
import socket
from collections.abc import Callable

import structlog

from fairshare.protocol import worker_pb2 as wire
from fairshare.tasks import race
from fairshare_agent.attempt import Phase
from fairshare_agent.clock import now
from fairshare_agent.connection import Connection
from fairshare_agent.runtime import Runtime
from fairshare_agent.session import TICK_SECONDS, Session
from fairshare_agent.settings import AgentSettings

log = structlog.get_logger()

_KILL_SECONDS = 30.0
_LAST_REPORTS_SECONDS = 10.0
_HURRIED_REPORTS_SECONDS = 2.0
_DRAIN_POLL_SECONDS = 0.02


class Agent:
    def __init__(self, settings: AgentSettings, runtime: Runtime, host: str | None = None) -> None:
        self._settings = settings
        self.session = Session(settings.agent_name, host or socket.gethostname(), settings.slots, runtime)
        self._hurried = False

    @property
    def connected(self) -> bool:
        """Whether a dispatcher has welcomed the current stream."""
        return self.session.connected

    def hurry(self) -> None:
        """End the drain: kill what still runs."""
        self._hurried = True

    async def run(self, stopping: asyncio.Event) -> None:
        await race(
            self._drain(stopping),
            self._tick(),
            Connection(self._settings, self.session).serve(),
            *(slot.serve() for slot in self.session.slots),
        )

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.session.tick()

    async def _drain(self, stopping: asyncio.Event) -> None:
        await stopping.wait()
        session, reporter = self.session, self.session.reporter
        log.info("draining", attempts=len(session.attempts()), seconds=self._settings.drain_seconds)
        reporter.leave()
        for slot in session.slots:
            if slot.attempt is not None and slot.attempt.phase is Phase.PREPARING:
                slot.stop(wire.OUTCOME_DRAINED, 0)
        await _until(lambda: self._hurried or self._idle(), self._settings.drain_seconds)
        if not self._hurried:
            grace_seconds = session.limits.cancel_grace_ms / 1000
            self._stop_all(grace_seconds)
            await _until(lambda: self._hurried or self._idle(), grace_seconds)
        self._stop_all(0)
        await _until(self._idle, _KILL_SECONDS)

        await _until(lambda: self._hurried or self._reported(), _LAST_REPORTS_SECONDS)
        await _until(self._reported, _HURRIED_REPORTS_SECONDS)
        if left := session.attempts():
            log.warning("leaving attempts to their leases", jobs=[attempt.job for attempt in left])

    def _stop_all(self, grace_seconds: float) -> None:
        for slot in self.session.slots:
            slot.stop(wire.OUTCOME_DRAINED, grace_seconds)

    def _idle(self) -> bool:
        return all(slot.attempt is None for slot in self.session.slots)

    def _reported(self) -> bool:
        reporter = self.session.reporter
        return not reporter.unanswered and not (self.connected and len(reporter.frames))


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = now() + seconds
    # Sleeping first lets a frame that was just written leave the process.
    await asyncio.sleep(_DRAIN_POLL_SECONDS)
    while not condition() and now() < deadline:
        await asyncio.sleep(_DRAIN_POLL_SECONDS)


async def run_agent(settings: AgentSettings, runtime: Runtime, stopping: asyncio.Event) -> None:
    """Run jobs on `runtime` until `stopping` is set, then drain."""
    await Agent(settings, runtime).run(stopping)
