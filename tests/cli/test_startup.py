"""What keeps the command quick to start. `benchmarks/startup.py` measures it."""

import subprocess
import sys

import pytest

from fairshare.cli.main import API_COMMANDS
from tests.cli.shell import run


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"httpx", "msgspec", "asyncio", "pydantic"}), (["status", "--help"], set())],
)
def test_only_the_libraries_that_a_command_needs_are_loaded(arguments, unwanted):
    code = (
        "import sys, atexit, fairshare.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    modules = set(output.splitlines()[-1].split())

    assert "typer" in modules
    assert not modules & {"asyncpg", "matplotlib", "rich", "sqlalchemy", *unwanted}


@pytest.mark.parametrize("name", API_COMMANDS)
def test_every_listed_command_loads(name):
    assert len(run(f"{name} --help").stdout.splitlines()) > 6
