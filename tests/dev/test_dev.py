import contextlib
import os
import shlex
import signal

import httpx
import psutil

from tests.dev.commands import read_until, refusal, running, succeeds
from tests.support.processes import living
from tests.support.waiting import wait_until

CONFIG = """
[job_types.echo]
image = "unused"
command = ["sh", "-c", 'cat "$FAIRSHARE_PAYLOAD" > "$FAIRSHARE_RESULT"']
"""


@contextlib.contextmanager
def dev(directory, *flags, **variables):
    with running("dev", "--dir", directory, "--runtime=process", *flags, **variables) as command:
        assert "Fairshare is ready" in command.stdout.readline(), command.stderr.read()
        yield command, dict(word.split("=", 1) for word in shlex.split((directory / "env").read_text()))


def as_tenant(env):
    headers = {"Authorization": f"Bearer {env['FAIRSHARE_API_KEY']}"}
    return httpx.Client(base_url=env["FAIRSHARE_URL"], headers=headers, timeout=60, trust_env=False)


def run_job(env, payload):
    with as_tenant(env) as api:
        job = api.post("/v1/jobs", json={"type": "echo", "payload": payload}).raise_for_status().json()
        return api.get(f"/v1/jobs/{job['id']}?wait=30").json()


def test_runs_jobs_and_keeps_data_keys_and_ports(tmp_path):
    directory, config = tmp_path / "my data", tmp_path / "fairshare.toml"
    config.write_text(CONFIG)

    with dev(directory, "--port=0", "--config", config) as (command, env):
        assert f"{env['FAIRSHARE_URL']}/console" in read_until(command.stdout, "Console")
        job = run_job(env, {"n": 1})
        assert job["result"] == {"n": 1}
        assert "another `fairshare dev` is using" in refusal("dev", "--dir", directory)
        assert (directory / "env").stat().st_mode & 0o077 == 0

        with dev(tmp_path / "second", "--port=0", "--no-agent", **env) as (_, second):
            assert second["FAIRSHARE_DATABASE_URL"] != env["FAIRSHARE_DATABASE_URL"]
        succeeds("admin", "workers", "drain", "1", **env)

        family = psutil.Process(command.pid).children(recursive=True)
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait() == 0
        assert command.stderr.read() == ""
        assert not living(family)
        assert not (directory / "env").exists()

    # As from a shell that has sourced the first run's file.
    with dev(directory, **env) as (command, same):
        assert same == env
        assert "it is drained" in read_until(command.stdout, "Agent")
        succeeds("admin", "workers", "resume", "1", **env)
        with as_tenant(env) as api:
            assert api.get(f"/v1/jobs/{job['id']}").json()["result"] == {"n": 1}

        children = psutil.Process(command.pid).children()
        next(child for child in children if "fairshare_dispatcher.main" in child.cmdline()).kill()
        assert "Restarting: dispatcher-1 was killed by signal 9" in command.stderr.readline()
        assert run_job(env, 2)["result"] == 2

        family = psutil.Process(command.pid).children(recursive=True)
        command.kill()
        wait_until(lambda: not living(family))


def test_slots_of_an_unknown_size_are_refused(tmp_path, database_url):
    flags = ["--dir", tmp_path, "--port=0", "--runtime=process", "--slots=huge=1"]
    assert "unknown size 'huge'" in refusal("dev", *flags, FAIRSHARE_DATABASE_URL=database_url)
    assert not (tmp_path / "postgres" / "data").exists()
