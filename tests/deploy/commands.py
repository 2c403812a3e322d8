"""The programs that the deployment tests drive."""

import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

import rattler

from fairshare.dev.process import run_blocking

REPOSITORY = Path(__file__).parents[2]

_CONDA_PACKAGES = ["docker-compose >=2", "etcd", "kubernetes-client >=1.30", "kubernetes-server >=1.30"]
_TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairshare" / "deploy-tools"


def run(*command, **options):
    """The command's output. A failure shows all that it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4_000:]}\n{done.stderr[-4_000:]}"
    return done.stdout.strip()


def docker(*arguments, **options):
    return run("docker", *arguments, **options)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def shell_blocks(page, heading):
    """The commands under one heading of the docs."""
    section = (REPOSITORY / "docs" / page).read_text().partition(f"# {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def tool(name):
    """The path of one of conda-forge's programs, which are installed into a cache on first use."""
    _TOOLS.mkdir(parents=True, exist_ok=True)
    with (_TOOLS / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_TOOLS / ".complete").exists():
            run_blocking(_install_tools())
            (_TOOLS / ".complete").touch()
    return str(_TOOLS / "bin" / name)


async def _install_tools():
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], _CONDA_PACKAGES, virtual_packages=host)
    await rattler.install(records, _TOOLS, show_progress=False)
