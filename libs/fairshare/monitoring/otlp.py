"""Hands ended spans to the OpenTelemetry SDK, which sends them in batches from a thread of its own."""

import logging
import os
import threading
from importlib.metadata import version

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from fairshare.errors import SetupError
from fairshare.monitoring.tracing import Span

_LAST_EXPORT_SECONDS = 3


class _GivenIds(IdGenerator):
    """A span's ids are in use before the SDK hears of it."""

    traceparent = ""

    def generate_trace_id(self) -> int:
        return int(self.traceparent[3:35], 16)

    def generate_span_id(self) -> int:
        return int(self.traceparent[36:52], 16)


class Exporter:
    def __init__(self, service: str) -> None:
        _require_http()
        # Its warning about a malformed OTEL_EXPORTER_OTLP_HEADERS quotes the header, often a key.
        logging.getLogger("opentelemetry.util.re").disabled = True
        own = Resource.create(
            {"service.name": f"fairshare-{service}", "service.version": version("fairshare")}
        )
        self._ids = _GivenIds()
        try:
            # A provider is the SDK's only public reader of OTEL_TRACES_SAMPLER.
            self._sampler = TracerProvider(shutdown_on_exit=False).sampler
            self._provider = TracerProvider(
                ALWAYS_ON,
                own.merge(OTELResourceDetector().detect()),
                shutdown_on_exit=False,
                id_generator=self._ids,
            )
            self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        except ValueError as error:
            raise SetupError(f"an OTEL_* variable is wrong: {error}") from None
        self._tracer = self._provider.get_tracer("fairshare")

    def samples(self, name: str, trace: int, parent: str | None) -> bool:
        decision = self._sampler.should_sample(_context(parent), trace, name).decision
        return decision is Decision.RECORD_AND_SAMPLE

    def record(self, span: Span, ended_at_ns: int) -> None:
        self._ids.traceparent = span.traceparent
        attributes = {f"fairshare.{name}": v for name, v in span.attributes.items() if v is not None}
        recorded = self._tracer.start_span(
            span.name,
            _context(span.parent),
            SpanKind[span.kind.upper()],
            attributes,
            start_time=span.started_at_ns,
        )
        if span.error:
            recorded.set_status(StatusCode.ERROR, span.error)
        recorded.end(ended_at_ns)

    def close(self) -> None:
        # The SDK would retry an unreachable collector for longer than a shutdown may take.
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_LAST_EXPORT_SECONDS)


def _require_http() -> None:
    for variable in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(variable):
            if protocol == "http/protobuf":
                return
            raise SetupError(f"{variable} is {protocol!r}; use http/protobuf, usually on port 4318")


def _context(traceparent: str | None) -> Context:
    if traceparent is None:
        return Context()
    _, trace, span, flags = traceparent.split("-")
    parent = SpanContext(
        int(trace, 16), int(span, 16), is_remote=True, trace_flags=TraceFlags(int(flags, 16))
    )
    return set_span_in_context(NonRecordingSpan(parent), Context())
