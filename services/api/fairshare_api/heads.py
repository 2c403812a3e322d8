"""Bounds what uvicorn does not: a request's line and headers, and the wait for a reply to be read."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fairshare.config.policy import KIB
from fairshare_api.problems import problem

_MAX_BYTES = 64 * KIB
_MAX_SECONDS = 75


class BoundedHeads(HttpToolsProtocol):
    _gathered_bytes = 0
    """Since the parser last handed something on. That bounds a chunked body's trailers too."""
    _deadline: asyncio.TimerHandle | None = None
    _write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        self._progressed()
        self._drained()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        self._write_deadline = self.loop.call_later(_MAX_SECONDS, self.transport.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        self._drained()
        super().resume_writing()

    def _drained(self) -> None:
        if self._write_deadline:
            self._write_deadline.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        self._gathered_bytes += len(data)
        super().data_received(data)
        if self._gathered_bytes > _MAX_BYTES:
            self._refuse()
        elif self._gathered_bytes:
            self._start_deadline()

    def on_headers_complete(self) -> None:
        self._progressed()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._progressed()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._progressed()
        super().on_message_complete()

    def _start_deadline(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(_MAX_SECONDS, self.transport.close)

    def _progressed(self) -> None:
        self._gathered_bytes = 0
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _refuse(self) -> None:
        if not self.transport.is_closing() and (self.cycle is None or self.cycle.response_complete):
            reply = problem(431, "too_large", f"the request's line and headers pass {_MAX_BYTES} bytes")
            lines = [b"HTTP/1.1 431 Request Header Fields Too Large", *map(b": ".join, reply.raw_headers)]
            self.transport.write(b"\r\n".join([*lines, b"connection: close", b"", reply.body]))
        self.transport.close()
