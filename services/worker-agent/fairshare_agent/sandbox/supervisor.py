"""The runtime that gives each attempt a sandbox, under the watchdog's guard."""

import asyncio
import secrets
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import structlog

from fairshare.backoff import backoff_seconds
from fairshare.errors import UnavailableError
from fairshare.monitoring import tracing
from fairshare.tasks import race
from fairshare_agent import metrics
from fairshare_agent.attempt import Attempt
from fairshare_agent.runtime import Exit
from fairshare_agent.sandbox.disk import Disk
from fairshare_agent.sandbox.environment import job_environment
from fairshare_agent.sandbox.interface import Engine, Sandbox
from fairshare_agent.sandbox.run import Run
from fairshare_agent.sandbox.watchdog import Watchdog
from fairshare_agent.settings import AgentSettings

log = structlog.get_logger()

_TIDY_SECONDS = 10

_Fetched = tuple[Sandbox, dict[str, str]]
"""A sandbox that is not created yet, and its variables."""


@dataclass
class _Created:
    name: str
    sandbox: Sandbox
    span: tracing.Span
    tracer: ExitStack
    """Ends the span."""
    has_run: bool = False


class Supervisor:
    def __init__(self, settings: AgentSettings, engine: Engine, watchdog: Watchdog) -> None:
        self._settings = settings
        self._engine = engine
        self.features = engine.features
        self._watchdog = watchdog
        self._live: dict[Attempt, _Created] = {}
        metrics.SANDBOXES.set_function(lambda: len(self._live))

    async def prepare(self, attempt: Attempt) -> str:
        """Creating the sandbox before Started lets a sick engine hand the job back with no failure."""
        name = f"fairshare-{attempt.job}-{attempt.number}-{secrets.token_hex(3)}"
        if (fetched := await self._fetch(attempt, name)) is None:
            return ""
        sandbox, env = fetched
        tracer = ExitStack()
        span = tracer.enter_context(tracing.within("run", attempt.assign.traceparent, attempt.names))
        if span.traceparent:
            env["TRACEPARENT"] = span.traceparent
        self._live[attempt] = _Created(name, sandbox, span, tracer)
        attempt.on_renewed = lambda: self._watchdog.arm(name, attempt.self_kill_at)
        attempt.on_renewed()
        # Never given up half way, since the engine would create it after its removal.
        await sandbox.create(env)
        if sandbox.disk_limit_bytes:
            Disk(self._settings, sandbox, attempt.assign.spec).check_room()
        return sandbox.image_digest

    async def _fetch(self, attempt: Attempt, name: str) -> _Fetched | None:
        """None if the attempt is stopped first."""

        async def fetch(traceparent: str) -> _Fetched | None:
            # The call comes first because a long pull would outlast its signature.
            env = await job_environment(attempt.assign, traceparent)
            return await self._engine.sandbox(name, attempt.assign, attempt.limits), env

        async def give_up() -> _Fetched | None:
            await attempt.terminating.wait()
            return None

        with (
            metrics.PREPARING.time(),
            tracing.within("prepare", attempt.assign.traceparent, attempt.names) as span,
        ):
            return await race(give_up(), fetch(span.traceparent))

    async def run(self, attempt: Attempt) -> Exit:
        created = self._live[attempt]
        created.has_run, span = True, created.span
        span.error = "did not exit with 0"
        attempt.log.info("attempt starting", slot=attempt.slot, type=attempt.assign.spec.type)
        ended = await Run(self._settings, attempt, created.sandbox).to_exit()
        attempt.log.info("attempt ended", exit_code=ended.exit_code, cpu_ms=attempt.cpu_ms)
        span.attributes |= {"exit_code": ended.exit_code, "cpu_seconds": attempt.cpu_ms / 1000}
        if ended.exit_code == 0:
            span.error = None
        metrics.SAMPLED.inc(ended.cpu_sampled)
        return ended

    async def release(self, attempt: Attempt) -> None:
        if (created := self._live.get(attempt)) is None:
            return
        with created.tracer:
            await created.sandbox.close()
            if created.has_run:
                await self._remove(created.name)
            else:
                # It cannot be running, so an engine that is down need not keep the job from another agent.
                with suppress(UnavailableError, TimeoutError):
                    await asyncio.wait_for(self._engine.janitor.remove(created.name), _TIDY_SECONDS)
        attempt.on_renewed = None
        self._watchdog.disarm(created.name)
        del self._live[attempt]

    async def _remove(self, name: str) -> None:
        """Finished promises that the sandbox is dead, so only the agent's own end stops the retries."""
        task = asyncio.current_task()
        failures = 0
        while task is not None and not task.cancelling():
            try:
                await self._engine.janitor.remove(name)
                return
            except UnavailableError as error:
                failures += 1
                log.warning("cannot remove a container; retrying", container=name, cause=str(error))
                await asyncio.sleep(backoff_seconds(failures, 0.1, 5))

    async def sweep(self) -> None:
        """Remove this agent's sandboxes that no slot is running."""
        # A sandbox that ends while the list is on its way is no stray.
        live_before = list(self._live.values())
        strays = set(await self._engine.janitor.names())
        strays -= {created.name for created in (*live_before, *self._live.values())}
        if strays:
            log.warning("removing stray containers", containers=sorted(strays))
            await asyncio.gather(*map(self._engine.janitor.remove, strays))

    async def maintain(self) -> None:
        await race(self._watchdog.keep_alive(), self._reconcile())

    async def _reconcile(self) -> None:
        """A call that failed or timed out may still have created a container."""
        while True:
            await asyncio.sleep(self._settings.reconcile_seconds)
            with suppress(UnavailableError):
                await self.sweep()
