"""Measures one container: from its parent cgroup, or from Docker's samples where that is out of reach."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from aiodocker.containers import DockerContainer

from fairshare.errors import UnavailableError
from fairshare_agent.docker.cgroups import Cgroups, container_cgroup
from fairshare_agent.docker.client import engine_call
from fairshare_agent.sandbox.interface import Usage

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS = 0.005
_PAUSE_GROWTH = 1.1
_LONGEST_PAUSE_SECONDS = 0.1


class Accounting:
    """Tests whether the engine's cgroups can be seen from here. That takes a container that has started."""

    def __init__(self, cgroups: Cgroups) -> None:
        self.cgroups = cgroups
        self._in_reach: bool | None = None
        self._searching = asyncio.Lock()

    async def sees(self, parent: str) -> bool:
        async with self._searching:
            # An engine in a container takes the parents to another place each time that it restarts.
            if self._in_reach is not False and self.cgroups.cpu_ns(parent) is None:
                await asyncio.to_thread(self.cgroups.locate)
            seen = self.cgroups.cpu_ns(parent) is not None
            if self._in_reach is None:
                self._in_reach = seen
                if not seen:
                    log.warning(
                        "CPU is sampled and reads low; for exact figures, mount the engine's "
                        "/sys/fs/cgroup and name it in FAIRSHARE_CGROUP_ROOT"
                    )
        return seen


class Meter:
    def __init__(
        self, accounting: Accounting, parent: str, container: DockerContainer, limit_bytes: int
    ) -> None:
        """Made before the container starts."""
        self._accounting = accounting
        self._cgroups = cgroups = accounting.cgroups
        self._parent = parent
        self._own = container_cgroup(parent, container.id)
        self._container = container
        self._limit_bytes = limit_bytes
        self._cpu_ns_before = cgroups.cpu_ns(parent) or 0
        self._kills_before = cgroups.memory_kills(parent)
        self._peak_bytes_before = cgroups.peak_memory_bytes(parent)
        self._bytes_before = cgroups.memory_bytes(parent)
        self._cpu_ns = 0
        self._peak_bytes = 0
        self._killed = False
        self._sampled = False
        # It begins now, because a short job can be over before Docker answers the call that starts it.
        self._tasks = [asyncio.create_task(self._watch_own_cgroup())]

    async def begin(self) -> None:
        if not await self._accounting.sees(self._parent):
            self._sampled = True
            self._tasks.pop().cancel()
            self._tasks += [asyncio.create_task(self._sample()), asyncio.create_task(self._hear_of_kills())]

    def read(self) -> Usage:
        total_ns = None if self._sampled else self._cgroups.cpu_ns(self._parent)
        if total_ns is not None:
            self._cpu_ns = total_ns - self._cpu_ns_before
            self._read_own_memory()
            self._read_parents_memory()
        # The kernel lets a cgroup pass its limit by a few pages while it kills.
        peak_bytes = min(self._peak_bytes, self._limit_bytes)
        return Usage(round(self._cpu_ns / 1e6), peak_bytes, total_ns is None, out_of_memory=self._killed)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._cgroups.remove(self._parent)

    def _read_own_memory(self) -> None:
        self._peak_bytes = max(self._peak_bytes, self._cgroups.peak_memory_bytes(self._own))
        self._killed |= self._cgroups.memory_kills(self._own) > 0

    def _read_parents_memory(self) -> None:
        # Docker misses a kill when systemd removes the container's cgroup before it has been read.
        self._killed |= self._cgroups.memory_kills(self._parent) > self._kills_before
        # A parent that is used again remembers earlier jobs, and still holds the files that they cached.
        if (parent_bytes := self._cgroups.peak_memory_bytes(self._parent)) > self._peak_bytes_before:
            self._peak_bytes = max(self._peak_bytes, parent_bytes - self._bytes_before)

    async def _watch_own_cgroup(self) -> None:
        """Where the parent cannot give the peak, the last reading before the exit has to stand for it."""
        pause_seconds = _FIRST_PAUSE_SECONDS
        while True:
            await asyncio.sleep(pause_seconds)
            self._read_own_memory()
            if self._peak_bytes:
                pause_seconds = min(pause_seconds * _PAUSE_GROWTH, _LONGEST_PAUSE_SECONDS)

    async def _sample(self) -> None:
        def take(stats: dict[str, Any]) -> None:
            memory = stats["memory_stats"]
            self._cpu_ns = max(self._cpu_ns, stats["cpu_stats"]["cpu_usage"]["total_usage"])
            self._peak_bytes = max(self._peak_bytes, memory.get("max_usage", memory.get("usage", 0)))

        await self._follow(f"containers/{self._container.id}/stats", {}, take)

    async def _hear_of_kills(self) -> None:
        def take(_event: dict[str, Any]) -> None:
            self._killed = True

        filters = json.dumps({"container": [self._container.id], "event": ["oom"]})
        # `since` brings the events from before this call too.
        await self._follow("events", {"since": "1", "filters": filters}, take)

    async def _follow(
        self, path: str, params: dict[str, str], take: Callable[[dict[str, Any]], None]
    ) -> None:
        with suppress(UnavailableError):
            # aiodocker's own streams keep their connection when the reader is cancelled.
            async with (
                engine_call("sample a container", seconds=None),
                self._container.docker._query(path, params=params) as response,
                response,
            ):
                async for line in response.content:
                    take(json.loads(line))
