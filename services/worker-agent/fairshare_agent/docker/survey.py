"""Looks inside an image for what its config does not say: who its user is, and what its folders hold.

This takes a container that is never started, so it is done once for each image and user. The same
container puts the hosts file of jobs with no network on the engine, which may be another machine.
"""

import re
import stat
from dataclasses import dataclass
from tarfile import TarInfo
from typing import Any

from aiodocker import Docker
from aiodocker.containers import DockerContainer

from fairshare.errors import SetupError
from fairshare_agent.docker.archive import VOLUME, folder_at, holds_any, put, read_file
from fairshare_agent.docker.images import Image

SCRATCH = "/tmp"
HOSTNAME = "job"
HOSTS_VOLUME = "fairshare-hosts"
HOSTS_FILE = "hosts"

_HOSTS = f"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.0.1\t{HOSTNAME}\n".encode()
_NOBODY = 65_534
_ACCOUNT = re.compile(r"^([^:\n]+):[^:\n]*:([0-9]+):([0-9]+):[^:\n]*:([^:\n]*)", re.MULTILINE)
_NO_TOOLS = (".bashrc", ".profile", ".bash_history", ".wget-hsts", ".cache", ".ssh", ".gnupg", ".npm")


@dataclass(frozen=True)
class User:
    name: str
    """As Docker takes it."""
    uid: int
    gid: int
    home: str = ""

    def may(self, folder: TarInfo | None, others_bit: int) -> bool:
        """Whether it has a right in the folder, such as `stat.S_IWOTH`. Further groups are left out."""
        if folder is None:
            return False
        shift = 6 if folder.uid == self.uid else 3 if folder.gid == self.gid else 0
        return self.uid == 0 or bool(folder.mode >> shift & others_bit)


@dataclass(frozen=True)
class Survey:
    user: User
    home: str
    """The image's own HOME, or empty if it has none that the user can enter."""
    has_cache: bool
    """Whether that holds a cache which the job may need, such as a model."""
    shut_out_of_root: bool
    """Whether things are installed under a /root that the user cannot enter."""
    unwritable: list[str]
    """The scratch folders that are missing from the image, or closed to the user."""
    filled: list[str]
    """The scratch folders in which the image has files."""


def scratch_folders(image: Image) -> list[str]:
    volumes = {"/" + volume.strip("/") for volume in image.volumes}
    return sorted({SCRATCH, *volumes} - {str(VOLUME)})


def image_variables(image: Image) -> dict[str, str]:
    return dict(item.partition("=")[::2] for item in image.config.get("Env") or ())


async def survey_image(docker: Docker, name: str, labels: dict[str, str], image: Image, user: str) -> Survey:
    config: dict[str, Any] = {
        "Image": image.id,
        "Entrypoint": ["never-started"],
        "WorkingDir": "/",
        "Labels": labels,
        "HostConfig": {
            # This spares the engine from copying the image's volumes. Only a start would mount these.
            "Tmpfs": dict.fromkeys(scratch_folders(image), ""),
            "Binds": [f"{HOSTS_VOLUME}:{VOLUME}:nocopy"],
        },
    }
    container = await docker.containers.create(config, name=name)
    # Writing it again would take it from under a job that is starting.
    if await read_file(container, f"{VOLUME}/{HOSTS_FILE}") != _HOSTS:
        await put(container, str(VOLUME), {HOSTS_FILE: _HOSTS})
    survey = await _look(container, image, user)
    await container.delete(v=True)
    return survey


async def _look(container: DockerContainer, image: Image, type_user: str) -> Survey:
    passwd = (await read_file(container, "/etc/passwd")).decode(errors="replace")
    user = _find_user(passwd, type_user or image.user or "0")
    if user.uid == 0 and not type_user:
        user = User(f"{_NOBODY}:{_NOBODY}", _NOBODY, _NOBODY)

    async def may(path: str, others_bit: int) -> bool:
        return user.may(await folder_at(container, path), others_bit)

    async def has_cache(home: str) -> bool:
        return await holds_any(container, f"{home}/.cache", but=("pip", "uv"))

    # System accounts have `/` for a home that they lack.
    home = (image_variables(image).get("HOME") or user.home).rstrip("/")
    if not (home.startswith("/") and await may(home, stat.S_IXOTH)):
        home = ""
    scratch = scratch_folders(image)
    return Survey(
        user=user,
        home=home,
        has_cache=bool(home) and await has_cache(home),
        shut_out_of_root=not await may("/root", stat.S_IXOTH)
        and (await holds_any(container, "/root", but=_NO_TOOLS) or await has_cache("/root")),
        unwritable=[path for path in scratch if not await may(path, stat.S_IWOTH)],
        filled=[path for path in scratch if await holds_any(container, path)],
    )


def _find_user(passwd: str, given: str) -> User:
    # An image need not have the files in which Docker would look up root.
    name, *group = ("0" if part == "root" else part for part in given.split(":", 1))
    for_docker = ":".join([name, *group])
    for account, uid, gid, home in _ACCOUNT.findall(passwd):
        if name in (account, uid):
            return User(for_docker, int(uid), int(gid), home)
    if not name.isdecimal():
        raise SetupError(
            f"the user {name} is not in the image's /etc/passwd; set the type's `user` to one that is, "
            "or to a number"
        )
    return User(for_docker, int(name), 0)
