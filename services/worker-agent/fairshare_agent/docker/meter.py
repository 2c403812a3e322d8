"""Measures one container: from its parent cgroup, or from Docker's samples where that is out of reach."""

import asyncio
import json
from contextlib import suppress

import structlog
from aiodocker.containers import DockerContainer

from fairshare.errors import UnavailableError
from fairshare_agent.docker.cgroups import Cgroups
from fairshare_agent.docker.client import engine_call
from fairshare_agent.sandbox.interface import Usage

log = structlog.get_logger()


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
    def __init__(self, accounting: Accounting, parent: str, container: DockerContainer) -> None:
        """Made before the container starts."""
        self._accounting = accounting
        self._cgroups = cgroups = accounting.cgroups
        self._parent = parent
        self._container = container
        self._cpu_ns_before = cgroups.cpu_ns(parent) or 0
        self._peak_bytes_before = cgroups.peak_memory_bytes(parent)
        self._cpu_ns = 0
        self._peak_bytes = 0
        self._sampling: asyncio.Task[None] | None = None

    async def begin(self) -> None:
        if not await self._accounting.sees(self._parent):
            self._sampling = asyncio.create_task(self._sample())

    def read(self) -> Usage:
        total_ns = None if self._sampling else self._cgroups.cpu_ns(self._parent)
        if total_ns is not None:
            self._cpu_ns = total_ns - self._cpu_ns_before
            self._peak_bytes = max(self._peak_bytes, self._read_peak_bytes())
        return Usage(round(self._cpu_ns / 1e6), self._peak_bytes, sampled=total_ns is None)

    def _read_peak_bytes(self) -> int:
        """A parent that could not be removed remembers earlier jobs; then only a new record is this job's."""
        parent_bytes = self._cgroups.peak_memory_bytes(self._parent)
        if parent_bytes > self._peak_bytes_before:
            return parent_bytes
        own = f"docker-{self._container.id}.scope" if self._parent.endswith(".slice") else self._container.id
        return self._cgroups.peak_memory_bytes(f"{self._parent}/{own}")

    def close(self) -> None:
        if self._sampling is not None:
            self._sampling.cancel()
        self._cgroups.remove(self._parent)

    async def _sample(self) -> None:
        path = f"containers/{self._container.id}/stats"
        with suppress(UnavailableError):
            # aiodocker's own stats stream keeps its connection when the reader is cancelled.
            async with (
                engine_call("sample a container", seconds=None),
                self._container.docker._query(path) as response,
                response,
            ):
                async for line in response.content:
                    stats = json.loads(line)
                    memory = stats["memory_stats"]
                    self._cpu_ns = max(self._cpu_ns, stats["cpu_stats"]["cpu_usage"]["total_usage"])
                    self._peak_bytes = max(self._peak_bytes, memory.get("max_usage", memory.get("usage", 0)))
