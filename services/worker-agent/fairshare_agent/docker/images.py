"""Finds a job's image on the engine, pulls it if it is missing, and keeps its tag up to date.

An image that the engine has always runs, whatever the registry does. Its tag is checked beside the job, so
the jobs after it get a newer image. Only `FAIRSHARE_PULL=always` makes a job wait for the check.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import structlog
from aiodocker import Docker, DockerError

from fairshare.errors import FairshareError, SetupError
from fairshare_agent.clock import now
from fairshare_agent.docker.client import refusable_call
from fairshare_agent.docker.pulls import Pulls
from fairshare_agent.docker.references import has_digest, repository_of
from fairshare_agent.settings import AgentSettings

log = structlog.get_logger()

_ANSWER_SECONDS = 5.0
"""How long jobs wait for a registry's first reply to a check."""


@dataclass(frozen=True)
class Image:
    id: str
    digest: str
    """The registry's digest, or the id of an image that never came from one."""
    user: str
    working_dir: str
    volumes: list[str]
    config: Mapping[str, Any]
    """Its whole `Config`, as Docker gives it."""
    pulled: bool | None = False
    """Whether the repository in its name has held it. None if the engine cannot tell."""


@dataclass(frozen=True)
class _Check:
    task: asyncio.Task[None]
    began_at: float


class Images:
    def __init__(self, docker: Docker, settings: AgentSettings) -> None:
        self._docker = docker
        self._settings = settings
        self._pulls = Pulls(docker, settings.pull_stall_seconds)
        self._checks: dict[str, _Check] = {}
        self._pulled_ids: dict[str, str] = {}
        """What the last pull of each name gave."""

    async def fetch(self, name: str) -> Image:
        if not name:
            raise SetupError("the job type names no image, and this agent runs jobs in containers")
        policy = self._settings.pull
        image = await self._inspect(name)
        if image is None:
            if policy == "never":
                raise SetupError(
                    f"the image {name} is not on the agent's engine, and FAIRSHARE_PULL is never"
                )
            log.info("pulling", image=name)
            return await self._pull(name)
        if policy == "never" or has_digest(name) or image.pulled is False:
            return image
        check = self._check_if_due(name, image)
        if policy != "always":
            return image
        await asyncio.wait([check.task], timeout=max(0, check.began_at + _ANSWER_SECONDS - now()))
        if self._pulls.is_answered(name):
            await asyncio.wait([check.task])
        return await self._inspect(name) or image

    async def close(self) -> None:
        tasks = [check.task for check in self._checks.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _check_if_due(self, name: str, image: Image) -> _Check:
        settings, check = self._settings, self._checks.get(name)
        interval_seconds = 0 if settings.pull == "always" else settings.tag_check_seconds
        if check is None or (check.task.done() and now() >= check.began_at + interval_seconds):
            check = self._checks[name] = _Check(asyncio.create_task(self._check(name, image)), now())
        return check

    async def _check(self, name: str, image: Image) -> None:
        try:
            if image.pulled is None and self._pulled_ids.get(name) != image.id:
                # An image that the registry does not know was built here, and a pull would replace it.
                await self._pulls.look_up(f"{repository_of(name)}@{image.digest}")
            newest = await self._pull(name)
        except FairshareError as error:
            # It is no fault that an image from this host is in no registry.
            say = log.warning if image.pulled or name in self._pulled_ids else log.debug
            say("the tag was not checked; the image on the engine runs", image=name, cause=str(error))
        else:
            if newest.id != image.id:
                log.info("the tag has moved", image=name, digest=newest.digest)

    async def _pull(self, name: str) -> Image:
        await self._pulls.pull(name)
        if (image := await self._inspect(name)) is None:
            raise SetupError(f"the image {name} is not on the agent's engine, though it was just pulled")
        self._pulled_ids[name] = image.id
        return image

    async def _inspect(self, name: str) -> Image | None:
        async with refusable_call(f"inspect the image {name}"):
            try:
                return _read_image(name, await self._docker.images.inspect(name))
            except DockerError as error:
                if error.status == HTTPStatus.NOT_FOUND:
                    return None
                raise


def _read_image(name: str, found: Mapping[str, Any]) -> Image:
    config, repository = found.get("Config") or {}, repository_of(name)
    # One image can come from several repositories, with a digest in each.
    digests = {repository_of(one): one.partition("@")[2] for one in found.get("RepoDigests") or []}
    pulled: bool | None = repository in digests
    if digests.get(repository) == found["Id"]:
        # This is the containerd image store, which lists a digest for an image that was built here too.
        sources = (found.get("Identity") or {}).get("Pull") or []
        pulled = any(repository_of(source.get("Repository", "")) == repository for source in sources) or None
    return Image(
        id=found["Id"],
        digest=digests.get(repository) or next(iter(digests.values()), found["Id"]),
        user=config.get("User") or "",
        working_dir=config.get("WorkingDir") or "",
        volumes=list(config.get("Volumes") or ()),
        config=config,
        pulled=pulled,
    )
