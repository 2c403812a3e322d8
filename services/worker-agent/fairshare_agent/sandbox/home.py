"""The agent's private folder, whose lock keeps a second agent of the same identity off the machine.

Without the lock, the second agent's start-up sweep would kill the first one's jobs. The watchdog
inherits it, so a restarted agent also waits for the last one's clean-up.
"""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fairshare.errors import SetupError
from fairshare_agent.clock import now

_PREFIX = "fairshare-agent-"
_WAIT_SECONDS = 10


@dataclass(frozen=True)
class Home:
    folder: Path
    lock_fd: int


@asynccontextmanager
async def claim_home(scope: str, agent_name: str) -> AsyncIterator[Home]:
    deadline = now() + _WAIT_SECONDS
    try:
        folder = Path(tempfile.gettempdir(), _PREFIX + scope)
        while (lock_fd := _lock(folder)) is None:
            if now() > deadline:
                raise SetupError(f"an agent named {agent_name} already runs here; choose another --name")
            await asyncio.sleep(0.05)
    except OSError as error:
        raise SetupError(f"the agent needs a writable temporary folder; set TMPDIR: {error}") from None
    try:
        yield Home(folder, lock_fd)
    finally:
        # The watchdog removes the folder once all is swept, and by now it may be a successor's.
        if _still_at(lock_fd, folder):
            with suppress(OSError):
                folder.rmdir()
        os.close(lock_fd)


def abandoned_homes() -> Iterator[tuple[str, Path]]:
    """The scope and folder of each agent that died with its watchdog. Each is locked until the next."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if (lock_fd := _lock(folder)) is not None:
            try:
                yield folder.name.removeprefix(_PREFIX), folder
            finally:
                os.close(lock_fd)


def _lock(folder: Path) -> int | None:
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileNotFoundError):
        lock_fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        with suppress(BlockingIOError):
            if os.fstat(lock_fd).st_uid != os.geteuid():
                raise SetupError(f"{folder} belongs to another user; remove it or choose another --name")
            fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the folder between the open and the lock.
            if _still_at(lock_fd, folder):
                return lock_fd
        os.close(lock_fd)
    return None


def _still_at(lock_fd: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(lock_fd), folder.stat())
    except FileNotFoundError:
        return False
