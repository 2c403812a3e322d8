"""Writes the agent's messages, and keeps each Finished until it is answered.

Anything written while no stream is open is dropped with its queue; `resume` says it again.
"""

from collections.abc import Iterable

from fairshare.protocol import worker_pb2 as wire
from fairshare.protocol.frames import FrameQueue
from fairshare_agent.attempt import Attempt, Phase
from fairshare_agent.clock import now
from fairshare_agent.log_window import LogWindow
from fairshare_agent.logs import Piece
from fairshare_agent.runtime import Exit

_MAX_ERROR_CHARACTERS = 1_000


class Reporter:
    def __init__(self) -> None:
        self.frames = FrameQueue(wire.AgentFrame)
        self.unanswered: dict[tuple[str, int], Attempt] = {}
        self.leaving = False
        self._logs = LogWindow()

    def resume(self, attempts: Iterable[Attempt]) -> None:
        """Begin a new stream with all that the last one may have lost."""
        self.frames = FrameQueue(wire.AgentFrame)
        finished = []
        for attempt in attempts:
            attempt.progress_changed = bool(attempt.progress)
            if attempt.phase is Phase.FINISHED:
                finished.append(attempt)
            else:
                self.repeat(attempt, now())
        # Storing the output may be what stalled the last stream, so the leases are renewed before it.
        self.frames.seal()
        for logs in self._logs.resend():
            self.frames.open(len(logs.data)).logs.append(logs)
        for attempt in finished:
            self.repeat(attempt, now())
        self._send_logs()
        if self.leaving:
            self.leave()

    def ready(self, slot: int) -> None:
        if not self.leaving:
            self.frames.open().ready.append(slot)

    def leave(self) -> None:
        self.leaving = True
        self.frames.open().leaving = True

    def decline(self, assign: wire.Assign, error: str = "") -> None:
        error = _storable(error)
        self.frames.open(len(error.encode())).declined.add(
            slot=assign.slot, job=assign.job, attempt=assign.attempt, error=error
        )

    def mark(self, *, idle: bool = False) -> None:
        """Send a heartbeat with no job, if there is output to confirm or nothing else to say."""
        if idle or self._logs.unmarked:
            self.frames.open().heartbeats.add(seq=self._logs.mark())

    def mark_confirmed(self, seq: int) -> None:
        self._logs.confirm(seq)
        self._send_logs()

    def logs(self, attempt: Attempt, pieces: list[Piece]) -> None:
        self._logs.add(attempt, pieces)
        self._send_logs()

    def _send_logs(self) -> None:
        for attempt, logs in self._logs.release():
            self.frames.open(len(logs.data)).logs.append(logs)
            if attempt.phase is Phase.FLUSHING and attempt not in self._logs.waiting:
                self._finish(attempt)
        if self._logs.waiting:
            self.mark()

    def started(self, attempt: Attempt) -> None:
        attempt.seq = seq = attempt.seq + 1
        attempt.sent_at[seq] = attempt.reported_at = now()
        self.frames.open().started.add(
            slot=attempt.slot,
            job=attempt.job,
            attempt=attempt.number,
            seq=seq,
            image_digest=attempt.image_digest,
        )

    def finished(self, attempt: Attempt, outcome: wire.Outcome, ended: Exit) -> None:
        attempt.finished = message = wire.Finished(
            slot=attempt.slot,
            job=attempt.job,
            attempt=attempt.number,
            outcome=outcome,
            cpu_ms=attempt.cpu_ms,
            cpu_sampled=ended.cpu_sampled,
            peak_memory_bytes=ended.peak_memory_bytes,
            exit_code=ended.exit_code,
            progress=attempt.progress,
        )
        if outcome == wire.OUTCOME_COMPLETED:
            message.result = ended.result
        else:
            message.error = _storable(ended.error)
        if outcome == wire.OUTCOME_FAILED:
            message.permanent, message.error_code = ended.permanent, _storable(ended.error_code)
            if ended.retry_after_ms is not None:
                message.retry_after_ms = ended.retry_after_ms
        self.unanswered[attempt.job, attempt.number] = attempt
        if attempt in self._logs.waiting:
            # The dispatcher stores no output of an attempt that has ended.
            attempt.phase = Phase.FLUSHING
        else:
            self._finish(attempt)

    def _finish(self, attempt: Attempt) -> None:
        attempt.phase = Phase.FINISHED
        attempt.finished.seq = attempt.phase_seq = attempt.seq = attempt.seq + 1
        self.repeat(attempt, now())

    def repeat(self, attempt: Attempt, at: float) -> None:
        """Send the report that the attempt's phase calls for."""
        if attempt.phase is Phase.STARTING:
            self.started(attempt)
        elif attempt.phase is Phase.FINISHED:
            attempt.reported_at = at
            self.frames.open(attempt.finished.ByteSize()).finished.append(attempt.finished)
        else:
            self._heartbeat(attempt, at)

    def _heartbeat(self, attempt: Attempt, at: float) -> None:
        attempt.seq = seq = attempt.seq + 1
        attempt.sent_at[seq] = attempt.reported_at = at
        progress = attempt.progress if attempt.progress_changed else b""
        attempt.progress_changed = False
        self.frames.open(len(progress)).heartbeats.add(
            slot=attempt.slot,
            job=attempt.job,
            attempt=attempt.number,
            seq=seq,
            cpu_ms=attempt.cpu_ms,
            progress=progress,
        )


def _storable(error: str) -> str:
    return error[:_MAX_ERROR_CHARACTERS].replace("\0", "").encode(errors="replace").decode()
