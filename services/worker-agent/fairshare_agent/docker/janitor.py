"""Finds and removes one agent's containers, by the label that holds its scope."""

import asyncio
import json
from http import HTTPStatus
from pathlib import Path

from aiodocker import DockerError

from fairshare.docker_engine import current_context
from fairshare_agent.docker.cgroups import Cgroups
from fairshare_agent.docker.client import connect, engine_call

SCOPE_LABEL = "fairshare.scope"

_OVER = ("exited", "dead")
"""Docker can fail to delete such a container, as when a mount is busy. It holds up nothing."""


class DockerJanitor:
    def __init__(self, scope: str, cgroup_root: Path, context: str | None = None) -> None:
        # A watchdog that starts after a `docker context use` must still guard the agent's engine.
        context = context or current_context()
        self.arguments = [scope, str(cgroup_root), context]
        self.docker = connect(context)
        self.cgroups = Cgroups(cgroup_root, scope)
        self._filters = json.dumps({"label": [f"{SCOPE_LABEL}={scope}"]})

    async def names(self) -> list[str]:
        async with engine_call("list containers"):
            containers = await self.docker.containers.list(all=True, filters=self._filters)
        return [name.lstrip("/") for container in containers for name in container["Names"][:1]]

    async def remove(self, name: str) -> None:
        container = self.docker.containers.container(name)
        async with engine_call("remove a container", ignore=(HTTPStatus.NOT_FOUND,)):
            while True:
                try:
                    return await container.delete(force=True, v=True)
                except DockerError as error:
                    # A conflict means that another removal is under way.
                    if error.status != HTTPStatus.CONFLICT:
                        if (await container.show())["State"]["Status"] in _OVER:
                            return None
                        raise
                await asyncio.sleep(0.05)

    async def close(self) -> None:
        self.cgroups.remove_all()
        await self.docker.close()
