"""Logs and events, which carry on where they left off when a connection breaks."""

import re
import time
from collections.abc import AsyncGenerator, Iterator
from typing import Protocol, TypeVar

from fairshare.client.errors import UnavailableError
from fairshare.client.events import Event, decode_event
from fairshare.client.session import Query, Retries, Session

Item_co = TypeVar("Item_co", covariant=True)

# A stream that lasted this long was healthy, so its break starts a new deadline.
_HEALTHY_SECONDS = 1

_CUT_MARK = b"[fairshare: %d bytes left out]\n"
_CUT = re.compile(rb"\[fairshare: ([1-9]\d{0,17}) bytes left out\]\n")


class Reader(Protocol[Item_co]):
    silence_seconds: float
    """How long a healthy stream may send nothing."""

    def restart(self) -> Query:
        """Forget what is half read, and say how to ask for the rest."""

    def feed(self, chunk: bytes) -> Iterator[Item_co]: ...

    def end(self) -> Iterator[Item_co]: ...


async def read_stream(session: Session, path: str, reader: Reader[Item_co]) -> AsyncGenerator[Item_co, None]:
    retries = Retries(session)
    while True:
        request = session.request("GET", path, query=reader.restart(), held_seconds=reader.silence_seconds)
        opened_at = None
        try:
            async with session.open(request) as response:
                opened_at = time.monotonic()
                async for chunk in session.wire.chunks(response):
                    for item in reader.feed(chunk):
                        yield item
            for item in reader.end():
                yield item
            return
        except UnavailableError as error:
            if opened_at is not None and time.monotonic() - opened_at > _HEALTHY_SECONDS:
                retries.failures = 0
            await retries.pause(error)


class EventReader:
    """Server-sent events. One whose block is cut off is read again, whole, after the last id."""

    silence_seconds = 15.0

    def __init__(self, types: list[str], after: int | None) -> None:
        self._types = types
        self._after = after
        self._unfinished = b""

    def restart(self) -> Query:
        self._unfinished = b""
        return {"type": self._types, "after": self._after}

    def feed(self, chunk: bytes) -> Iterator[Event]:
        *blocks, self._unfinished = (self._unfinished + chunk).split(b"\n\n")
        for block in blocks:
            fields = dict(line.partition(b": ")[::2] for line in block.split(b"\n"))
            if b"id" in fields:
                self._after = int(fields[b"id"])
            if b"data" in fields:
                yield decode_event(fields[b"data"])

    def end(self) -> Iterator[Event]:
        raise UnavailableError("the API closed the stream of events", code="unreachable")


class LogReader:
    """Follows one attempt. A new connection starts from the top, so what has been passed on is skipped.

    The middle of a long log may have been cut meanwhile. Positions therefore count the bytes that the job
    wrote, and a mark stands for as many as it says.
    """

    # Nothing is sent while a job is quiet.
    silence_seconds = 300.0

    def __init__(self, attempt: int) -> None:
        self._attempt = attempt
        self._passed_on = 0
        self._position = 0
        self._held = b""

    def restart(self) -> Query:
        self._passed_on = max(self._passed_on, self._position)
        self._position, self._held = 0, b""
        return {"attempt": self._attempt, "follow": True}

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        whole, self._held = _split_unfinished_mark(self._held + chunk)
        parts = _CUT.split(whole)
        unseen = (self._cut(int(part)) if odd % 2 else self._text(part) for odd, part in enumerate(parts))
        return filter(None, [b"".join(unseen)])

    def end(self) -> Iterator[bytes]:
        return filter(None, [self._text(self._held)])

    def _text(self, text: bytes) -> bytes:
        seen = max(0, self._passed_on - self._position)
        self._position += len(text)
        return text[seen:]

    def _cut(self, count: int) -> bytes:
        # The line break before the mark has been counted as text.
        start = self._position - 1
        self._position = start + count
        if start >= self._passed_on:
            return _CUT_MARK % count
        missed = self._position - self._passed_on
        return b"\n" + _CUT_MARK % missed if missed > 0 else b""


class DownloadReader:
    """A body that can change, and so is asked for again only if none of it has been passed on."""

    silence_seconds = 0.0

    def __init__(self, query: Query) -> None:
        self._query = query
        self._begun = False

    def restart(self) -> Query:
        if self._begun:
            raise UnavailableError("the download broke off; start it again", code="unreachable")
        return self._query

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._begun = True
        yield chunk

    def end(self) -> Iterator[bytes]:
        return iter(())


def _split_unfinished_mark(data: bytes) -> tuple[bytes, bytes]:
    start = data.rfind(b"[", -len(_CUT_MARK % 10**18))
    if start >= 0 and (_CUT_MARK % 0)[:-1].startswith(re.sub(rb"\d+", b"0", data[start:])):
        return data[:start], data[start:]
    return data, b""
