"""Follows one sandbox from its start to its exit: output, progress, usage and signals."""

import asyncio
from contextlib import suppress

from fairshare.errors import InvalidError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare.tasks import race
from fairshare_agent.attempt import Attempt
from fairshare_agent.clock import now
from fairshare_agent.logs import FLUSH_SECONDS, LogBuffer
from fairshare_agent.runtime import Exit
from fairshare_agent.sandbox.disk import Disk
from fairshare_agent.sandbox.error_file import read_error_file
from fairshare_agent.sandbox.failure import describe_failure
from fairshare_agent.sandbox.files import Outputs, checked_json
from fairshare_agent.sandbox.interface import Sandbox
from fairshare_agent.settings import AgentSettings

_LAST_OUTPUT_SECONDS = 5.0
_LAST_OUTPUT_BYTES = 4_096
_KILL_RETRY_SECONDS = 1.0
_MIN_READ_COST_BYTES = 1_024
_MIN_PAUSE_SECONDS = 0.01


class Run:
    def __init__(self, settings: AgentSettings, attempt: Attempt, sandbox: Sandbox) -> None:
        self._settings = settings
        self._attempt = attempt
        self._sandbox = sandbox
        self._logs = LogBuffer(attempt.limits.max_log_bytes)
        self._flush_timer: asyncio.TimerHandle | None = None
        self._last_output = b""
        self._disk = Disk(settings, sandbox, attempt.assign.spec) if sandbox.disk_limit_bytes else None
        self._ended = Exit()

    async def to_exit(self) -> Exit:
        attempt, ended = self._attempt, self._ended
        await self._sandbox.start()
        reading = asyncio.create_task(self._read_logs())
        try:
            guards = [self._guard_disk(self._disk)] if self._disk else []
            ended.exit_code = await race(self._sandbox.wait(), self._signal(), self._poll(), *guards)
            ended.before_signal = not self._sandbox.signalled
            await asyncio.wait([reading], timeout=_LAST_OUTPUT_SECONDS)
            await self._judge()
        except UnavailableError as error:
            ended.outcome, ended.error = wire.OUTCOME_LOST, str(error)
        finally:
            reading.cancel()
            self._flush(final=True)
        usage = self._sandbox.usage()
        attempt.cpu_ms = max(attempt.cpu_ms, usage.cpu_ms)
        ended.cpu_sampled, ended.peak_memory_bytes = usage.sampled, usage.peak_memory_bytes
        if ended.exit_code and ended.outcome is None:
            with suppress(UnavailableError):
                await self._sandbox.check_executed(self._last_output)
        return ended

    async def _judge(self) -> None:
        await self._take_outputs()
        undecided = self._ended.outcome is None and self._attempt.stop_outcome is None
        # Otherwise a job's fate would depend on whether it ended before the next poll. Measuring is slow,
        # so only types that ask for `disk` pay for it.
        if self._disk and self._attempt.assign.spec.disk_bytes and undecided:
            try:
                await self._disk.check_use()
            except InvalidError as error:
                self._fail_for_good(str(error))
        # Last, since it also notices a container that was being removed while its result was read.
        if await self._sandbox.out_of_memory():
            ended = self._ended
            ended.outcome, ended.permanent = wire.OUTCOME_OUT_OF_MEMORY, False
            ended.error = f"out of memory; the limit is {self._attempt.assign.spec.memory_bytes:,} bytes"

    async def _take_outputs(self) -> None:
        ended, limits = self._ended, self._attempt.limits
        try:
            outputs = await self._sandbox.outputs(running=False)
            self._take_progress(outputs)
            if ended.exit_code == 0 and ended.before_signal:
                ended.result = checked_json(outputs.result, limits.max_result_bytes, limits.max_nesting)
            elif ended.exit_code and ended.outcome is None and self._attempt.stop_outcome is None:
                self._take_error(ended.exit_code, outputs)
        except InvalidError as error:
            self._refuse_result(error)

    def _take_error(self, exit_code: int, outputs: Outputs) -> None:
        ended, own = self._ended, read_error_file(outputs.error, self._attempt.limits.max_nesting)
        ended.error = describe_failure(exit_code, own, self._last_output, self._sandbox.limits())
        ended.error_code, ended.permanent, ended.retry_after_ms = own.code, not own.retry, own.retry_after_ms

    def _refuse_result(self, error: InvalidError) -> None:
        self._fail_for_good(f"the result was refused: {error}")

    def _fail_for_good(self, error: str) -> None:
        self._ended.outcome, self._ended.permanent, self._ended.error = wire.OUTCOME_FAILED, True, error
        self._ended.error_code = ""

    def _take_progress(self, outputs: Outputs) -> None:
        """Bad progress is skipped, because the file may be half written."""
        limits = self._attempt.limits
        with suppress(InvalidError):
            progress = checked_json(outputs.progress, limits.max_progress_bytes, limits.max_nesting)
            self._attempt.set_progress(progress)

    async def _poll(self) -> int:
        while True:
            await asyncio.sleep(self._settings.poll_seconds)
            usage = self._sandbox.usage()
            self._attempt.cpu_ms = max(self._attempt.cpu_ms, usage.cpu_ms)
            if usage.out_of_memory:
                # The attempt has failed already, and what is left of it may wait for ever for the dead.
                self._attempt.stop(wire.OUTCOME_OUT_OF_MEMORY, 0)
            try:
                with suppress(UnavailableError):
                    self._take_progress(await self._sandbox.outputs(running=True))
            except InvalidError as error:
                self._refuse_result(error)
                self._attempt.stop(wire.OUTCOME_FAILED, 0)

    async def _guard_disk(self, disk: Disk) -> int:
        try:
            await race(disk.watch_use(), disk.watch_reserve())
        except InvalidError as error:
            self._fail_for_good(str(error))
        except UnavailableError as error:
            self._ended.outcome, self._ended.error = wire.OUTCOME_LOST, str(error)
        self._attempt.stop(self._ended.outcome or wire.OUTCOME_FAILED, 0)
        return await self._sandbox.wait()

    async def _signal(self) -> int:
        await self._attempt.terminating.wait()
        if not self._attempt.killing.is_set():
            await race(self._terminate(), self._attempt.killing.wait())
        while True:
            with suppress(UnavailableError):
                await self._sandbox.kill()
            await asyncio.sleep(_KILL_RETRY_SECONDS)

    async def _terminate(self) -> bool:
        with suppress(UnavailableError):
            await self._sandbox.stop()
        return await self._attempt.killing.wait()

    async def _read_logs(self) -> None:
        """Reading at a bounded rate makes a flood slow the job alone."""
        loop = asyncio.get_running_loop()
        paid_until = now()
        while data := await self._sandbox.read_log():
            self._logs.write(data)
            self._last_output = (self._last_output + data[-_LAST_OUTPUT_BYTES:])[-_LAST_OUTPUT_BYTES:]
            if self._flush_timer is None:
                self._flush_timer = loop.call_later(FLUSH_SECONDS, self._flush)
            cost_seconds = max(len(data), _MIN_READ_COST_BYTES) / self._settings.log_bytes_per_second
            at = now()
            paid_until = max(paid_until, at - _MIN_PAUSE_SECONDS) + cost_seconds
            if paid_until - at >= _MIN_PAUSE_SECONDS:
                await asyncio.sleep(paid_until - at)

    def _flush(self, *, final: bool = False) -> None:
        if self._flush_timer is not None:
            self._flush_timer.cancel()
            self._flush_timer = None
        self._attempt.send_logs(self._attempt, self._logs.flush(final=final))
