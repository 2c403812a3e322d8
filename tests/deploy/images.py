"""Builds the images with no registry, on a Debian base that is made here and kept for later runs."""

import contextlib
import os
import secrets
import shutil
import ssl
import tempfile
from pathlib import Path

from tests.deploy.commands import docker, run
from tests.support.requirements import require_program

BASE = "fairshare-test-base:trixie"

_TRUSTED = "etc/ssl/certs/ca-certificates.crt"


def base_image():
    if docker("images", "--quiet", BASE):
        return BASE
    debootstrap = require_program("debootstrap")
    with tempfile.TemporaryDirectory(prefix="fairshare-base-") as folder:
        root, archive = Path(folder, "root"), Path(folder, "root.tar")
        # Its own mount namespace, so that an interrupted run leaves no /proc mounted in the folder.
        options = ["--variant=minbase", "--include=ca-certificates,python3,python3-venv"]
        run("unshare", "--mount", debootstrap, *options, "trixie", root)
        # The package index may be a mirror that only this machine's authorities vouch for.
        shutil.copyfile(ssl.get_default_verify_paths().cafile or f"/{_TRUSTED}", root / _TRUSTED)
        run("tar", "-C", root, "--exclude=*.deb", "--exclude=./var/lib/apt/lists/*", "-cf", archive, ".")
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
        docker("import", f"--change=ENV PIP_CERT=/{_TRUSTED} PATH={path}", archive, BASE)
    return BASE


@contextlib.contextmanager
def built(context):
    """The name of an image that exists until the block ends."""
    name = f"fairshare-test:{secrets.token_hex(6)}"
    arguments = [f"--build-arg=BASE={base_image()}"]
    if "PIP_INDEX_URL" in os.environ:
        arguments.append("--build-arg=PIP_INDEX_URL")
    docker("build", "--force-rm", "--network=host", *arguments, f"--tag={name}", context)
    try:
        yield name
    finally:
        docker("rmi", name)
