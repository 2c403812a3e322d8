"""The few operations in which a blocking client differs from an asynchronous one.

All else is written once, as coroutines over a `Wire`. Those of `BlockingWire` never suspend, so
`blocking.py` can run them to their end with no event loop.
"""

import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Protocol

import httpx


class Wire(Protocol):
    @property
    def http(self) -> httpx.Client | httpx.AsyncClient: ...

    async def send(self, request: httpx.Request) -> httpx.Response:
        """Returns once the headers have come. The caller must `release` the response."""

    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]: ...

    async def read(self, response: httpx.Response) -> bytes: ...

    async def release(self, response: httpx.Response) -> None: ...

    async def sleep(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


def _http_options(url: httpx.URL) -> dict[str, Any]:
    return {
        # Loading the certificate authorities takes longer than a call. An empty context trusts nobody.
        "verify": True if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        # Each wait and stream holds a connection, and must not keep a submit from getting one.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=32),
    }


class AsyncWire:
    def __init__(self, url: httpx.URL, http: httpx.AsyncClient | None) -> None:
        self.http = http or httpx.AsyncClient(**_http_options(url))

    async def send(self, request: httpx.Request) -> httpx.Response:
        return await self.http.send(request, stream=True)

    def chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return response.aiter_bytes()

    async def read(self, response: httpx.Response) -> bytes:
        return await response.aread()

    async def release(self, response: httpx.Response) -> None:
        await response.aclose()

    async def sleep(self, seconds: float) -> None:
        # Only programs that have already paid for this import get here.
        import asyncio

        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self.http.aclose()


class BlockingWire:
    def __init__(self, url: httpx.URL, http: httpx.Client | None) -> None:
        self.http = http or httpx.Client(**_http_options(url))

    async def send(self, request: httpx.Request) -> httpx.Response:
        return self.http.send(request, stream=True)

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        for chunk in response.iter_bytes():
            yield chunk

    async def read(self, response: httpx.Response) -> bytes:
        return response.read()

    async def release(self, response: httpx.Response) -> None:
        response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        self.http.close()
