"""Runs a job's command as a process group, with the files and variables that a container gets."""

import asyncio
import os
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL, Signals

import psutil

from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.process.janitor import ProcessJanitor, record_leader
from fairshare_agent.sandbox.files import OUTPUT_FOLDER, PAYLOAD, PROGRESS, RESULT, Outputs, file_variables
from fairshare_agent.sandbox.interface import Usage

_READ_BYTES = 64 * 1024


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
    _env: dict[str, str]
    _process: subprocess.Popen[bytes]
    _exit: asyncio.Task[int]

    def __init__(self, folder: Path, assign: wire.Assign, limits: wire.Welcome) -> None:
        self._folder = folder
        self._scratch = folder / "scratch"
        self._assign = assign
        self._limits = limits
        self._output = asyncio.StreamReader()
        self._pipe: asyncio.BaseTransport | None = None
        self._cpu_seconds = 0.0
        self._peak_memory_bytes = 0

    async def create(self, env: dict[str, str]) -> None:
        scratch = str(self._scratch)
        basics = {"PATH": os.environ.get("PATH", os.defpath), "HOME": scratch, "TMPDIR": scratch}
        self._env = basics | env | file_variables(self._folder)
        self._scratch.mkdir(parents=True)
        (self._folder / OUTPUT_FOLDER).mkdir()
        (self._folder / PAYLOAD).write_bytes(self._assign.payload)

    async def start(self) -> None:
        command = list(self._assign.spec.command)
        try:
            self._process = subprocess.Popen(
                command,
                env=self._env,
                cwd=self._scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            record_leader(self._folder, self._process.pid)
        except OSError as error:
            raise SetupError(f"cannot start {command[0]}: {error.strerror}") from None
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
        self._signal_group(SIGKILL)
        self._process.returncode = code = os.waitstatus_to_exitcode(status)
        return code if code >= 0 else 128 - code

    async def read_log(self) -> bytes:
        return await self._output.read(_READ_BYTES)

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def signal(self, signum: Signals) -> None:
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
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self._process.pid:
                    member = psutil.Process(pid)
                    cpu_seconds += sum(member.cpu_times()[:4])
                    memory_bytes += member.memory_info().rss
        self._cpu_seconds = max(self._cpu_seconds, cpu_seconds)
        self._peak_memory_bytes = max(self._peak_memory_bytes, memory_bytes)

    async def outputs(self, *, running: bool) -> Outputs:
        folder = self._folder / OUTPUT_FOLDER
        outputs = Outputs(
            result=b"" if running else _read(folder / RESULT, self._limits.max_result_bytes),
            progress=_read(folder / PROGRESS, self._limits.max_progress_bytes),
        )
        if not self._folder.exists():
            raise UnavailableError("the job's folder was removed")
        return outputs

    async def close(self) -> None:
        if self._pipe is not None:
            self._pipe.close()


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
