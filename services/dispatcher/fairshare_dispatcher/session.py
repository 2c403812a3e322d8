"""One agent's stream, as this dispatcher sees it. Nothing here outlives the stream."""

import asyncio

import grpc

from fairshare.protocol import worker_pb2 as pb
from fairshare.protocol.frames import FrameQueue
from fairshare.store.rounds.agents import Stream

_UNAPPLIED_FRAMES = 16
"""Reading waits while this many are queued, so one agent cannot fill the dispatcher's memory."""


class Session:
    def __init__(self, name: str, hello: pb.Hello) -> None:
        self.name = name
        self.hello = hello
        self.out = FrameQueue(pb.DispatcherFrame)
        self.room = asyncio.Semaphore(_UNAPPLIED_FRAMES)
        self.joined: asyncio.Future[Stream] = asyncio.get_running_loop().create_future()
        self.closed: asyncio.Future[tuple[grpc.StatusCode, str]] = asyncio.get_running_loop().create_future()

        self.slot_ids: list[int] = []
        """By the slot's number."""
        self.attempts: dict[int, tuple[str, int]] = {
            held.slot: (held.job, held.attempt)
            for held in hello.attempts
            if held.slot < len(hello.slot_sizes)
        }
        """What the agent believes it holds, by the slot's number."""
        self.leaving = False
        self.noted_at_ms = 0
        """When its presence was last written."""

    @property
    def stream(self) -> Stream:
        return self.joined.result()

    def close(self, code: grpc.StatusCode, reason: str) -> None:
        if not self.closed.done():
            self.closed.set_result((code, reason))
