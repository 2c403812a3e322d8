"""Released clients and agents against today's services. Extend `novelties` with each feature."""

import json
import tomllib
from pathlib import Path

import pytest

from tests.dev.commands import running, succeeds
from tests.released.work import SETTINGS, Tenant
from tests.support.systems import start_services
from tests.support.waiting import wait_until

SAY_WHY = (
    """echo '{"message": "no such page", "code": "gone", "retry": false}' > "$FAIRSHARE_ERROR"; exit 1"""
)

NEW_TYPES = {
    "bare": {"image": "unused"},
    "with-args": {"image": "unused", "command": ["echo"], "args": ["given"]},
    "with-user": {"image": "unused", "command": ["bash", "-c", "echo $UID"], "user": "1234"},
    "says-why": {"image": "unused", "command": ["sh", "-c", SAY_WHY]},
    "needs-secret": {"image": "unused", "command": ["true"], "secret_env": ["NO_AGENT_HAS_THIS"]},
    "paused": {"image": "unused", "command": ["true"], "paused": True},
}


@pytest.fixture
def acme(empty_system):
    """A tenant of today's services, which have no agent yet."""
    empty_system.apply(tomllib.loads(SETTINGS))
    empty_system.apply({"job_types": NEW_TYPES})
    return Tenant(start_services(empty_system, slots=None))


def novelties(acme):
    """Jobs whose replies hold what no release has seen."""
    late = acme.submit("paused", start_within_seconds=0.1)
    handed_back, explained = acme.submit("needs-secret"), acme.submit("says-why")
    acme.reaches("completed", acme.submit("with-args"))
    acme.reaches("timed_out", late)
    acme.reaches("failed", explained)
    wait_until(lambda: "NO_AGENT_HAS_THIS" in acme.call("GET", f"/v1/jobs/{handed_back}/explain")["message"])
    return late, handed_back, explained


def test_the_released_client_and_command_line_work(release, acme):
    system = acme.system
    system.add_agent("sm=2", "process")
    late, handed_back, explained = novelties(acme)
    env = {"FAIRSHARE_URL": system.url, "FAIRSHARE_API_KEY": acme.key}
    env["FAIRSHARE_ADMIN_TOKEN"] = system.admin_token

    seen = json.loads(release.python(Path(__file__).with_name("client_program.py"), **env))
    assert seen["commands"]["bare"] == []
    assert seen["jobs"][late]["state"] == "timed_out"
    assert seen["jobs"][late]["events"] == ["job.queued", "job.timed_out"]
    assert "no such page" in seen["jobs"][explained]["error"]
    assert seen["jobs"][handed_back]["outcomes"]
    # The released client changed this type, and must not have dropped a field that it does not know.
    assert system.request("GET", "/v1/admin/job-types/with-args").json()["args"] == ["given"]

    for command, expected in {
        "submit echo 42 --follow": "42",
        "list": late,
        f"status {late}": "timed_out",
        f"attempts {handed_back}": "unstarted",
        f"explain {handed_back}": "NO_AGENT_HAS_THIS",
        "types": "bare",
        "usage": "echo",
        "admin job-types list": "with-user",
        "admin job-types show bare": "unused",
        "admin workers list": "connected",
        "top": "slots busy",
    }.items():
        assert expected in release.fairshare(*command.split(), **env), command
    with running("wait", late, **env, **release.env) as command:
        assert command.wait() == 5


@pytest.mark.docker
def test_the_released_agent_runs_what_it_understands_and_is_given_nothing_else(
    release, acme, job_image, tmp_path
):
    system, gate = acme.system, tmp_path / "gate"
    old = system.add_agent("sm=2", "process", env=release.env)
    # They are ahead of the jobs below, so they have been passed over by the time that those have run.
    waiting = {name: acme.submit(name, priority=1) for name in ("bare", "with-args", "with-user")}

    assert acme.logs(acme.runs_a_job()) == "héllo\n"
    failed = acme.reaches("failed", acme.submit("fail"))["id"]
    assert [attempt["exit_code"] for attempt in acme.attempts(failed)] == [3, 3]
    acme.reaches("timed_out", acme.submit("hold", "/nowhere", timeout_seconds=0.3, max_attempts=1))
    cancelled, drained = acme.submit("hold", "/nowhere"), acme.submit("hold", str(gate))
    wait_until(lambda: acme.job(cancelled)["progress"] and acme.job(drained)["progress"])
    acme.call("POST", f"/v1/jobs/{cancelled}/cancel")
    acme.reaches("cancelled", cancelled)
    old.stop()
    gate.touch()
    old.start()
    assert acme.reaches("completed", drained)["failures"] == 0
    assert [acme.job(job_id)["attempt"] for job_id in waiting.values()] == [0, 0, 0]

    system.apply({"job_types": {name: {"image": job_image} for name in waiting}})
    # This image has no command of its own.
    system.apply({"job_types": {"bare": {"args": ["echo", "bare"]}}})
    system.add_agent("sm=1", "docker")
    assert [acme.reaches("completed", job_id)["attempt"] for job_id in waiting.values()] == [1, 1, 1]
    assert [acme.logs(job_id) for job_id in waiting.values()] == ["bare\n", "given\n", "1234\n"]
    succeeds("check", FAIRSHARE_DATABASE_URL=system.database_url)
