"""Moves files into a container and out of it, as tar streams."""

import base64
import io
import json
import tarfile
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from http import HTTPStatus
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from aiodocker import DockerError
from aiodocker.containers import DockerContainer
from aiohttp import ClientResponse, StreamReader

from fairshare.errors import InvalidError
from fairshare_agent.sandbox.files import ERROR, OUTPUT_FOLDER, PAYLOAD, PROGRESS, RESULT, Outputs

VOLUME = PurePosixPath("/fairshare")

_SPARE_BYTES = 4 * 1024 * 1024
_MAX_FILES = 64
_MAX_READ_BYTES = 4 * 1024 * 1024
_EXTENSIONS = (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_FOLDER_MTIME = 86_400 * 183
"""A day in the middle of 1970, which is in that year in every time zone."""


async def put_payload(container: DockerContainer, payload: bytes) -> None:
    await put(container, str(VOLUME), {PAYLOAD: payload, OUTPUT_FOLDER: None})


async def put(container: DockerContainer, folder: str, contents: dict[str, bytes | None]) -> None:
    """Make read-only files, and for None a folder that anyone may write to."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            if content is None:
                member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o1777, _FOLDER_MTIME
            else:
                member.size, member.mode = len(content), 0o444
            archive.addfile(member, io.BytesIO(content or b""))
    buffer.seek(0)
    await container.put_archive(folder, buffer)  # type: ignore[no-untyped-call]


async def outputs_touched(container: DockerContainer) -> bool:
    """Whether the job has made any file. This costs the engine far less than reading the folder."""
    async with _request(container, "HEAD", str(VOLUME / OUTPUT_FOLDER)) as response, response:
        return not _status(response)["mtime"].startswith("1970")


async def get_outputs(container: DockerContainer, max_result_bytes: int) -> Outputs:
    """Read the output folder, or refuse it as soon as it proves too large."""
    max_bytes = max_result_bytes + _SPARE_BYTES
    too_large = InvalidError(
        f"it is too large; the limit is {max_result_bytes:,} bytes, "
        f"and its folder may hold {max_bytes:,} bytes in {_MAX_FILES} files"
    )
    buffer = io.BytesIO()
    async with _request(container, "GET", str(VOLUME / OUTPUT_FOLDER)) as response, response:
        async for chunk in response.content.iter_any():
            buffer.write(chunk)
            if buffer.tell() > max_bytes:
                raise too_large
    buffer.seek(0)
    with tarfile.open(fileobj=buffer, mode="r:") as archive:
        members = {member.name: member for member in islice(archive, _MAX_FILES + 2)}
        if len(members) > _MAX_FILES + 1:
            raise too_large
        return Outputs(
            result=_content(archive, members.get(f"{OUTPUT_FOLDER}/{RESULT}")),
            progress=_content(archive, members.get(f"{OUTPUT_FOLDER}/{PROGRESS}")),
            error=_content(archive, members.get(f"{OUTPUT_FOLDER}/{ERROR}")),
        )


async def read_file(container: DockerContainer, path: str) -> bytes:
    """The start of a file, or nothing if there is none."""
    async with _opened(container, path) as stream:
        if stream and (member := await _next_member(stream)) and member.isreg():
            return await stream.readexactly(min(member.size, _MAX_READ_BYTES))
    return b""


async def folder_at(container: DockerContainer, path: str) -> tarfile.TarInfo | None:
    async with _opened(container, path) as stream:
        member = await _next_member(stream) if stream else None
    return member if member and member.isdir() else None


async def holds_any(container: DockerContainer, path: str, but: tuple[str, ...] = ()) -> bool:
    """Whether a folder has anything in it, apart from these names."""
    async with _opened(container, path) as stream:
        while stream and (member := await _next_member(stream)):
            if any(name not in but for name in PurePosixPath(member.name).parts[1:2]):
                return True
            await _skip(stream, member)
    return False


@asynccontextmanager
async def _opened(container: DockerContainer, path: str) -> AsyncIterator[StreamReader | None]:
    """The archive of a path, or of what it links to, which need not be read to its end."""
    try:
        async with _request(container, "GET", path) as response, response:
            # Docker gives the end of a chain of links, as a path in the container.
            if not (target := _status(response)["linkTarget"]):
                yield response.content
                return
    except DockerError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        yield None
        return
    async with _opened(container, target) as stream:
        yield stream


async def _next_member(stream: StreamReader) -> tarfile.TarInfo | None:
    """The tarfile module cannot await, and a folder may be too large to fetch first."""
    while any(block := await stream.readexactly(tarfile.BLOCKSIZE)):
        member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        if member.type not in _EXTENSIONS:
            return member
        await _skip(stream, member)
    return None


async def _skip(stream: StreamReader, member: tarfile.TarInfo) -> None:
    left = member.size + -member.size % tarfile.BLOCKSIZE
    while left:
        left -= len(await stream.readexactly(min(left, _MAX_READ_BYTES)))


def _status(response: ClientResponse) -> Any:
    return json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"]))


def _request(
    container: DockerContainer, method: str, path: str
) -> AbstractAsyncContextManager[ClientResponse]:
    # aiodocker's own get_archive reads a reply of any size into memory.
    return container.docker._query(f"containers/{container.id}/archive", method, params={"path": path})


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo | None) -> bytes | None:
    if member is None:
        return b""
    file = archive.extractfile(member) if member.isreg() else None
    return None if file is None else file.read()
