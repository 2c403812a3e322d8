"""Chooses which pieces of an attempt's output are sent, in bounded memory.

Output up to the limit is sent whole as it comes. Past it, each flush sends only the newest bytes, and
the last one fills the gaps that lie within the tail. No byte is in two pieces.
"""

from collections import deque

FLUSH_SECONDS = 0.25
LIVE_BYTES_PER_FLUSH = 4 * 1024
PIECE_BYTES = 64 * 1024

Piece = tuple[int, bytes]
"""An offset and the bytes there."""


class LogBuffer:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._tail_bytes = max_bytes - max_bytes // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._written = 0
        self._flushed = 0
        self._gaps: deque[tuple[int, int]] = deque()

    def write(self, data: bytes) -> None:
        room = max(self._max_bytes - self._written, 0)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._tail_bytes]
        self._written += len(data)

    def flush(self, *, final: bool = False) -> list[Piece]:
        pieces = _split(self._flushed, self._head)
        unsent = self._flushed + len(self._head)
        self._head.clear()
        self._flushed = self._written

        tail_start = self._written - len(self._tail)
        live_start = max(unsent, tail_start, self._written - LIVE_BYTES_PER_FLUSH)
        if unsent < live_start:
            self._gaps.append((unsent, live_start))
        while self._gaps and self._gaps[0][1] <= tail_start:
            self._gaps.popleft()
        while final and self._gaps:
            start, end = self._gaps.popleft()
            start = max(start, tail_start)
            pieces += _split(start, self._tail[start - tail_start : end - tail_start])
        return pieces + _split(live_start, self._tail[live_start - tail_start :])


def _split(offset: int, data: bytearray) -> list[Piece]:
    return [(offset + at, bytes(data[at : at + PIECE_BYTES])) for at in range(0, len(data), PIECE_BYTES)]
