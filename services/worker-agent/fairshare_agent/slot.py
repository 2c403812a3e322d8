"""A slot: one long-lived task that takes one attempt at a time from Assign to Finished."""

import asyncio

from fairshare.backoff import backoff_seconds
from fairshare.errors import FairshareError, SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent import metrics
from fairshare_agent.attempt import Attempt, Phase
from fairshare_agent.clock import now
from fairshare_agent.reporter import Reporter
from fairshare_agent.runtime import Exit, MaybeThisJobError, Runtime

REST_SECONDS = 3.0
"""How long a slot offers no credit after its runtime was unavailable. It doubles while that lasts."""
_MAX_REST_SECONDS = 30.0


class Slot:
    def __init__(self, number: int, runtime: Runtime, reporter: Reporter) -> None:
        self.number = number
        self.attempt: Attempt | None = None
        self.free = True
        self._runtime = runtime
        self._reporter = reporter
        self._new_future = asyncio.get_running_loop().create_future
        self._woken: asyncio.Future[None] = self._new_future()

    def take(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.free = False
        self._wake()

    def confirm(self, attempt: Attempt, seq: int, self_kill_after_seconds: float) -> None:
        if attempt.phase is Phase.STARTING and seq >= attempt.phase_seq and seq in attempt.sent_at:
            attempt.phase = Phase.RUNNING
            self._wake()
        attempt.confirm(seq, self_kill_after_seconds)

    def stop(self, outcome: wire.Outcome, grace_seconds: float) -> None:
        if self.attempt is not None:
            self.attempt.stop(outcome, grace_seconds)
            self._wake()

    def _wake(self) -> None:
        if not self._woken.done():
            self._woken.set_result(None)

    async def serve(self) -> None:
        outages = 0
        while True:
            while (attempt := self.attempt) is None:
                self._woken = self._new_future()
                await self._woken
            try:
                await self._carry(attempt)
                outages = 0
            except UnavailableError as error:
                self._give_up(attempt, error)
                self.attempt = None
                # A slot that asked again at once would be given a job of each type in turn.
                outages += 1
                await asyncio.sleep(backoff_seconds(outages, REST_SECONDS, _MAX_REST_SECONDS))
            self.attempt = None
            self.free = True
            self._reporter.ready(self.number)

    async def _carry(self, attempt: Attempt) -> None:
        try:
            attempt.image_digest = await self._runtime.prepare(attempt)
            ended = await self._start(attempt)
        except UnavailableError:
            raise
        except Exception as error:
            ended = _failure(attempt, error)
        finally:
            await self._runtime.release(attempt)
        if ended is not None:
            self._finish(attempt, ended)
        elif not attempt.rejected:
            self._reporter.decline(attempt.assign)

    def _give_up(self, attempt: Attempt, error: UnavailableError) -> None:
        if attempt.phase is Phase.PREPARING:
            _note_hand_back(attempt, error)
            self._reporter.decline(attempt.assign, str(error))
        else:
            self._finish(attempt, _failure(attempt, error))

    def _finish(self, attempt: Attempt, ended: Exit) -> None:
        self._reporter.finished(attempt, _outcome(attempt, ended), ended)

    async def _start(self, attempt: Attempt) -> Exit | None:
        """Run once Started is confirmed. None means that there is no run to report."""
        if attempt.stop_outcome is not None:
            return None
        attempt.phase = Phase.STARTING
        self._reporter.started(attempt)
        attempt.phase_seq = attempt.seq
        self._woken = self._new_future()
        await self._woken

        started_at = now()
        if started_at >= attempt.self_kill_at:
            attempt.stop(wire.OUTCOME_LOST, 0)
        if attempt.stop_outcome is not None:
            return None if attempt.rejected else Exit()
        attempt.timeout_at = started_at + attempt.assign.timeout_ms / 1000
        return await self._runtime.run(attempt)


def _note_hand_back(attempt: Attempt, error: Exception) -> None:
    attempt.log.warning("job handed back", cause=str(error))
    metrics.HANDED_BACK.inc()


def _failure(attempt: Attempt, error: Exception) -> Exit:
    if not isinstance(error, FairshareError):
        attempt.log.error("the runtime failed", exc_info=error)
        message = f"the agent failed with {type(error).__name__}; its log has the details"
        error = MaybeThisJobError(message) if attempt.phase is Phase.PREPARING else FairshareError(message)
    if isinstance(error, SetupError | MaybeThisJobError):
        _note_hand_back(attempt, error)
        shared = isinstance(error, SetupError)
        outcome = wire.OUTCOME_AGENT_CANNOT_START if shared else wire.OUTCOME_JOB_CANNOT_START
        return Exit(error=str(error), outcome=outcome)
    attempt.log.warning("attempt failed", cause=str(error))
    return Exit(error=str(error), outcome=wire.OUTCOME_LOST if isinstance(error, UnavailableError) else None)


def _outcome(attempt: Attempt, ended: Exit) -> wire.Outcome:
    # A program that is told to stop often exits with 0, with its work undone.
    undisturbed = attempt.stop_outcome is None or ended.before_signal
    if ended.exit_code == 0 and ended.outcome is None and undisturbed:
        return wire.OUTCOME_COMPLETED
    if ended.outcome == wire.OUTCOME_OUT_OF_MEMORY and attempt.stop_outcome == wire.OUTCOME_TIMED_OUT:
        # A larger size may cure both, and only this outcome lets the job move to one.
        return ended.outcome
    if attempt.stop_outcome is not None:
        return attempt.stop_outcome
    if now() >= attempt.self_kill_at:
        # The watchdog acted before this process did.
        return wire.OUTCOME_LOST
    return ended.outcome or wire.OUTCOME_FAILED
