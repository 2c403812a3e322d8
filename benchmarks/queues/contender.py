"""What the measures need of a queue."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path

import asyncpg

from benchmarks.queues.work import JOURNAL_VARIABLE, read_journal

TENANTS = [f"tenant-{number}" for number in range(100)]


class Contender(ABC):
    drain_jobs: int
    """About three seconds' worth. A smaller backlog can only help a queue."""
    unfinished_sql: str
    """Whether the store shows a job that has not completed."""

    def __init__(self, url, folder, stack, sql):
        self.url = url
        self.folder = folder
        self.stack = stack
        self.sql = sql
        self.journal = folder / "journal"
        self.journal.touch()

    @classmethod
    @contextlib.asynccontextmanager
    async def fresh(cls, server_url):
        """Installed in a database of its own, with no worker yet."""
        name = f"bench_{secrets.token_hex(6)}"
        url = f"{server_url.rpartition('/')[0]}/{name}"
        async with contextlib.AsyncExitStack() as stack:
            server = await asyncpg.connect(server_url)
            stack.push_async_callback(server.close)
            await server.execute(f"CREATE DATABASE {name}")
            stack.push_async_callback(server.execute, f"DROP DATABASE {name} WITH (FORCE)")
            sql = await stack.enter_async_context(asyncpg.create_pool(url, min_size=1, max_size=2))
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fairshare-bench-")))
            contender = cls(url, folder, stack, sql)
            await contender.install()
            yield contender

    @abstractmethod
    async def install(self): ...

    @abstractmethod
    async def submit(self, tenant, tag=0, milliseconds=0): ...

    @abstractmethod
    async def submit_batch(self, tenant, count, tag=0, milliseconds=0): ...

    @abstractmethod
    def start_workers(self, slots, *, for_latency): ...

    def runs(self):
        return read_journal(self.journal)

    def spawn_worker(self, *arguments):
        """Run this contender's module, with the database's address and `arguments`."""
        command = [sys.executable, "-m", type(self).__module__, self.url, *map(str, arguments)]
        worker = subprocess.Popen(command, env={**os.environ, JOURNAL_VARIABLE: str(self.journal)})
        self.stack.callback(worker.wait)
        self.stack.callback(worker.kill)
