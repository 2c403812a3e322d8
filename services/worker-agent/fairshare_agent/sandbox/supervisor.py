"""The runtime that gives each attempt a sandbox, under the watchdog's guard."""

import asyncio
import secrets
from contextlib import suppress
from weakref import WeakKeyDictionary

import structlog

from fairshare.backoff import backoff_seconds
from fairshare.errors import UnavailableError
from fairshare.monitoring import tracing
from fairshare.tasks import race
from fairshare_agent import metrics
from fairshare_agent.attempt import Attempt
from fairshare_agent.runtime import Exit
from fairshare_agent.sandbox.environment import job_environment
from fairshare_agent.sandbox.interface import Engine, Sandbox
from fairshare_agent.sandbox.run import Run
from fairshare_agent.sandbox.watchdog import Watchdog
from fairshare_agent.settings import AgentSettings

log = structlog.get_logger()


class Supervisor:
    def __init__(self, settings: AgentSettings, engine: Engine, watchdog: Watchdog) -> None:
        self._settings = settings
        self._engine = engine
        self._watchdog = watchdog
        self._live: set[str] = set()
        self._prepared: WeakKeyDictionary[Attempt, tuple[str, Sandbox, dict[str, str]]] = WeakKeyDictionary()
        metrics.SANDBOXES.set_function(lambda: len(self._live))

    async def prepare(self, attempt: Attempt) -> str:
        async def fetch(traceparent: str) -> str:
            # The call comes first because a long pull would outlast its signature.
            env = await job_environment(attempt.assign, traceparent)
            name = f"fairshare-{attempt.job}-{attempt.number}-{secrets.token_hex(3)}"
            sandbox = await self._engine.sandbox(name, attempt.assign, attempt.limits)
            self._prepared[attempt] = name, sandbox, env
            return sandbox.image_digest

        async def give_up() -> str:
            await attempt.terminating.wait()
            return ""

        with (
            metrics.PREPARING.time(),
            tracing.within("prepare", attempt.assign.traceparent, attempt.names) as span,
        ):
            return await race(give_up(), fetch(span.traceparent))

    async def run(self, attempt: Attempt) -> Exit:
        with tracing.within("run", attempt.assign.traceparent, attempt.names) as span:
            ended = await self._run(attempt, span.traceparent)
            span.attributes |= {"exit_code": ended.exit_code, "cpu_seconds": attempt.cpu_ms / 1000}
            span.error = None if ended.exit_code == 0 else "did not exit with 0"
        metrics.SAMPLED.inc(ended.cpu_sampled)
        return ended

    async def _run(self, attempt: Attempt, traceparent: str) -> Exit:
        name, sandbox, env = self._prepared.pop(attempt)
        if traceparent:
            env["TRACEPARENT"] = traceparent
        attempt.log.info("attempt starting", slot=attempt.slot, type=attempt.assign.spec.type)
        self._live.add(name)
        attempt.on_renewed = lambda: self._watchdog.arm(name, attempt.self_kill_at)
        attempt.on_renewed()
        try:
            ended = await Run(self._settings, attempt, sandbox).to_exit(env)
        finally:
            await sandbox.close()
            await self._remove(name)
            attempt.on_renewed = None
            self._watchdog.disarm(name)
            self._live.remove(name)
        attempt.log.info("attempt ended", exit_code=ended.exit_code, cpu_ms=attempt.cpu_ms)
        return ended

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
        live_before = set(self._live)
        strays = set(await self._engine.janitor.names()) - live_before - self._live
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
