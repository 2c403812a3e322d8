"""The servers around a watched system, on loopback: a Prometheus, and one receiver for all that is posted."""

import contextlib
import json
from typing import NamedTuple

import httpx
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fairshare.dev.process import HOST, Process, free_port
from tests.monitoring.watched import RULES, address_of
from tests.support.posts import Recorder
from tests.support.requirements import require_program


class Span(NamedTuple):
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    failed: bool
    start_ns: int
    end_ns: int


class Receiver(Recorder):
    """Takes OTLP exports, webhooks and prepare calls."""

    def exports(self):
        return [post.body for post in self.posts if post.path == "/v1/traces"]

    def calls(self, path, job):
        posts = [post for post in self.posts if post.path == path]
        return [post for post in posts if json.loads(post.body)["data"]["id"] == job["id"]]

    def spans(self):
        return [
            _span(_attributes(source.resource)["service.name"], span)
            for body in self.exports()
            for source in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]


def _attributes(owner):
    return {a.key.removeprefix("fairshare."): a.value.ListFields()[0][1] for a in owner.attributes}


def _span(service, span):
    ids = (raw.hex() for raw in (span.trace_id, span.span_id, span.parent_span_id))
    failed = span.status.code == span.status.STATUS_CODE_ERROR
    times = span.start_time_unix_nano, span.end_time_unix_nano
    return Span(service.removeprefix("fairshare-"), span.name, *ids, _attributes(span), failed, *times)


class Prometheus:
    def __init__(self, http):
        self._http = http

    def get(self, path, **params):
        reply = self._http.get(f"/api/v1/{path}", params=params)
        assert reply.is_success, reply.text
        return reply.json()["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]


@contextlib.contextmanager
def scraping(services, directory):
    address = f"{HOST}:{free_port()}"
    targets = [address_of(service) for service in services]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "fairshare", "static_configs": [{"targets": targets}]}],
    }
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    command = [
        require_program("prometheus"),
        f"--config.file={directory / 'prometheus.yml'}",
        f"--storage.tsdb.path={directory / 'data'}",
        f"--web.listen-address={address}",
    ]
    process = Process("prometheus", command, directory / "prometheus.log", {})
    process.spawn()
    try:
        with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as http:
            process.wait_until(lambda: "Server is ready" in process.output())
            yield Prometheus(http)
    finally:
        process.kill()
