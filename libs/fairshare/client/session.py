"""Calls to one API with one key: requests, retries and pages.

Every call is safe to repeat, so each is repeated whether or not it may have arrived.
"""

import os
import random
import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from http import HTTPStatus
from math import inf
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from fairshare.backoff import backoff_seconds
from fairshare.client.errors import (
    ApiError,
    InvalidError,
    NotFoundError,
    UnavailableError,
    error_for,
    origin,
)
from fairshare.client.values import encode
from fairshare.client.wire import Wire
from fairshare.errors import SetupError

T = TypeVar("T")
Query = Mapping[str, Any]

_CONNECT_SECONDS = 5
_HEADER_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")


class Page(msgspec.Struct, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


class Retries:
    """Paces the tries of one call. The deadline counts from the first of a run of failures."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._deadline = 0.0
        self.failures = 0

    async def pause(self, error: UnavailableError, held_seconds: float = 0) -> None:
        """Sleep until the next try, or raise `error` if that would be too late.

        The time for which the API held the failed try, as it was asked to, was no outage.
        """
        self._deadline += held_seconds
        if not self.failures:
            self._deadline = time.monotonic() + self._session.retry_seconds
        self.failures += 1
        # The jitter keeps clients that failed together from coming back together.
        delay = (error.retry_after_seconds or 0) + backoff_seconds(self.failures, 0.05, 2) * random.uniform(
            0.5, 1
        )
        if time.monotonic() + delay > min(self._deadline, self._session.last_try_at):
            raise error
        await self._session.wire.sleep(delay)


@dataclass(frozen=True, slots=True)
class Session:
    wire: Wire
    url: str
    headers: Mapping[str, str]
    retry_seconds: float
    timeout_seconds: float
    last_try_at: float = inf
    """No retry begins after this, on the monotonic clock."""

    def __repr__(self) -> str:
        return f"<Session of {origin(httpx.URL(self.url))}>"

    def for_tenant(self, name: str | None) -> "Session":
        headers = {"Authorization": self.headers["Authorization"]}
        if name is not None:
            headers["Fairshare-Tenant"] = _header_value("a tenant's name", name)
        return replace(self, headers=headers)

    async def call(self, reply: type[T], method: str, path: str, body: object = None, **options: Any) -> T:
        """The options are those of `exchange`."""
        return self.decode(reply, (await self.exchange(method, path, body, **options))[1])

    async def download(self, path: str, query: Query) -> bytes:
        return (await self.exchange("GET", path, query=query))[1]

    async def delete(self, path: str) -> None:
        """For an object that is not found afterwards. A revoked key still is, so its 404 is always real."""
        await self._fetch(self.request("DELETE", path), removes=True)

    async def exchange(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        idempotency_key: str | None = None,
        held_seconds: float = 0,
    ) -> tuple[int, bytes]:
        """The reply's status and body. `held_seconds` is how long the API is asked to hold it."""
        headers = {}
        if method == "POST":
            key = os.urandom(16).hex() if idempotency_key is None else idempotency_key
            headers["Idempotency-Key"] = _header_value("an idempotency key", key)
        try:
            return await self._fetch(
                self.request(method, path, body, query, headers, held_seconds), held_seconds
            )
        except ApiError as error:
            error.idempotency_key = headers.get("Idempotency-Key")
            raise

    async def items(
        self, item: type[T], path: str, query: Query | None = None, limit: int | None = None
    ) -> AsyncGenerator[T, None]:
        """At most `limit` items of a list, with each page fetched when it is needed."""
        query, count = dict(query or {}), 0
        while limit is None or count < limit:
            query["limit"] = 100 if limit is None else min(100, limit - count)
            page = await self.call(Page[item], "GET", path, query=query)  # type: ignore[valid-type]
            for each in page.items:
                yield each
            if page.next_cursor is None:
                return
            query["cursor"], count = page.next_cursor, count + len(page.items)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        held_seconds: float = 0,
    ) -> httpx.Request:
        content = None if body is None else encode(body)
        try:
            return self.wire.http.build_request(
                method,
                self.url + path,
                params={name: _spell(name, value) for name, value in given(**query or {}).items()},
                headers={**self.headers, **(headers or {}), "Content-Type": "application/json"},
                content=content,
                timeout=httpx.Timeout(self.timeout_seconds + held_seconds, connect=_CONNECT_SECONDS),
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InvalidError(f"cannot put this in a URL: {error}") from None

    @asynccontextmanager
    async def open(self, request: httpx.Request) -> AsyncIterator[httpx.Response]:
        """One try. A connection that breaks while the block reads from it is an `UnavailableError`."""
        try:
            response = await self.wire.send(request)
            try:
                if not response.is_success:
                    raise error_for(response, await self.wire.read(response))
                yield response
            finally:
                await self.wire.release(response)
        except httpx.RequestError as error:
            detail = f"cannot reach {origin(request.url)}: {str(error) or type(error).__name__}"
            if _is_tls_mismatch(error):
                raise SetupError(detail) from error
            raise UnavailableError(detail, code="unreachable") from error

    def decode(self, reply: type[T], body: bytes) -> T:
        try:
            return msgspec.json.decode(body, type=reply)
        except ValueError as error:
            where = origin(httpx.URL(self.url))
            raise ApiError(f"{where} does not answer as this version of Fairshare does: {error}") from None

    async def _fetch(
        self, request: httpx.Request, held_seconds: float = 0, *, removes: bool = False
    ) -> tuple[int, bytes]:
        retries, may_be_done = Retries(self), False
        while True:
            sent_at = time.monotonic()
            try:
                async with self.open(request) as response:
                    return response.status_code, await self.wire.read(response)
            except UnavailableError as error:
                taken_up = _may_have_been_taken_up(error)
                may_be_done |= taken_up
                await retries.pause(error, min(held_seconds, time.monotonic() - sent_at) if taken_up else 0)
            except NotFoundError:
                if removes and may_be_done:
                    # The try whose reply was lost has done it.
                    return HTTPStatus.NO_CONTENT, b""
                raise


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def segment(name: object) -> str:
    """One part of a path, which cannot name another route whatever it holds."""
    text = str(name)
    if not text.strip(".") or "/" in text:
        raise NotFoundError(f"nothing is named {text!r}")
    return quote(text, safe="", errors="replace")


def _header_value(what: str, value: object) -> str:
    text = str(value)
    if not _HEADER_VALUE.fullmatch(text):
        raise InvalidError(f"{what} must be printable ASCII, with no space at either end")
    return text


def _spell(name: str, value: object) -> Any:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise InvalidError(f"{name} needs a time zone, as in datetime.now(UTC)")
    return value.isoformat() if isinstance(value, date) else value


def _may_have_been_taken_up(error: UnavailableError) -> bool:
    unsent = isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
    return not unsent and error.status != HTTPStatus.TOO_MANY_REQUESTS


def _is_tls_mismatch(error: BaseException | None) -> bool:
    """An untrusted certificate, or a port that speaks no TLS: trying again would not help."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return getattr(error, "reason", None) in ("CERTIFICATE_VERIFY_FAILED", "WRONG_VERSION_NUMBER")
