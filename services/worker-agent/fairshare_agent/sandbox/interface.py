"""What the supervisor and the watchdog need from Docker or its stand-in."""

from dataclasses import dataclass
from signal import Signals
from typing import Protocol

from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.sandbox.files import Outputs


@dataclass(frozen=True, slots=True)
class Usage:
    cpu_ms: int = 0
    peak_memory_bytes: int = 0
    sampled: bool = False


class Sandbox(Protocol):
    """One attempt's container. A call raises `UnavailableError` if the engine or the container is gone."""

    image_digest: str

    async def create(self, env: dict[str, str]) -> None: ...

    async def start(self) -> None: ...

    async def read_log(self) -> bytes:
        """The next bytes of standard output and error; empty at their end."""

    async def wait(self) -> int:
        """The exit code."""

    async def signal(self, signum: Signals) -> None: ...

    async def out_of_memory(self) -> bool: ...

    def usage(self) -> Usage: ...

    async def outputs(self, *, running: bool) -> Outputs: ...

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
