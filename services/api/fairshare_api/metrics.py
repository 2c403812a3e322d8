"""An API replica's own metrics."""

from collections.abc import Awaitable
from itertools import product
from time import perf_counter

from starlette.types import Message, Scope, Send

from fairshare.monitoring.tallies import Counts, Durations

SUBMITTED = Counts("fairshare_jobs_submitted_total", "Jobs that were accepted.", [])
WEBHOOK_CALLS = Counts("fairshare_webhook_calls_total", "Calls to webhooks.", ["owner", "outcome"])
_REQUESTS = Counts("fairshare_http_requests_total", "Replies to requests under /v1.", ["route", "status"])
_LATENCY = Durations("fairshare_http_request_seconds", "From a request until its reply began.", ["route"])

SUBMITTED.values[()] = 0
WEBHOOK_CALLS.values.update(dict.fromkeys(product(("operator", "tenant"), ("delivered", "failed")), 0))


def counting(scope: Scope, send: Send, shortcut: str | None) -> Send:
    """`send`, which also counts the reply. A route is named by its operation, never by the caller's path."""
    started = perf_counter()

    def count_and_send(message: Message) -> Awaitable[None]:
        if "status" in message:
            route = shortcut or (scope["route"].name if "route" in scope else "unrouted")
            _REQUESTS.values[route, str(message["status"])] += 1
            _LATENCY.observe((route,), (perf_counter() - started) * 1000)
        return send(message)

    return count_and_send
