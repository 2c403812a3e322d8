import subprocess
import sys

import pytest

from fairshare.errors import SetupError
from fairshare.monitoring import tracing
from tests.monitoring.receivers import Receiver

CALLERS = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver


def test_without_an_endpoint_the_sdk_is_not_loaded_and_the_context_passes_through():
    script = f"""
import sys
from fairshare.service import tracing
with tracing.exporting("api"), tracing.within("run", "{CALLERS}", {{}}) as span:
    assert span.traceparent == "{CALLERS}"
    assert tracing.begin("submit", "{CALLERS}") == (None, "{CALLERS}")
    assert tracing.begin("submit", None) == (None, None)
assert "opentelemetry" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env={}, check=True)


@pytest.mark.parametrize("switch", [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")])
def test_the_standard_switches_turn_it_off(receiver, monkeypatch, switch):
    monkeypatch.setenv(*switch)
    with tracing.exporting("api"):
        assert tracing.begin("submit", CALLERS) == (None, CALLERS)


def test_a_job_that_the_sampler_drops_is_marked_so_for_the_other_services(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    with tracing.exporting("api"):
        assert tracing.begin("submit", CALLERS) == (None, CALLERS[:-2] + "00")
        begun = [tracing.begin("submit", None) for _ in range(2_000)]
    assert 350 < sum(span is not None for span, _ in begun) < 650
    assert all((span is None) == (context is None) for span, context in begun)


def test_an_error_is_recorded_by_its_class_alone_and_sent_at_shutdown(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "renamed")
    with tracing.exporting("api"), pytest.raises(ValueError), tracing.within("run", CALLERS, {"job": "j"}):
        raise ValueError("quotes a payload")
    [span] = receiver.spans()
    assert (span.service, span.parent, span.failed) == ("renamed", "00f067aa0ba902b7", True)
    assert b"payload" not in b"".join(receiver.exports())


def test_grpc_export_is_refused_by_name(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(SetupError, match="OTEL_EXPORTER_OTLP_PROTOCOL is 'grpc'"), tracing.exporting("api"):
        pass
