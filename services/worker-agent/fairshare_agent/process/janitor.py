"""Finds and removes the process runtime's sandboxes: a folder each, which names its process group."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from signal import SIGKILL

import psutil

_LEADER_FILE = "leader"


def record_leader(folder: Path, pid: int) -> None:
    (folder / _LEADER_FILE).write_text(f"{pid} {psutil.Process(pid).create_time()}")


class ProcessJanitor:
    def __init__(self, home: Path) -> None:
        self.arguments: list[str] = []
        self._home = home

    async def names(self) -> list[str]:
        return [folder.name for folder in self._home.glob("*")]

    async def remove(self, name: str) -> None:
        folder = self._home / name
        with suppress(OSError, ValueError, psutil.Error):
            for pid in _leaders(folder):
                os.killpg(pid, SIGKILL)
        # All at once, or the agent could take a half-removed folder for a job that left no result.
        with suppress(OSError):
            folder = folder.rename(self._home / f"{name}.removed")
        shutil.rmtree(folder, ignore_errors=True)

    async def close(self) -> None:
        """Nothing outlives a sandbox's folder."""


def _leaders(folder: Path) -> list[int]:
    if not folder.exists():
        return []
    with suppress(FileNotFoundError, ValueError):
        pid, created_at = (folder / _LEADER_FILE).read_text().split()
        # The start time tells the job from a later process with its number.
        return [int(pid)] if abs(psutil.Process(int(pid)).create_time() - float(created_at)) < 2 else []
    # The agent died or froze between starting the job and recording it.
    return [
        process.pid
        for process in psutil.process_iter(["environ"])
        if Path((process.info["environ"] or {}).get("FAIRSHARE_PAYLOAD", "")).parent == folder
        and os.getpgid(process.pid) == process.pid
    ]
