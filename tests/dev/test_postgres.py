import signal
import subprocess
import sys

import asyncpg
import psutil
import pytest

from fairshare.dev.postgres import Postgres
from fairshare.dev.postgres_binaries import find_binaries
from fairshare.dev.process import is_listening
from fairshare.errors import SetupError
from tests.support.processes import living
from tests.support.waiting import wait_until


async def query(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


async def test_keeps_data_through_a_crash_in_a_folder_that_only_its_parent_can_reach(tmp_path):
    closed = tmp_path / "closed, with 'spaces'"
    closed.mkdir(mode=0o700)
    with Postgres(closed / "postgres", settings={"work_mem": "7MB"}) as postgres:
        shown = [
            await query(postgres.url, f"SHOW {name}")
            for name in ("fsync", "server_encoding", "listen_addresses", "work_mem")
        ]
        assert shown == ["on", "UTF8", "127.0.0.1", "7MB"]
        with pytest.raises(asyncpg.InvalidPasswordError):
            await asyncpg.connect(postgres.url, password="wrong")

        await query(postgres.url, "CREATE TABLE kept AS SELECT 42 AS answer")
        postgres.kill()
        assert not is_listening(postgres.port)
        postgres.start()
        assert "recovery" in postgres.process.output()
        postgres.send_signal(signal.SIGSTOP)
    assert postgres.process.exit_code == 0

    with Postgres(closed / "postgres", postgres.port):
        assert await query(postgres.url, "SELECT answer FROM kept") == 42


def test_dies_with_its_parent(tmp_path):
    script = """
import pathlib, sys
from fairshare.dev.postgres import Postgres
with Postgres(pathlib.Path(sys.argv[1]), settings={"fsync": "off"}):
    print("up", flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "postgres"], **pipes) as parent:
        assert parent.stdout.readline() == b"up\n"
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert family
    wait_until(lambda: not living(family))


def test_a_bad_setting_is_one_line_with_the_cause(tmp_path):
    server = Postgres(tmp_path, settings={"fsync": "off", "no_such_setting": "1"})
    with pytest.raises(SetupError, match=r"^postgres exited with code 1; .*no_such_setting.*$"), server:
        pass


def test_a_folder_without_postgres_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRSHARE_POSTGRES", str(tmp_path))
    with pytest.raises(SetupError, match="holds no usable Postgres"):
        find_binaries()
