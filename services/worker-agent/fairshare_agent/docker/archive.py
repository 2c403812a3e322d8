"""Moves the payload into a container's volume and the job's files out of it, as tar streams."""

import base64
import io
import json
import tarfile
from contextlib import AbstractAsyncContextManager
from itertools import islice
from pathlib import PurePosixPath

from aiodocker.containers import DockerContainer
from aiohttp import ClientResponse

from fairshare.errors import InvalidError
from fairshare_agent.sandbox.files import OUTPUT_FOLDER, PAYLOAD, PROGRESS, RESULT, Outputs

VOLUME = PurePosixPath("/fairshare")

_SPARE_BYTES = 4 * 1024 * 1024
_MAX_FILES = 64
_FOLDER_MTIME = 86_400 * 183
"""A day in the middle of 1970, which is in that year in every time zone."""


async def put_payload(container: DockerContainer, payload: bytes) -> None:
    file, folder = tarfile.TarInfo(PAYLOAD), tarfile.TarInfo(OUTPUT_FOLDER)
    file.size, file.mode = len(payload), 0o444
    folder.type, folder.mode, folder.mtime = tarfile.DIRTYPE, 0o1777, _FOLDER_MTIME
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(file, io.BytesIO(payload))
        archive.addfile(folder)
    buffer.seek(0)
    await container.put_archive(str(VOLUME), buffer)  # type: ignore[no-untyped-call]


async def outputs_touched(container: DockerContainer) -> bool:
    """Whether the job has made any file. This costs the engine far less than reading the folder."""
    async with _request(container, "HEAD") as response, response:
        status = json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"]))
    return not status["mtime"].startswith("1970")


async def get_outputs(container: DockerContainer, max_result_bytes: int) -> Outputs:
    """Read the output folder, or refuse it as soon as it proves too large."""
    max_bytes = max_result_bytes + _SPARE_BYTES
    too_large = InvalidError(
        f"it is too large; the limit is {max_result_bytes:,} bytes, "
        f"and its folder may hold {max_bytes:,} bytes in {_MAX_FILES} files"
    )
    buffer = io.BytesIO()
    async with _request(container, "GET") as response, response:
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
        )


def _request(container: DockerContainer, method: str) -> AbstractAsyncContextManager[ClientResponse]:
    # aiodocker's own get_archive reads a reply of any size into memory.
    path = f"containers/{container.id}/archive"
    return container.docker._query(path, method, params={"path": str(VOLUME / OUTPUT_FOLDER)})


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo | None) -> bytes | None:
    if member is None:
        return b""
    file = archive.extractfile(member) if member.isreg() else None
    return None if file is None else file.read()
