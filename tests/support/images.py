"""Builds images with no registry. `python -m tests.support.images` builds the Debian one and names it."""

import contextlib
import fcntl
import io
import os
import secrets
import ssl
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.support.requirements import require_program

BASE = "fairshare-test-base:trixie"
DEBIAN = "fairshare-test-debian:latest"

_TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
# The package index may be a mirror that only this machine's authorities vouch for.
_BOOTSTRAP = f"""
root=$(mktemp -d); trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
# Its own mount namespace, so that an interrupted run leaves no /proc mounted in the folder.
unshare --mount debootstrap --variant=minbase --include=ca-certificates,python3,python3-venv \\
    trixie "$root" >&2
cp "$1" "$root{_TRUSTED}"
tar -C "$root" --exclude='*.deb' --exclude='./var/lib/apt/lists/*' -cf - .
"""


def _run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4_000:]}\n{done.stderr[-4_000:]}"
    return done.stdout


def _import(name, archive, instructions):
    _run("docker", "import", *(f"--change={line}" for line in instructions), "-", name, input=archive)


def base_image():
    """Debian with Python. It is slow to make, so it is kept for later runs."""
    with Path(tempfile.gettempdir(), f"fairshare-test-base-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _run("docker", "images", "--quiet", BASE):
            sudo = ["sudo", "--non-interactive"] if os.getuid() else []
            require_program("sudo" if sudo else "debootstrap")
            archive = _run(
                *sudo, "sh", "-ec", _BOOTSTRAP, "sh", ssl.get_default_verify_paths().cafile or _TRUSTED
            )
            _import(
                BASE,
                archive,
                [f"ENV PIP_CERT={_TRUSTED} PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"],
            )
    return BASE


def build(name, context):
    """Build a folder whose Dockerfile starts from the argument BASE."""
    arguments = [f"--build-arg=BASE={base_image()}"]
    if "PIP_INDEX_URL" in os.environ:
        arguments.append("--build-arg=PIP_INDEX_URL")
    _run("docker", "build", "--force-rm", "--network=host", *arguments, f"--tag={name}", context)
    return name


def debian_image():
    """Its CMD uses numpy, multiprocessing and a server on localhost. It is kept for later runs."""
    return build(DEBIAN, Path(__file__).with_name("debian"))


@contextlib.contextmanager
def temporary_name():
    """A name for an image, which is removed when the block ends."""
    name = f"fairshare-test:{secrets.token_hex(6)}"
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", "--force", name], capture_output=True, check=False)


@contextlib.contextmanager
def busybox_image(*instructions, files=None, without=()):
    """BusyBox with the accounts root and app (1000), and no /tmp, until the block ends.

    `files` maps a path to its text, or to `(text, mode, owner)`. A path that ends in a slash is a folder.
    """
    busybox = require_program("busybox")
    accounts = "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"
    contents = {"bin/busybox": Path(busybox).read_bytes(), "etc/passwd": accounts, "root/": ("", 0o700, 0)}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in (contents | (files or {})).items():
            text, mode, owner = content if isinstance(content, tuple) else (content, 0o755, 0)
            data = text.encode() if isinstance(text, str) else text
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode, entry.uid, entry.gid = len(data), mode, owner, owner
            entry.type = tarfile.DIRTYPE if path.endswith("/") else tarfile.REGTYPE
            if path not in without:
                archive.addfile(entry, io.BytesIO(data))
        for tool in _run(busybox, "--list").decode().split():
            link = tarfile.TarInfo(f"bin/{tool}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            if link.name not in (*without, "bin/busybox"):
                archive.addfile(link)
    with temporary_name() as name:
        _import(name, buffer.getvalue(), instructions)
        yield name


if __name__ == "__main__":
    print(debian_image())
