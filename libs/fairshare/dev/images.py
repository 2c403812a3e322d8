"""A small job image that needs no registry: this machine's shell and basic tools, with their libraries."""

import asyncio
import contextlib
import io
import re
import secrets
import shutil
import subprocess
import sys
import tarfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import aiodocker
import aiohttp

from fairshare.dev.process import run_blocking
from fairshare.docker_engine import check_engine, open_docker
from fairshare.errors import SetupError

_TOOLS = (
    "sh bash cat cp date dd echo env false grep head id ln ls mkdir mkfifo mv printf rm sed seq sleep "
    "stat tail touch tr true uname wc yes"
)

# The first field of schedstat is the process's CPU time in nanoseconds.
_BURN = """\
goal=$(printf %.9f "$1") || exit 2
goal=${goal%.*}${goal#*.}
while read -r used _ < /proc/self/schedstat || exit 2; [ "$used" -lt "$goal" ]; do
    i=0; while [ $i -lt 300 ]; do i=$((i + 1)); done
done
"""


def burn_command(cpu_seconds: float) -> list[str]:
    """A command that uses this much CPU time, however busy the machine is, in the image or on Linux."""
    return ["sh", "-c", _BURN, "burn", str(cpu_seconds)]


def docker_problem() -> str | None:
    """Why no Docker engine can be used, or None if one can."""

    async def ask() -> None:
        async with _engine(timeout_seconds=20) as docker:
            await check_engine(docker)

    try:
        run_blocking(ask())
    except SetupError as error:
        return str(error)
    return None


@contextlib.contextmanager
def job_image(*more_tools: str) -> Iterator[str]:
    """The name of an image that exists until the block ends. In it, `burn 0.3` uses 0.3 s of CPU."""
    name = f"fairshare-job:{secrets.token_hex(6)}"
    try:
        run_blocking(_import(name, _root_filesystem([*_TOOLS.split(), *more_tools])))
        yield name
    finally:
        with contextlib.suppress(SetupError):
            run_blocking(_remove(name))


@contextlib.asynccontextmanager
async def _engine(timeout_seconds: float = 120) -> AsyncIterator[aiodocker.Docker]:
    try:
        async with asyncio.timeout(timeout_seconds), open_docker() as docker:
            yield docker
    except (aiodocker.DockerError, aiohttp.ClientError, OSError, ValueError) as error:
        # aiodocker wraps the system's plain reason in two layers of its own.
        cause = getattr(error, "message", None) or str(error) or "no answer"
        cause = re.sub(r" \[Cannot connect .*\[(.*)\]\]$", r": \1", cause)
        raise SetupError(f"cannot use Docker ({cause})") from None


async def _import(name: str, archive: bytes) -> None:
    # An import, unlike a build, leaves no cache or intermediate image. aiodocker has no call for it.
    parameters = {"fromSrc": "-", "repo": name, "changes": "WORKDIR /tmp"}
    async with _engine() as docker:
        await check_engine(docker)
        async with docker._query(
            "images/create", "POST", params=parameters, data=io.BytesIO(archive)
        ) as reply:
            await reply.read()
        await docker.images.inspect(name)


async def _remove(name: str) -> None:
    async with _engine() as docker:
        await docker.images.delete(name, force=True)


def _root_filesystem(names: list[str]) -> bytes:
    if sys.platform != "linux":
        raise SetupError("the job image is made from this machine's own programs, which needs Linux")
    tools = {f"bin/{name}": path for name in names if (path := shutil.which(name, path="/bin:/usr/bin"))}
    listing = subprocess.run(["ldd", *tools.values()], capture_output=True, text=True, check=False).stdout
    libraries = {path[1:]: path for path in re.findall(r"(/\S+) \(0x", listing)}
    files = {name: Path(source).read_bytes() for name, source in (tools | libraries).items()}
    files["bin/burn"] = f"#!/bin/sh\n{_BURN}".encode()

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
