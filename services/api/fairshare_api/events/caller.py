"""Makes one webhook call."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Self

import aiohttp
import structlog
from aiohttp.abc import AbstractResolver

from fairshare.monitoring import tracing
from fairshare.signing import signed_headers
from fairshare.store.deliveries import Target
from fairshare.store.outbox import Event
from fairshare_api import metrics
from fairshare_api.events.addresses import REFUSAL, AddressGuard, RefusedAddressError
from fairshare_api.events.documents import encode_event

log = structlog.get_logger()

# A reply's body is read only so that its connection can be used again.
_MAX_REPLY_BYTES = 16 * 1024
_REPLY_BODY_SECONDS = 1
# Under the five seconds after which common servers close an idle connection.
_KEEP_ALIVE_SECONDS = 4
_OVERLOADED = (408, 429, 502, 503, 504)


class FailedCall(NamedTuple):
    cause: str
    """In words that the webhook's owner may see."""
    of_this_event: bool = False
    """The receiver is up, and may well accept the next event."""


class Caller:
    def __init__(
        self, operators: aiohttp.ClientSession, tenants: aiohttp.ClientSession, timeout_seconds: float
    ) -> None:
        # Apart, so that a tenant's call never reuses a connection that was not checked.
        self._operators = operators
        self._tenants = tenants
        self._timeout_seconds = timeout_seconds

    @classmethod
    @asynccontextmanager
    async def open(
        cls, guard: AddressGuard, resolver: AbstractResolver, timeout_seconds: float
    ) -> AsyncIterator[Self]:
        async with _session(resolver, None) as operators, _session(resolver, guard) as tenants:
            yield cls(operators, tenants, timeout_seconds)

    async def deliver(self, target: Target, event: Event) -> FailedCall | None:
        about: tracing.Attributes = {
            "job" if event.type.startswith("job.") else "batch": event.subject_id,
            "attempt": event.attempt,
            "event_type": event.type,
            "webhook": target.webhook_id,
        }
        with tracing.within("webhook", event.traceparent, about) as span:
            span.kind = "client"
            failure = await self._call(target, event, span.traceparent)
            span.error = error = failure.cause if failure else None
        owner = "operator" if target.is_operators else "tenant"
        metrics.WEBHOOK_CALLS.values[owner, "failed" if error else "delivered"] += 1
        if error:
            log.info("webhook call failed", **about, trace=tracing.trace_of(event.traceparent), cause=error)
        return failure

    async def _call(self, target: Target, event: Event, traceparent: str) -> FailedCall | None:
        body = encode_event(event)
        # With the subject, because a database restored from a backup draws some event ids again.
        headers = signed_headers(target.secret, f"evt_{event.id}_{event.subject_id}", body)
        if traceparent:
            headers["traceparent"] = traceparent
        session = self._operators if target.is_operators else self._tenants
        try:
            async with (
                asyncio.timeout(self._timeout_seconds),
                session.post(target.url, data=body, headers=headers, allow_redirects=False) as reply,
            ):
                await _discard_body(reply)
        except TimeoutError:
            return FailedCall(f"no reply within {self._timeout_seconds:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return FailedCall(_describe(error))
        if 300 <= reply.status < 400:
            return FailedCall(f"HTTP {reply.status}; redirects are not followed")
        if 200 <= reply.status < 300:
            return None
        return FailedCall(f"HTTP {reply.status}", of_this_event=reply.status not in _OVERLOADED)


def _session(resolver: AbstractResolver, guard: AddressGuard | None) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(
        # A shared limit would let one receiver's calls hold up another's. The relay bounds each.
        limit=0,
        resolver=resolver,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        socket_factory=guard.open_socket if guard else None,
    )
    return aiohttp.ClientSession(
        connector=connector,
        headers={"user-agent": "Fairshare"},
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        trust_env=False,
    )


async def _discard_body(reply: aiohttp.ClientResponse) -> None:
    with suppress(TimeoutError, aiohttp.ClientError, asyncio.IncompleteReadError):
        async with asyncio.timeout(_REPLY_BODY_SECONDS):
            await reply.content.readexactly(_MAX_REPLY_BYTES)


def _describe(error: Exception) -> str:
    """The library's own messages quote addresses and the reply."""
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name does not resolve"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed, or the certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorError):
        return REFUSAL if isinstance(error.os_error, RefusedAddressError) else "could not connect"
    if isinstance(error, aiohttp.InvalidURL):
        return "the URL's host is not valid"
    return "the connection broke, or the reply was not HTTP"
