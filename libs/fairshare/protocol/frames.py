"""Gathers outgoing messages into as few frames as fit gRPC's size limit."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from fairshare.protocol import MAX_FRAME_BYTES

Frame = TypeVar("Frame")

_MESSAGE_OVERHEAD_BYTES = 256


class FrameQueue(Generic[Frame]):
    """Writers add messages to the open frame; the stream takes whatever has gathered meanwhile."""

    def __init__(self, new_frame: Callable[[], Frame]) -> None:
        self._new_frame = new_frame
        self._frames: deque[Frame] = deque()
        self._room = 0
        self._waiting = asyncio.Event()

    def open(self, variable_bytes: int = 0) -> Frame:
        """The frame to add one message to, given the size of its payload, result or other long fields."""
        needed = variable_bytes + _MESSAGE_OVERHEAD_BYTES
        if needed > self._room:
            self._frames.append(self._new_frame())
            self._room = MAX_FRAME_BYTES
            self._waiting.set()
        self._room -= needed
        return self._frames[-1]

    def seal(self) -> None:
        """The next message begins a new frame."""
        self._room = 0

    async def take(self) -> Frame:
        """Wait for the oldest unsent frame."""
        await self._waiting.wait()
        frame = self._frames.popleft()
        if not self._frames:
            self.seal()
            self._waiting.clear()
        return frame

    def __len__(self) -> int:
        return len(self._frames)
