"""A private Postgres server: on loopback only, behind a password, and gone when its parent is."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import psutil

from fairshare.certs import write_atomically
from fairshare.dev.postgres_binaries import find_binaries, unprivileged_user
from fairshare.dev.process import HOST, Process, free_port
from fairshare.errors import SetupError

USER = "fairshare"

_DEFAULT_SETTINGS = {"listen_addresses": HOST, "unix_socket_directories": "", "max_connections": "200"}


def forget_other_servers() -> None:
    """PGSSLMODE, PGSERVICE and the like would apply to the private server's clients, and are not about it."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]


class Postgres:
    """The server whose data, password and log are in `directory`. As a context manager, it is running.

    `settings` are those of postgresql.conf. They can be changed between a stop and a start.
    """

    def __init__(
        self, directory: Path, port: int | None = None, settings: Mapping[str, str] | None = None
    ) -> None:
        self.directory = directory.absolute()
        self.port = port or free_port()
        self.settings = {**_DEFAULT_SETTINGS, **(settings or {})}
        self._data = self.directory / "data"
        password_file = self.directory / "password"
        if not password_file.exists():
            write_atomically(password_file, secrets.token_hex(16).encode())
        self.password = password_file.read_text()
        self.url = f"postgresql://{USER}:{self.password}@{HOST}:{self.port}/postgres"
        # PGDATA, PGPORT and the like are about some other server.
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        # SIGINT is the fast shutdown; SIGTERM would wait for every client to leave.
        log = self.directory / "postgres.log"
        self.process = Process("postgres", [], log, {**env, "LC_ALL": "C"}, signal.SIGINT)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once it accepts connections. The first start creates the data folder."""
        self.spawn()
        self.process.wait_until(self._accepts_connections)

    def spawn(self) -> None:
        version = self._data / "PG_VERSION"
        binaries = find_binaries(int(version.read_text()) if version.exists() else None)
        if not version.exists():
            self._create(binaries)
        flags = [f"--{name}={value}" for name, value in {**self.settings, "port": self.port}.items()]
        with self._as_owner() as (home, options):
            self.process.command = [str(binaries / "postgres"), "-D", f"{home}/data", *flags]
            self.process.spawn(**options)

    def stop(self) -> None:
        """A clean shutdown that does not wait for clients."""
        self.send_signal(signal.SIGCONT)
        self.process.stop()

    def kill(self) -> None:
        """A crash: the next start recovers from the write-ahead log."""
        self.send_signal(signal.SIGCONT)
        # The server kills its own backends and frees its shared memory, which SIGKILL would leak.
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait_or_kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def send_signal(self, signum: int) -> None:
        """Signal the server and all its backends, as SIGSTOP must to freeze it."""
        if self.process.running:
            self.process.send_signal(signum)
            for backend in psutil.Process(self.process.pid).children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    backend.send_signal(signum)

    def _create(self, binaries: Path) -> None:
        # An interrupted initdb must not pass for a data folder.
        unfinished = self.directory / "data.new"
        shutil.rmtree(unfinished, ignore_errors=True)
        with self._as_owner() as (home, options):
            command = [str(binaries / "initdb"), "-D", f"{home}/data.new", f"--pwfile={home}/password"]
            command += [f"--username={USER}", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
            if self.settings.get("fsync") == "off":
                command.append("--no-sync")
            done = subprocess.run(command, env=self.process.env, capture_output=True, text=True, **options)
        if done.returncode:
            raise SetupError(f"initdb failed in {self.directory}: {' '.join(done.stderr.split())}")
        unfinished.rename(self._data)

    @contextlib.contextmanager
    def _as_owner(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The path by which a Postgres program reaches `directory`, and the options to run it with."""
        user = unprivileged_user()
        if user is None:
            yield str(self.directory), {"cwd": "/"}
            return
        account = pwd.getpwnam(user)
        for path in (self.directory, *self.directory.rglob("*")):
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
        # That user may be unable to walk to the folder (under /root, say), so it is handed over open.
        folder = os.open(self.directory, os.O_RDONLY)
        try:
            identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
            yield f"/proc/self/fd/{folder}", {"cwd": "/", "pass_fds": [folder], **identity}
        finally:
            os.close(folder)

    def _accepts_connections(self) -> bool:
        """As pg_ctl does: the pid file's first line names the server, and its eighth gives the state."""
        try:
            lines = [line.strip() for line in (self._data / "postmaster.pid").read_text().splitlines()]
        except FileNotFoundError:
            return False
        return lines[:1] == [str(self.process.pid)] and lines[7:8] in (["ready"], ["standby"])
