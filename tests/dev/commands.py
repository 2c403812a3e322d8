"""Runs the installed `fairshare` command as a user would."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

FAIRSHARE = Path(sys.executable).with_name("fairshare")


@contextlib.contextmanager
def running(*arguments, cwd=None, **variables):
    """In a process group of its own, like a shell's job, so that a test can press Ctrl-C."""
    with subprocess.Popen(
        [FAIRSHARE, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        try:
            yield command
        finally:
            command.terminate()


def succeeds(*arguments, **options):
    with running(*arguments, **options) as command:
        output, errors = command.communicate()
    assert command.returncode == 0, errors
    return output


def refusal(*arguments, **options):
    """The one line with which the command fails."""
    with running(*arguments, **options) as command:
        _, errors = command.communicate()
    assert command.returncode == 1
    assert len(errors.splitlines()) == 1, errors
    return errors


def read_until(stream, text):
    lines = []
    for line in stream:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"{text!r} never came after {lines}")
