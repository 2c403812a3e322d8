"""The job that every queue runs. Its arguments are a tag, and the milliseconds for which it sleeps."""

import asyncio
import os
import time
from pathlib import Path
from typing import NamedTuple

JOURNAL_VARIABLE = "BENCH_JOURNAL"


class Run(NamedTuple):
    """Times are by the monotonic clock, which all processes of a machine share."""

    tag: int
    started: float
    ended: float


class Work:
    """Writes down each tagged run, and a worker's first."""

    def __init__(self):
        self._journal = os.open(os.environ[JOURNAL_VARIABLE], os.O_WRONLY | os.O_APPEND)
        self._first = True

    async def __call__(self, tag, milliseconds):
        started = time.monotonic()
        if milliseconds:
            await asyncio.sleep(milliseconds / 1000)
        if tag or self._first:
            self._first = False
            os.write(self._journal, f"{tag} {started} {time.monotonic()}\n".encode())


def read_journal(path: Path):
    lines = (line.split() for line in path.read_text().splitlines())
    return [Run(int(tag), float(started), float(ended)) for tag, started, ended in lines]
