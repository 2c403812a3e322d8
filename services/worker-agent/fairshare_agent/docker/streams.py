"""Reads and closes the streams of an attach or an exec."""

from contextlib import suppress

import aiohttp
from aiodocker.stream import Stream


async def next_output(stream: Stream) -> bytes:
    """Empty at the stream's end."""
    with suppress(aiohttp.ClientError, OSError):
        while message := await stream.read_out():
            if message.data:
                return message.data
    return b""


async def close_stream(stream: Stream) -> None:
    # aiodocker asserts that its connection is still open, which it is not once the process has exited.
    with suppress(AssertionError, OSError, RuntimeError):
        await stream.close()
