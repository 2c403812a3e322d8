"""The Docker engine as a source of sandboxes."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Self

from fairshare.docker_engine import check_engine
from fairshare.errors import SetupError, UnavailableError
from fairshare.protocol import worker_pb2 as wire
from fairshare_agent.docker.client import NO_ENGINE_ADVICE, engine_call
from fairshare_agent.docker.container import Container
from fairshare_agent.docker.host import Host
from fairshare_agent.docker.images import Images
from fairshare_agent.docker.janitor import SCOPE_LABEL, DockerJanitor
from fairshare_agent.docker.meter import Accounting
from fairshare_agent.docker.signals import Signals
from fairshare_agent.docker.volumes import Volumes
from fairshare_agent.settings import AgentSettings


class DockerEngine:
    features: tuple[str, ...] = ("args", "user", "workdir", "disk", "image_command")

    def __init__(self, settings: AgentSettings, scope: str, janitor: DockerJanitor, info: Mapping[str, Any]):
        self.janitor = janitor
        # Machines cloned from one disk image share an engine id.
        self.host = f"{info['Name']}/{info['ID']}"
        self._settings = settings
        self._scope = scope
        self._accounting = Accounting(janitor.cgroups)
        self._images = Images(janitor.docker, settings)
        self._signals = Signals(janitor.docker, f"{SCOPE_LABEL}={scope}")
        self._volumes = Volumes(janitor.docker)
        self._machine = Host(settings, info)
        self._systemd: bool = info["CgroupDriver"] == "systemd"

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: AgentSettings, scope: str) -> AsyncIterator[Self]:
        janitor = DockerJanitor(scope, settings.cgroup_root)
        async with janitor.docker:
            try:
                async with engine_call("answer"):
                    info = await check_engine(janitor.docker)
            except UnavailableError as error:
                raise SetupError(f"{error}; {NO_ENGINE_ADVICE}") from None
            # Counters that an earlier run left must be found now, or the first job would be billed for them.
            janitor.cgroups.locate()
            engine = cls(settings, scope, janitor, info)
            following = asyncio.create_task(engine._signals.follow())
            try:
                yield engine
            finally:
                following.cancel()
                await asyncio.wait([following])
                await engine._images.close()

    async def sandbox(self, name: str, assign: wire.Assign, limits: wire.Welcome) -> Container:
        docker = self.janitor.docker
        image = await self._images.fetch(assign.spec.image)
        placement = self.janitor.cgroups.placement(assign.slot, systemd=self._systemd)
        labels = {
            SCOPE_LABEL: self._scope,
            "fairshare.agent": self._settings.agent_name,
            "fairshare.tenant": assign.tenant,
            "fairshare.job": assign.job,
            "fairshare.attempt": str(assign.attempt),
        }
        return Container(
            docker,
            self._accounting,
            self._signals,
            self._volumes,
            self._machine,
            name,
            labels,
            placement,
            image,
            assign,
            limits.max_result_bytes,
        )
