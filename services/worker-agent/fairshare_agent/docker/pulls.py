"""Pulls images, and gives up a pull that has stalled.

The engine joins a pull to any download of the same layer that is under way, and drops that download only
when no pull is left on it. So the slots share one pull of each name, and its connection is closed as soon
as it stalls or nobody waits for it. The next pull then starts afresh.
"""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

from aiodocker import Docker

from fairshare.errors import SetupError
from fairshare_agent.docker.client import refusable_call
from fairshare_agent.docker.logins import login_headers
from fairshare_agent.docker.references import tagged

_DOWNLOADING = {"Pulling fs layer", "Waiting", "Downloading"}
_UNPACKING = {"Download complete", "Extracting"}
_UNPACKING_PATIENCE = 10
"""Some engines say nothing while they unpack a layer, so that may take this many times as long."""


@dataclass
class _Pull:
    task: asyncio.Task[None] = field(init=False)
    waiters: int = 0
    latest: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The engine's last message about each layer."""

    @property
    def statuses(self) -> set[str]:
        return {message.get("status", "") for message in self.latest.values()}


class Pulls:
    def __init__(self, docker: Docker, stall_seconds: float) -> None:
        self._docker = docker
        self._stall_seconds = stall_seconds
        self._running: dict[str, _Pull] = {}

    async def pull(self, name: str) -> None:
        pull = self._running.get(name)
        if pull is None or pull.task.done():
            pull = self._running[name] = _Pull()
            pull.task = asyncio.create_task(self._run(name, pull))
        pull.waiters += 1
        try:
            await asyncio.shield(pull.task)
        finally:
            pull.waiters -= 1
            if not pull.waiters:
                pull.task.cancel()
                if self._running.get(name) is pull:
                    del self._running[name]

    def is_answered(self, name: str) -> bool:
        """Whether a pull is under way, and the registry has replied to it."""
        return name in self._running and bool(self._running[name].latest)

    async def look_up(self, name: str) -> None:
        """Raise `SetupError` unless the registry has this image. Nothing is pulled."""
        async with refusable_call(f"find {name} in its registry", seconds=self._stall_seconds):
            headers = await asyncio.to_thread(login_headers, name)
            await self._docker._query_json(f"distribution/{name}/json", headers=headers)

    async def _run(self, name: str, pull: _Pull) -> None:
        async with refusable_call(f"pull {name}", seconds=None):
            try:
                await self._follow(name, pull)
            except TimeoutError:
                what = "the download stalled" if pull.latest else "the registry did not answer"
                raise SetupError(
                    f"cannot pull {name}: {what}; FAIRSHARE_PULL_STALL_SECONDS is {self._stall_seconds:g}"
                ) from None
            except SetupError as error:
                raise SetupError(f"cannot pull {name}: {error}") from None

    async def _follow(self, name: str, pull: _Pull) -> None:
        headers = await asyncio.to_thread(login_headers, name)
        # aiodocker's own pull keeps its connection when the reader is cancelled.
        request = self._docker._query(
            "images/create", "POST", params={"fromImage": tagged(name)}, headers=headers
        )
        async with asyncio.timeout(self._stall_seconds) as deadline, request as response, response:
            async for line in response.content:
                message = json.loads(line)
                if failure := message.get("errorDetail", {}).get("message") or message.get("error"):
                    raise SetupError(failure)
                # The containerd image store repeats its last message while a download stands still.
                if pull.latest.get(layer := message.get("id", "")) != message:
                    pull.latest[layer] = message
                    deadline.reschedule(asyncio.get_running_loop().time() + self._patience_seconds(pull))

    def _patience_seconds(self, pull: _Pull) -> float:
        statuses = pull.statuses
        only_unpacking = statuses & _UNPACKING and not statuses & _DOWNLOADING
        return self._stall_seconds * (_UNPACKING_PATIENCE if only_unpacking else 1)
