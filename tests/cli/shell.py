"""Ways to run the command: in this process for speed, or in a terminal of its own."""

import json
import os
import pty
import shlex
import subprocess
from contextlib import contextmanager, suppress

from typer.testing import CliRunner

from fairshare.cli.main import app
from fairshare.errors import FairshareError
from tests.dev.commands import FAIRSHARE


def run(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def read(line, code=0):
    return json.loads(run(f"{line} --json", code).stdout)


def refused(line):
    try:
        run(line)
    except FairshareError as error:
        return str(error)
    raise AssertionError(f"{line} was not refused")


class Terminal:
    def __init__(self, process, screen):
        self.process, self._screen, self.shown = process, screen, ""

    def read_until(self, text=None):
        """With no text, until the command ends."""
        # Linux reports the far end's closing as an error.
        with suppress(OSError):
            while (text is None or text not in self.shown) and (data := os.read(self._screen, 65_536)):
                self.shown += data.decode(errors="replace")
        assert text is None or text in self.shown
        return self.shown


@contextmanager
def terminal(line):
    screen, far_end = pty.openpty()
    variables = os.environ | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "30"}
    streams = {"stdin": far_end, "stdout": far_end, "stderr": far_end}
    with subprocess.Popen([FAIRSHARE, *shlex.split(line)], env=variables, **streams) as process:
        os.close(far_end)
        try:
            yield Terminal(process, screen)
        finally:
            process.kill()
            os.close(screen)
