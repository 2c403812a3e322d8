"""A private Postgres, which can have a synchronous standby to fail over to."""

import asyncio
import contextlib
import itertools
import shutil
import subprocess

from fairshare.dev.postgres import Postgres
from fairshare.dev.postgres_binaries import find_binaries
from fairshare.dev.process import HOST
from fairshare.store.database import connect_or_explain
from tests.support.waiting import eventually

# Only processes crash here, so what the kernel has not yet written is not lost.
_SETTINGS = {"fsync": "off", "wal_keep_size": "512MB", "wal_retrieve_retry_interval": "50ms"}


class Replicas:
    """`links` are pointed at whichever server is the primary, as a virtual address would be."""

    def __init__(self, directory):
        self._directories = (directory / f"postgres-{number}" for number in itertools.count(1))
        self.primary = Postgres(next(self._directories), settings=_SETTINGS)
        self.standby = None
        self.links = []

    async def __aenter__(self):
        await asyncio.to_thread(self.primary.__enter__)
        return self

    async def __aexit__(self, *_):
        for server in filter(None, (self.standby, self.primary)):
            await _discard(server)

    def url_through(self, link):
        return self.primary.url.replace(f"{HOST}:{self.primary.port}", link.address)

    @contextlib.asynccontextmanager
    async def connection(self):
        connection = await connect_or_explain(self.primary.url)
        try:
            yield connection
        finally:
            connection.terminate()

    async def fetch(self, sql, *arguments):
        async with self.connection() as connection:
            return await connection.fetch(sql, *arguments)

    async def add_standby(self):
        """Returns once everything that was ever acknowledged is on it."""
        directory = next(self._directories)
        directory.mkdir()
        shutil.copy(self.primary.directory / "password", directory)
        backup = [_program("pg_basebackup"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        backup += ["--no-manifest", f"--pgdata={directory}/data", f"--dbname={self.primary.url}"]
        await asyncio.to_thread(subprocess.run, backup, check=True)
        self.standby = Postgres(directory, settings=_SETTINGS)
        await asyncio.to_thread(self.standby.start)
        await self.fetch("ALTER SYSTEM SET synchronous_standby_names = '*'")
        await self.fetch("SELECT pg_reload_conf()")
        await eventually(lambda: self.fetch("SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"))
        await self.fetch("SELECT pg_logical_emit_message(true, 'standby', 'caught up')")

    async def fail_over(self):
        """Crash the primary for good. The standby takes over, with none of its own yet."""
        await asyncio.to_thread(self.primary.kill)
        commands = ["ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf(), pg_promote()"]
        promote = [_program("psql"), "--no-psqlrc", *(f"--command={sql}" for sql in commands)]
        await asyncio.to_thread(subprocess.run, [*promote, self.standby.url], check=True, capture_output=True)
        old, self.primary, self.standby = self.primary, self.standby, None
        for link in self.links:
            link.ports = [self.primary.port]
        await _discard(old)


def _program(name):
    return find_binaries() / name


async def _discard(server):
    await asyncio.to_thread(server.kill)
    await asyncio.to_thread(shutil.rmtree, server.directory / "data", ignore_errors=True)
