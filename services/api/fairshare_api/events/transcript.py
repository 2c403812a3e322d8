"""Joins an attempt's stored runs of bytes into one text, and marks what is missing between them."""

import codecs

_MAX_CONTINUATION_BYTES = 3
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Transcript:
    """The bytes are exact, valid UTF-8 or not, except that a character which a cut divides is left out."""

    def __init__(self) -> None:
        self.next_byte = 0
        self._unfinished = b""
        self._cut_bytes = 0
        self._continuations_to_cut = 0

    def add(self, first_byte: int, data: bytes) -> bytes:
        """The text that this run adds. Runs come in order, and may overlap."""
        if first_byte > self.next_byte:
            self._cut_bytes += len(self._unfinished) + first_byte - self.next_byte
            self._unfinished, self._continuations_to_cut = b"", _MAX_CONTINUATION_BYTES
            self.next_byte = first_byte
        data = data[self.next_byte - first_byte :]
        self.next_byte += len(data)
        data = self._unfinished + self._cut_continuations(data)
        if not data:
            return b""
        whole = len(data) - _unfinished_length(data)
        self._unfinished = data[whole:]
        return self._mark() + data[:whole]

    def end(self) -> bytes:
        return self._mark() + self._unfinished

    def _cut_continuations(self, data: bytes) -> bytes:
        start = data[: self._continuations_to_cut]
        count = len(start) - len(start.lstrip(_CONTINUATIONS))
        self._cut_bytes += count
        self._continuations_to_cut = self._continuations_to_cut - count if count == len(data) else 0
        return data[count:]

    def _mark(self) -> bytes:
        cut_bytes, self._cut_bytes = self._cut_bytes, 0
        return b"\n[fairshare: %d bytes left out]\n" % cut_bytes if cut_bytes else b""


def _unfinished_length(data: bytes) -> int:
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data[-_MAX_CONTINUATION_BYTES:])
    return len(decoder.getstate()[0])
