"""Released code, taken from git and run by this interpreter."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.dev.commands import succeeds

ROOT = Path(__file__).parents[2]

COMMITS = {"0.1.0": "8a24a900d03dbc61a31c9a3ab6ac6b59ad6b1f72"}
"""Add each release here, and every test in this folder runs against it too."""

_PACKAGES = ["fairshare", *(f"fairshare_{kind}" for kind in ("api", "dispatcher", "reaper", "agent"))]
_WHERE = f"import {', '.join(_PACKAGES)}; print({', '.join(f'{p}.__file__' for p in _PACKAGES)}, sep='\\n')"


class Release:
    """A process that is given `env` runs this release in place of the checkout."""

    def __init__(self, commit, root):
        self.root = root
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        assert not archive.returncode, f"these tests need a clone with all its history: {archive.stderr}"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(root)
        self.env = {"PYTHONPATH": os.pathsep.join(map(str, [root / "libs", *root.glob("services/*")]))}
        imported = self.python("-c", _WHERE).splitlines()
        assert [Path(path).is_relative_to(root) for path in imported] == [True] * len(_PACKAGES), imported

    def python(self, *arguments, **variables):
        env = os.environ | self.env | variables
        done = subprocess.run([sys.executable, "-P", *arguments], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fairshare(self, *arguments, **variables):
        return succeeds(*arguments, **self.env, **variables)

    def start_services(self, system, slots="sm=2"):
        system.add_api(env=self.env)
        system.add_dispatcher(env=self.env)
        system.add_reaper(env=self.env)
        if slots:
            system.add_agent(slots, "process", env=self.env)
        system.wait_until_ready()

    def upgrade(self, *services):
        """Restart these services of the release with today's code."""
        for service in services:
            assert service.env.pop("PYTHONPATH") == self.env["PYTHONPATH"]
            service.env |= {name: os.environ[name] for name in self.env if name in os.environ}
            service.restart()
