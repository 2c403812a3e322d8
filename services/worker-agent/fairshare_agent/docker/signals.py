"""Follows the signals that the engine sends to this agent's containers, whoever asks for them.

A job that `docker stop` or the engine's own shutdown stops may exit with 0 and its work undone.
Nothing in the container's state shows that afterwards, so the engine's events are the only record.
"""

import asyncio
import json
from contextlib import suppress
from typing import NoReturn

from aiodocker import Docker

from fairshare.errors import UnavailableError
from fairshare_agent.docker.client import engine_call

_RETRY_SECONDS = 0.5


class Signals:
    def __init__(self, docker: Docker, label: str) -> None:
        self.sent: dict[str, set[int]] = {}
        """By the container's name. Only containers that are entered here are followed."""
        self._docker = docker
        self._filters = json.dumps({"label": [label], "event": ["kill"]})

    async def follow(self) -> NoReturn:
        # The engine first repeats the events that it still has, which covers a gap between two streams.
        parameters = {"filters": self._filters, "since": "1"}
        while True:
            with suppress(UnavailableError):
                # aiodocker's own stream of events keeps its connection when the reader is cancelled.
                async with (
                    engine_call("report its events", seconds=None),
                    self._docker._query("events", params=parameters) as response,
                    response,
                ):
                    async for line in response.content:
                        about = json.loads(line)["Actor"]["Attributes"]
                        self.sent.get(about["name"], set()).add(int(about["signal"]))
            await asyncio.sleep(_RETRY_SECONDS)
