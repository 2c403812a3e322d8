"""Where Postgres's programs are: on this machine, or else installed from conda-forge into a cache."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from fairshare.dev.process import run_blocking
from fairshare.errors import SetupError

OLDEST_VERSION = 15
CONDA_VERSION = 18

# Debian, Red Hat and Homebrew keep the server off PATH.
_USUAL_PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")


def unprivileged_user() -> str | None:
    """Who runs Postgres, which refuses to run as root. None means the current user."""
    return "nobody" if os.geteuid() == 0 else None


def find_binaries(version: int | None = None) -> Path:
    """The folder of `postgres` and `initdb`. An existing data folder needs its own major `version`.

    FAIRSHARE_POSTGRES overrides the search with a folder, or with `conda-forge`.
    """
    choice = os.environ.get("FAIRSHARE_POSTGRES")
    if choice == "conda-forge":
        return _from_conda_forge(version or CONDA_VERSION)
    for folder in [Path(choice).absolute()] if choice else _installed():
        found = _version(folder)
        if found == version or (version is None and found >= OLDEST_VERSION):
            return folder
    if choice:
        wanted = version or f"{OLDEST_VERSION} or later"
        raise SetupError(f"FAIRSHARE_POSTGRES={choice} holds no usable Postgres {wanted}; fix or unset it")
    return _from_conda_forge(version or CONDA_VERSION)


def _installed() -> list[Path]:
    on_path = [Path(initdb).resolve().parent] if (initdb := shutil.which("initdb")) else []
    return on_path + [path for place in _USUAL_PLACES for path in sorted(Path("/").glob(place), reverse=True)]


def _version(folder: Path) -> int:
    """The major version, or 0 if the user who will run these programs cannot."""
    try:
        banners = [
            subprocess.check_output(
                [folder / name, "--version"], user=unprivileged_user(), cwd="/", stderr=subprocess.DEVNULL
            )
            for name in ("initdb", "postgres")
        ]
    except (OSError, subprocess.CalledProcessError):
        return 0
    match = re.search(rb"\(PostgreSQL\) (\d+)", banners[-1])
    return int(match[1]) if match else 0


def _cache() -> Path:
    if unprivileged_user():
        # Root's home is closed to the user who will run the programs.
        return Path("/var/cache/fairshare")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairshare"


def _from_conda_forge(version: int) -> Path:
    prefix = _cache() / f"postgresql-{version}"
    complete = prefix / ".complete"
    if not complete.exists():
        print(f"Installing Postgres {version} from conda-forge into {prefix} (once)", file=sys.stderr)
        umask = os.umask(0o022)
        try:
            prefix.mkdir(parents=True, exist_ok=True)
            with prefix.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                run_blocking(_install(version, prefix))
                complete.touch()
        except Exception as error:  # rattler's errors share no base class
            cause = " ".join(str(error).split())
            raise SetupError(
                f"cannot install Postgres from conda-forge ({cause}); install PostgreSQL {version} yourself"
            ) from None
        finally:
            os.umask(umask)
    return prefix / "bin"


async def _install(version: int, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"], [f"postgresql {version}.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)
