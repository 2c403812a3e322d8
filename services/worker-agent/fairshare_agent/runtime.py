"""What the slots need from whatever runs jobs."""

from dataclasses import dataclass
from typing import Protocol

from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.attempt import Attempt


@dataclass(slots=True)
class Exit:
    """How a run ended. Its CPU and progress are on the attempt."""

    exit_code: int | None = None
    result: bytes = b""
    error: str = ""
    outcome: wire.Outcome | None = None
    """Overrules the exit code."""
    permanent: bool = False
    cpu_sampled: bool = False
    peak_memory_bytes: int = 0


class Runtime(Protocol):
    async def prepare(self, attempt: Attempt) -> str:
        """Do what comes before Started and return the image's digest, or return early on `terminating`.

        An `UnavailableError` hands the job back; any other error fails the attempt.
        """

    async def run(self, attempt: Attempt) -> Exit:
        """Run the job, heeding `terminating` and `killing`."""

    async def release(self, attempt: Attempt) -> None:
        """Follows every `prepare`, whether or not the job ran. Nothing of it runs once this ends."""
