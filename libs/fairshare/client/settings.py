"""A session from a client's arguments and the environment."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

import httpx

from fairshare.client.session import Session
from fairshare.client.wire import Wire
from fairshare.errors import SetupError

Http = TypeVar("Http")

RETRY_SECONDS = 60
TIMEOUT_SECONDS = 30


def new_session(
    wire: Callable[[httpx.URL, Http], Wire],
    http: Http,
    url: str | None,
    key: str | None,
    key_variable: str,
    retry_seconds: float,
    timeout_seconds: float,
) -> Session:
    address, key = _parse_url(_given(url, "FAIRSHARE_URL")), _given(key, key_variable)
    if not re.fullmatch(r"[ -~]+", key):
        raise SetupError("the key has characters that no key has; copy it again")
    headers = {"Authorization": f"Bearer {key}"}
    return Session(wire(address, http), str(address).rstrip("/"), headers, retry_seconds, timeout_seconds)


def _given(value: str | None, variable: str) -> str:
    # An empty argument does not fall back on the environment, whose key could be more powerful.
    if text := (os.environ.get(variable, "") if value is None else value).strip():
        return text
    raise SetupError(f"set {variable}; for `fairshare dev`, see .fairshare/env")


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16 and not url.query:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise SetupError("the API's address (FAIRSHARE_URL) must be like https://host or http://127.0.0.1:8080")
