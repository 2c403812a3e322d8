"""Measures the volumes that an image declares."""

import asyncio
from typing import Any

from aiodocker import Docker, DockerError
from aiodocker.containers import DockerContainer

from fairshare_agent.docker.archive import VOLUME

_BUSY = "already running"
_RETRY_SECONDS = 0.1


class Volumes:
    def __init__(self, docker: Docker) -> None:
        self._docker = docker
        self._measuring = asyncio.Lock()
        self._seed_bytes: dict[str, int] = {}
        """What each image's volumes start with, by the image's id."""

    async def note_seed(self, image_id: str, container: DockerContainer) -> None:
        """Call it before the container starts."""
        if image_id not in self._seed_bytes:
            self._seed_bytes[image_id] = await self._bytes_in(await container.show())

    async def growth_bytes(self, details: dict[str, Any]) -> int:
        """Given what the engine says of a container, what its job has added to its volumes."""
        return max(await self._bytes_in(details) - self._seed_bytes.get(details["Image"], 0), 0)

    async def _bytes_in(self, details: dict[str, Any]) -> int:
        mounts = [mount for mount in details["Mounts"] if mount["Destination"] != str(VOLUME)]
        if not (names := {mount["Name"] for mount in mounts if mount["Type"] == "volume"}):
            return 0
        return sum(one["UsageData"]["Size"] for one in await self._measure_all() if one["Name"] in names)

    async def _measure_all(self) -> list[dict[str, Any]]:
        """Docker measures volumes only all together, and older versions refuse a second caller."""
        async with self._measuring:
            while True:
                try:
                    # aiodocker has no call for this.
                    usage = await self._docker._query_json("system/df", params={"type": "volume"})
                    return usage["Volumes"] or []
                except DockerError as error:
                    if _BUSY not in error.message:
                        raise
                await asyncio.sleep(_RETRY_SECONDS)
