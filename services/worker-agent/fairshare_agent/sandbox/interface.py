"""What the supervisor and the watchdog need from Docker or its stand-in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.sandbox.failure import Limit
from fairshare_agent.sandbox.files import Outputs


@dataclass(frozen=True, slots=True)
class Usage:
    cpu_ms: int = 0
    peak_memory_bytes: int = 0
    sampled: bool = False
    out_of_memory: bool = False
    """Whether any of its processes has been killed for memory."""


class Sandbox(Protocol):
    """One attempt's container. A call raises `UnavailableError` if the engine or the container is gone."""

    @property
    def image_digest(self) -> str: ...

    @property
    def disk_folder(self) -> Path:
        """A folder of the agent's on the disk to which the job writes."""

    @property
    def disk_limit_bytes(self) -> int:
        """How much the job may write to that disk, or 0 if it has no place there. Known once created."""

    @property
    def signalled(self) -> bool:
        """Whether the stop signal may have reached the job."""

    async def create(self, env: dict[str, str]) -> None: ...

    async def start(self) -> None: ...

    async def read_log(self) -> bytes:
        """The next bytes of standard output and error; empty at their end."""

    async def wait(self) -> int:
        """The exit code."""

    async def stop(self) -> None:
        """Send the stop signal. From then on `wait` waits for all that heard it, not only the command."""

    async def kill(self) -> None: ...

    async def out_of_memory(self) -> bool: ...

    def usage(self) -> Usage: ...

    async def outputs(self, *, running: bool) -> Outputs: ...

    async def disk_bytes(self) -> int:
        """How much the job has written towards `disk_limit_bytes`."""

    def limits(self) -> list[Limit]: ...

    async def check_executed(self, last_output: bytes) -> None:
        """After a failure, raise `SetupError` if the command never ran. Only `close` may follow."""

    async def close(self) -> None:
        """Let go of streams. The janitor removes the rest."""


class Janitor(Protocol):
    """Finds and removes one agent's sandboxes, from the agent's process or the watchdog's."""

    arguments: list[str]
    """What the watchdog needs to make the same janitor."""

    async def names(self) -> list[str]: ...

    async def remove(self, name: str) -> None:
        """Kill the sandbox and delete it. It is no error if it is gone, or dead and left to a later sweep."""

    async def close(self) -> None:
        """Remove what outlives single sandboxes."""


class Engine(Protocol):
    host: str
    """Names the place that the janitor can clean."""
    features: tuple[str, ...]
    """What it honours of a job's type; see `Hello.features`."""

    @property
    def janitor(self) -> Janitor: ...

    async def sandbox(self, name: str, assign: wire.Assign, limits: wire.Welcome) -> Sandbox:
        """Fetch the image. Nothing is created before `Sandbox.create`."""
