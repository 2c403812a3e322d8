"""Connects to the Docker engine, and bounds and translates each call to it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from json import JSONDecodeError

import aiohttp
from aiodocker import Docker, DockerError

from fairshare.docker_engine import open_docker
from fairshare.errors import SetupError, UnavailableError

CALL_SECONDS = 60.0
NO_CONNECTION = 900
"""The status that aiodocker gives a failure to connect."""

NO_ENGINE_ADVICE = "start Docker or set DOCKER_HOST, or use --runtime process for development"


def connect(context: str) -> Docker:
    docker = open_docker(context)
    # Each running job holds connections, and a kill must never wait for one. aiodocker takes a
    # connector only in place of its own discovery of the engine's address and certificates.
    docker.connector._limit = 0
    return docker


@asynccontextmanager
async def engine_call(
    doing: str, *, seconds: float | None = CALL_SECONDS, ignore: tuple[int, ...] = ()
) -> AsyncIterator[None]:
    """Any failure, apart from the statuses to ignore, becomes an `UnavailableError`."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except DockerError as error:
        if error.status not in ignore:
            raise UnavailableError(f"Docker failed to {doing}: {error.message}") from error
    # aiodocker parses the body of every refusal, though that of a HEAD request has none.
    except (aiohttp.ClientError, OSError, JSONDecodeError) as error:
        raise UnavailableError(f"Docker failed to {doing}: {error!r}") from error


@asynccontextmanager
async def refusable_call(doing: str, *, seconds: float | None = CALL_SECONDS) -> AsyncIterator[None]:
    """As `engine_call`, but a refusal by a working engine is the job type's fault."""
    async with engine_call(doing, seconds=seconds):
        try:
            yield
        except DockerError as error:
            if error.status == NO_CONNECTION:
                raise
            raise SetupError(f"cannot {doing}: {error.message}") from None
