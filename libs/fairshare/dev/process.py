"""Child processes that log to a file, keep their port across restarts and never outlive their parent."""

import asyncio
import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from fairshare.errors import SetupError

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 90

# Below the ephemeral range, or an outgoing connection could take the port of a service that is down.
_PORTS = range(20_000, 32_000)
_reservations: deque[socket.socket] = deque()

# Its input is a pipe from the parent, which closes however the parent ends, SIGKILL included.
_KEEPER = 'read -r _; kill -s "$1" "$2"; kill -s CONT "$2"'

Result = TypeVar("Result")


def run_blocking(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end, whether or not this thread has an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def port_problem(port: int) -> str | None:
    """Why no server could listen on the port, or None if one could."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno or 0).lower()
    return None


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def free_port() -> int:
    """A free TCP port. Holding its UDP twin keeps other callers off it until its server binds."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        twin = socket.socket(type=socket.SOCK_DGRAM)
        with contextlib.suppress(OSError):
            twin.bind((HOST, port))
            if not port_problem(port):
                break
        twin.close()
    _reservations.append(twin)
    if len(_reservations) > 64:
        _reservations.popleft().close()
    return port


class Process:
    """One command, which can be started again after it has ended.

    It has a session of its own, so Ctrl-C reaches only the parent, which stops things in order.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path,
        env: dict[str, str],
        stop_signal: signal.Signals = signal.SIGTERM,
    ) -> None:
        self.name = name
        self.command = list(command)
        self.log = log
        self.env = env
        self._stop_signal = stop_signal
        self._child: subprocess.Popen[bytes] | None = None
        self._keeper: subprocess.Popen[bytes] | None = None

    def spawn(self, **options: Any) -> None:
        assert not self.running, f"{self.name} is already running"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "keeper", self._stop_signal.name.removeprefix("SIG"), str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        assert self._child, f"{self.name} was never started"
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal; None until it has ended."""
        code = self._child.poll() if self._child else None
        if code is not None and self._keeper:
            # The process id is free for reuse now, so the keeper must never signal it.
            with self._keeper as keeper:
                keeper.kill()
            self._keeper = None
        return code

    @property
    def running(self) -> bool:
        return self._child is not None and self.exit_code is None

    def send_signal(self, signum: int) -> None:
        if self.running:
            os.kill(self.pid, signum)

    def wait(self, timeout_seconds: float | None = None) -> int | None:
        """The exit code, or None if it is still running after the timeout."""
        if self._child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout_seconds)
        return self.exit_code

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    def ask_to_stop(self) -> None:
        self.send_signal(self._stop_signal)
        self.send_signal(signal.SIGCONT)

    def wait_or_kill(self, timeout_seconds: float = 30) -> None:
        if self.wait(timeout_seconds) is None:
            self.kill()

    def stop(self, timeout_seconds: float = 30) -> None:
        """Stop it gracefully, even if it is frozen, and by force after the timeout."""
        self.ask_to_stop()
        self.wait_or_kill(timeout_seconds)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def require_running(self) -> None:
        if (code := self.exit_code) is not None:
            raise self._failure(f"was killed by signal {-code}" if code < 0 else f"exited with code {code}")

    def wait_until(self, ready: Callable[[], bool], timeout_seconds: float = START_TIMEOUT_SECONDS) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout_seconds:g} s")
            time.sleep(0.05)

    def _failure(self, what: str) -> SetupError:
        last_line = self.output().strip().rpartition("\n")[2][:400]
        return SetupError(f"{self.name} {what}; {self.log} ends with: {last_line or 'nothing'}")
