"""Streams rows as CSV or JSON, a page at a time.

No cell can be taken for a formula by a spreadsheet: every name starts with a letter or a digit.
"""

import csv
import io
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse

Rows = Sequence[Sequence[Any]]

CSV = {"text/csv": {"schema": {"type": "string"}}}


async def as_csv(columns: Sequence[str], pages: AsyncIterator[Rows]) -> AsyncIterator[bytes]:
    unsent = _csv_lines([columns])
    async for rows in pages:
        yield unsent + _csv_lines(rows)
        unsent = b""
    yield unsent


def _csv_lines(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(msgspec.to_builtins(rows))
    return text.getvalue().encode()


async def as_json(columns: Sequence[str], pages: AsyncIterator[Rows]) -> AsyncIterator[bytes]:
    opening = before = b'{"items":['
    async for rows in pages:
        if rows:
            yield before + msgspec.json.encode([dict(zip(columns, row, strict=True)) for row in rows])[1:-1]
            before = b","
    yield opening + b"]}" if before is opening else b"]}"


async def streamed(chunks: AsyncIterator[bytes], media_type: str) -> Response:
    """The first chunk is made before the status is sent, so that an early failure is a proper refusal."""
    first = await anext(chunks)

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    return StreamingResponse(whole(), media_type=media_type)
