"""Runs a job's command as a process group, with the files and variables that a container gets."""

import asyncio
import os
import socket
import stat
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM, Signals

import psutil

from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.process.janitor import ProcessJanitor, record_leader
from fairshare_agent.sandbox.environment import default_variables, slot_variables
from fairshare_agent.sandbox.failure import Limit
from fairshare_agent.sandbox.files import (
    ERROR,
    MAX_ERROR_BYTES,
    OUTPUT_FOLDER,
    PAYLOAD,
    PROGRESS,
    RESULT,
    Outputs,
    file_variables,
)
from fairshare_agent.sandbox.interface import Usage

_READ_BYTES = 64 * 1024
_GROUP_POLL_SECONDS = 0.05


class ProcessEngine:
    features: tuple[str, ...] = ("args", "workdir", "disk")

    def __init__(self, home: Path) -> None:
        self._home = home
        self.host = socket.gethostname()
        self.janitor = ProcessJanitor(home)

    async def sandbox(self, name: str, assign: wire.Assign, limits: wire.Welcome) -> "ProcessGroup":
        return ProcessGroup(self._home / name, assign, limits)


class ProcessGroup:
    image_digest = ""
    signalled = False
    _env: dict[str, str]
    _process: subprocess.Popen[bytes]
    _exit: asyncio.Task[int]

    def __init__(self, folder: Path, assign: wire.Assign, limits: wire.Welcome) -> None:
        self._folder = folder
        self.disk_folder = folder.parent
        self.disk_limit_bytes = assign.spec.disk_bytes
        self._scratch = folder / "scratch"
        self._assign = assign
        self._limits = limits
        self._output = asyncio.StreamReader()
        self._pipe: asyncio.BaseTransport | None = None
        self._cpu_seconds = 0.0
        self._peak_memory_bytes = 0

    async def create(self, env: dict[str, str]) -> None:
        spec, scratch = self._assign.spec, str(self._scratch)
        if not spec.command:
            raise SetupError(
                "the process runtime has no image to take a command from; give the type a `command`"
            )
        if spec.workdir and not os.access(f"{spec.workdir}/.", os.X_OK):
            raise SetupError(f"the type's `workdir`, {spec.workdir}, is not a folder on the agent's machine")
        millicpus = min(spec.millicpus, (os.cpu_count() or 1) * 1000)
        basics = {"PATH": os.environ.get("PATH", os.defpath), "HOME": scratch}
        self._env = default_variables(millicpus, scratch) | basics | env
        self._env |= slot_variables(millicpus, spec.memory_bytes) | file_variables(self._folder)
        try:
            self._scratch.mkdir(parents=True)
            (self._folder / OUTPUT_FOLDER).mkdir()
            (self._folder / PAYLOAD).write_bytes(self._assign.payload)
        except OSError as error:
            raise UnavailableError(
                f"the agent cannot write to its temporary folder: {error.strerror}"
            ) from None

    async def start(self) -> None:
        spec = self._assign.spec
        command = [*spec.command, *spec.args]
        try:
            self._process = subprocess.Popen(
                command,
                env=self._env,
                cwd=spec.workdir or self._scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise SetupError(
                f"cannot execute {command[0][:200]} ({error.strerror}): the process runtime runs the type's "
                "`command` on the agent's machine, not in the image"
            ) from None
        # The janitor can find a job that was never recorded.
        with suppress(OSError):
            record_leader(self._folder, self._process.pid)
        self._exit = asyncio.create_task(self._reap())
        self._pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(self._output), self._process.stdout
        )

    async def _reap(self) -> int:
        # Only wait4 gives the exact CPU. It blocks, so it cannot share a bounded pool of threads.
        waiter = ThreadPoolExecutor(1)
        waiting = asyncio.get_running_loop().run_in_executor(waiter, os.wait4, self._process.pid, 0)
        waiter.shutdown(wait=False)
        _, status, used = await waiting
        self._measure(reaped_seconds=used.ru_utime + used.ru_stime)
        # A shell dies of the stop signal at once, and the program under it still has its grace.
        while self.signalled and any(map(_is_alive, self._members())):
            await asyncio.sleep(_GROUP_POLL_SECONDS)
            self._measure(reaped_seconds=used.ru_utime + used.ru_stime)
        self._signal_group(SIGKILL)
        self._process.returncode = code = os.waitstatus_to_exitcode(status)
        return code if code >= 0 else 128 - code

    async def read_log(self) -> bytes:
        return await self._output.read(_READ_BYTES)

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def stop(self) -> None:
        with suppress(psutil.Error):
            if self._process.returncode is None and _is_alive(psutil.Process(self._process.pid)):
                self.signalled = True
                self._signal(SIGTERM)

    async def kill(self) -> None:
        self._signal(SIGKILL)

    def _signal(self, signum: Signals) -> None:
        if self._process.returncode is None:
            # A child that dies together with its parent is never added to the parent's figure.
            self._measure()
            self._signal_group(signum)

    def _signal_group(self, signum: Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signum)

    async def out_of_memory(self) -> bool:
        return False

    def usage(self) -> Usage:
        if self._process.returncode is None:
            self._measure()
        return Usage(round(self._cpu_seconds * 1000), self._peak_memory_bytes)

    def _measure(self, reaped_seconds: float = 0) -> None:
        cpu_seconds, memory_bytes = reaped_seconds, 0
        for member in self._members():
            with suppress(psutil.Error):
                cpu_seconds += sum(member.cpu_times()[:4])
                memory_bytes += member.memory_info().rss
        self._cpu_seconds = max(self._cpu_seconds, cpu_seconds)
        self._peak_memory_bytes = max(self._peak_memory_bytes, memory_bytes)

    def _members(self) -> Iterator[psutil.Process]:
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self._process.pid:
                    yield psutil.Process(pid)

    async def outputs(self, *, running: bool) -> Outputs:
        folder = self._folder / OUTPUT_FOLDER
        outputs = Outputs(
            result=b"" if running else _read(folder / RESULT, self._limits.max_result_bytes),
            progress=_read(folder / PROGRESS, self._limits.max_progress_bytes),
            error=b"" if running else _read(folder / ERROR, MAX_ERROR_BYTES),
        )
        if not self._folder.exists():
            raise UnavailableError("the job's folder was removed")
        return outputs

    async def disk_bytes(self) -> int:
        return await asyncio.to_thread(_folder_bytes, self._scratch)

    def limits(self) -> list[Limit]:
        return []

    async def check_executed(self, last_output: bytes) -> None:
        """A command that cannot be executed has already failed in `start`."""

    async def close(self) -> None:
        if self._pipe is not None:
            self._pipe.close()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(Path(parent, name)).st_size
    return total


def _read(path: Path, max_bytes: int) -> bytes | None:
    """Enough of a regular file to tell whether it is too large."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return b""
    except OSError:
        return None
    try:
        return os.read(fd, max_bytes + 1) if stat.S_ISREG(os.fstat(fd).st_mode) else None
    finally:
        os.close(fd)
