"""A job's trace. Its context is a W3C `traceparent`, stored with the job and passed on as text.

The API decides at submit whether a job is sampled, and everyone else follows the context's flag.
Without an OTLP endpoint nothing is recorded, and the caller's context is passed on unchanged.
"""

import hashlib
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self, TypeGuard

if TYPE_CHECKING:
    from fairshare.monitoring.otlp import Exporter

Attributes = dict[str, str | int | float | None]

_ODD_DIGITS = "13579bdf"

_exporter: "Exporter | None" = None


@dataclass(slots=True)
class Span:
    """Recorded once it has ended: at `end()`, or on leaving its `with` block.

    Attributes are ids, names and figures, never text that a tenant or a job wrote.
    """

    name: str
    parent: str | None
    traceparent: str
    attributes: Attributes = field(default_factory=dict)
    kind: Literal["internal", "server", "client"] = "internal"
    started_at_ns: int = field(default_factory=time.time_ns)
    error: str | None = None

    def end(self, ended_at_ns: int | None = None) -> None:
        if _exporter:
            _exporter.record(self, max(ended_at_ns or time.time_ns(), self.started_at_ns))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self.error = kind.__name__  # Its message could quote a payload.
        self.end()


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Send spans while the block runs, if the standard `OTEL_*` variables ask for it."""
    global _exporter
    if not _is_configured():
        yield
        return
    from fairshare.monitoring.otlp import Exporter

    _exporter = exporter = Exporter(service)
    try:
        yield
    finally:
        _exporter = None
        exporter.close()


def _is_configured() -> bool:
    setting = os.environ.get
    return (
        bool(setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_ENDPOINT"))
        and setting("OTEL_SDK_DISABLED", "").lower() != "true"
        and setting("OTEL_TRACES_EXPORTER", "").lower() != "none"
    )


def begin(name: str, callers: str | None) -> tuple[Span | None, str | None]:
    """Decide whether to trace a request. Returns its span if so, and the context for its jobs."""
    if _exporter is None:
        return None, callers
    trace = int(callers[3:35], 16) if callers else random.getrandbits(128) or 1
    if not _exporter.samples(name, trace, callers):
        return None, callers and f"{callers[:-1]}{int(callers[-1], 16) & ~1:x}"
    span = Span(name, callers, f"00-{trace:032x}-{_random_id()}-01", kind="server")
    return span, span.traceparent


def is_traced(traceparent: str | None) -> TypeGuard[str]:
    return _exporter is not None and bool(traceparent) and traceparent[-1] in _ODD_DIGITS  # type: ignore[index]


def child(name: str, parent: str, attributes: Attributes) -> Span:
    return Span(name, parent, _with_id(parent, _random_id()), attributes)


@contextmanager
def within(name: str, parent: str | None, attributes: Attributes) -> Iterator[Span]:
    """A child span around the block. If the job is not traced, its `traceparent` is the parent's or empty."""
    if is_traced(parent):
        with child(name, parent, attributes) as span:
            yield span
    else:
        yield Span(name, parent, parent or "")


def attempt_context(traceparent: str, job_id: str, attempt: int) -> str:
    """That of an attempt's span. One process hands it out and another may end it, so it is derived."""
    return _with_id(traceparent, hashlib.blake2b(f"{job_id}/{attempt}".encode(), digest_size=8).hexdigest())


def trace_of(traceparent: str | None) -> str | None:
    """The trace's id, for a log line."""
    return traceparent[3:35] if traceparent else None


def _with_id(traceparent: str, span_id: str) -> str:
    return f"{traceparent[:36]}{span_id}{traceparent[52:]}"


def _random_id() -> str:
    return f"{random.getrandbits(64) or 1:016x}"
