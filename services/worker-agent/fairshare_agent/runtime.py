"""What the slots need from whatever runs jobs."""

from dataclasses import dataclass
from typing import Protocol

from fairshare.errors import FairshareError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.attempt import Attempt


class MaybeThisJobError(FairshareError):
    """The job cannot start, and only other jobs can show whether the cause is its own or a shared one."""


@dataclass(slots=True)
class Exit:
    """How a run ended. Its CPU and progress are on the attempt."""

    exit_code: int | None = None
    result: bytes = b""
    error: str = ""
    outcome: wire.Outcome | None = None
    """Overrules the exit code."""
    before_signal: bool = False
    """It is known to have exited before any stop signal reached it. Only so can a stopped run complete."""
    permanent: bool = False
    error_code: str = ""
    retry_after_ms: int | None = None
    cpu_sampled: bool = False
    peak_memory_bytes: int = 0


class Runtime(Protocol):
    """The kind of error that `prepare` or `run` raises says whose fault it is.

    | Error               | Means                                            | The job                   |
    | `SetupError`        | The agent, the registry or the type is broken    | Is handed back            |
    | `MaybeThisJobError` | Something is broken, perhaps for this job alone  | Is handed back, at first  |
    | `InvalidError`      | The job itself was refused                       | Fails this attempt        |
    | `UnavailableError`  | The runtime is down for every type of job        | Is handed back; see below |

    `run` may raise the first two only if none of the job's program ran. An `UnavailableError` from `run`
    means that the run was lost. A runtime may also have `features`, which are sent as `Hello.features`.
    """

    async def prepare(self, attempt: Attempt) -> str:
        """Do what comes before Started and return the image's digest, or return early on `terminating`."""

    async def run(self, attempt: Attempt) -> Exit:
        """Run the job, heeding `terminating` and `killing`."""

    async def release(self, attempt: Attempt) -> None:
        """Follows every `prepare`, whether or not the job ran. Nothing of it runs once this ends."""
