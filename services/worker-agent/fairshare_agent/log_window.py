"""Bounds the output that is on its way to the dispatcher, so that no heartbeat waits long behind it.

A *mark* is a numbered heartbeat with no job. Its confirmation says that all output before it is stored.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.attempt import Attempt
from fairshare_agent.logs import Piece

WINDOW_BYTES = 1024 * 1024


class LogWindow:
    def __init__(self) -> None:
        self.waiting: dict[Attempt, deque[Piece]] = {}
        self.unmarked = False
        """Output was sent after the last mark."""
        self._unconfirmed: deque[tuple[int, wire.Logs]] = deque()
        """Each with the number of the first mark after it."""
        self._room_bytes = WINDOW_BYTES
        self._marks = 0

    def add(self, attempt: Attempt, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self.waiting.setdefault(attempt, deque()).append(piece)

    def release(self) -> Iterator[tuple[Attempt, wire.Logs]]:
        """What may be sent now. Attempts take turns, so a quiet job's line passes a neighbour's flood."""
        while self.waiting and self._room_bytes > 0:
            attempt = next(iter(self.waiting))
            pieces = self.waiting.pop(attempt)
            offset, data = pieces.popleft()
            if pieces:
                self.waiting[attempt] = pieces
            logs = wire.Logs(
                slot=attempt.slot, job=attempt.job, attempt=attempt.number, offset=offset, data=data
            )
            self._unconfirmed.append((self._marks + 1, logs))
            self._room_bytes -= logs.ByteSize()
            self.unmarked = True
            yield attempt, logs

    def resend(self) -> list[wire.Logs]:
        """What the last stream may have lost."""
        self.unmarked = bool(self._unconfirmed)
        return [logs for _, logs in self._unconfirmed]

    def mark(self) -> int:
        self.unmarked = False
        self._marks += 1
        return self._marks

    def confirm(self, mark: int) -> None:
        while self._unconfirmed and self._unconfirmed[0][0] <= mark:
            self._room_bytes += self._unconfirmed.popleft()[1].ByteSize()
