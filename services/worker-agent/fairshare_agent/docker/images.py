"""Finds a job's image on the engine, pulling it if need be."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import structlog
from aiodocker import Docker, DockerError

from fairshare.errors import SetupError
from fairshare_agent.docker.client import refusable_call
from fairshare_agent.docker.logins import login_for, qualified

log = structlog.get_logger()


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


async def fetch_image(docker: Docker, name: str, pull: str) -> Image:
    image = None if pull == "always" else await _inspect(docker, name)
    if image is None and pull != "never":
        await _pull(docker, name)
        image = await _inspect(docker, name)
    if image is None:
        raise SetupError(f"the image {name} is not on the agent's engine, and FAIRSHARE_PULL is {pull}")
    return image


async def _pull(docker: Docker, name: str) -> None:
    log.info("pulling", image=name)
    try:
        login = await asyncio.to_thread(login_for, name)
    except SetupError as error:
        raise SetupError(f"cannot pull {name}: {error}") from None
    # The dispatcher bounds a pull, by rejecting the attempt.
    async with refusable_call(f"pull {name}", seconds=None):
        async for _ in docker.images.pull(qualified(name), auth=login, stream=True):
            pass


async def _inspect(docker: Docker, name: str) -> Image | None:
    async with refusable_call(f"inspect the image {name}"):
        try:
            found = await docker.images.inspect(name)
        except DockerError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
    config = found.get("Config") or {}
    # One image can come from several repositories, with a digest in each.
    digests = sorted(found.get("RepoDigests") or [], key=lambda one: not name.startswith(one.split("@")[0]))
    return Image(
        id=found["Id"],
        digest=digests[0].partition("@")[2] if digests else found["Id"],
        user=config.get("User") or "",
        working_dir=config.get("WorkingDir") or "",
        volumes=list(config.get("Volumes") or ()),
        config=config,
    )
