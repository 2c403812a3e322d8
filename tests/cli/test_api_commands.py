"""The commands for tenants and operators, against a real system."""

import json
import os
import signal
import subprocess

import pytest

from fairshare.dev.process import free_port
from tests.cli.shell import read, refused, run, terminal
from tests.client.proxy import Cut
from tests.client.stage import LATER
from tests.dev.commands import FAIRSHARE, read_until, refusal, running
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("signed_in")

HELD = f"--run-at {LATER.isoformat()}"


def submit(arguments):
    return run(f"submit {arguments}").stdout.strip()


def jobs_file(tmp_path, count):
    path = tmp_path / "jobs.jsonl"
    path.write_text("".join(f'{{"payload": {n}}}\n' for n in range(count)))
    return path


def test_follow_keeps_the_log_apart_from_an_exact_result():
    result = run("submit echo '[18446744073709551617,1.10]' --follow")

    assert result.stdout.split() == ["[", "18446744073709551617,", "1.10", "]"]
    assert "echoed\n" in result.stderr


def test_exit_codes_say_how_jobs_ended():
    failed, timed_out, held = submit("fail"), submit("sleep --timeout 0.1"), submit(f"echo {HELD}")

    assert read("submit echo --wait")["state"] == "completed"
    assert "failed: " in run(f"wait {failed}", code=3).stderr
    assert run(f"logs {failed} --follow", code=3).stdout == "try 2\n"
    assert read(f"wait {timed_out}", code=5)["state"] == "timed_out"
    assert [job["state"] for job in read(f"wait {failed} {held} --timeout 0.1", code=6)] == [
        "failed",
        "queued",
    ]
    assert "has already ended" in run(f"cancel {failed} {held}", code=1).stderr
    run(f"wait {held}", code=4)


def test_looking_at_jobs():
    done = read("submit fail -l order=7 --max-attempts 2 --wait", code=3)["id"]
    held = submit(f"echo {HELD} --key once")

    assert submit(f"echo {HELD} --key once") == held
    assert [line.split()[0] for line in run("list").stdout.splitlines()] == ["ID", held, done]
    assert [job["id"] for job in read("list --label order=7 --state FAILED --since 1h")] == [done]
    assert read("list --until 2020-01-01") == []
    assert "order=7" in run(f"status {done}").stdout
    assert run(f"logs {done} --attempt 1").stdout == "try 1\n"
    assert [attempt["exit_code"] for attempt in read(f"attempts {done}")] == [7, 7]
    assert "not due until" in run(f"explain {held}").stdout
    assert run("usage --by outcome --since 2d").stdout.split()[4:6] == ["failed", "2"]
    assert "echo" in run("types").stdout


def test_acting_on_many_jobs_needs_a_filter_or_all():
    first, second = submit(f"echo {HELD} -l n=1"), submit(f"echo {HELD} -l n=2")

    run("cancel", code=2)
    run(f"cancel {first} --label n=2", code=2)
    assert "printable" in refused("admin cancel --all --tenant ''")
    assert read("cancel --label n=1")["count"] == 1
    assert read(f"status {second}")["state"] == "queued"
    assert run("retry --all").stdout == "Retried 1 job.\n"
    assert read(f"retry {first}")["retry_of"] == first
    assert "--yes" in refused(f"erase {first}")
    run(f"erase {first} --yes")
    assert "no job" in refused(f"status {first}")


def test_a_file_can_be_run_again_after_an_interruption(admin, tenant, client, tmp_path):
    line = f"submit echo {HELD} --batch {jobs_file(tmp_path, 2_500)}"
    admin.update_tenant(tenant, max_queued=1_500)
    with running(*line.split()) as command:
        read_until(command.stderr, "Waiting for room for lines 1001-2000")
        command.send_signal(signal.SIGINT)
        assert command.communicate()[1] == ""
    assert command.returncode == 130
    admin.update_tenant(tenant, max_queued=None)

    assert "Submitted 1,500 jobs. 1,000 had been submitted before" in run(line).stderr
    assert sorted(job.payload for job in client.list_jobs()) == list(range(2_500))


def test_a_file_longer_than_the_queue_goes_in_as_that_drains(admin, tenant, tmp_path):
    admin.update_tenant(tenant, max_queued=3)
    line = f"submit echo --batch {jobs_file(tmp_path, 7)} --wait"

    assert "completed=7" in run(f"{line} --batch-size 3").stderr
    assert "lower --batch-size" in refused(line)


def test_a_bad_line_is_named(client, tmp_path):
    path = jobs_file(tmp_path, 4)
    good, line = path.read_text(), f"submit echo {HELD} --batch {path} --batch-size 2"

    path.write_text(good + "{oops}\n")
    assert "line 5" in refused(line)
    assert not list(client.list_jobs())

    path.write_text(good + '\n{}\n{"type": "ech"}\n')
    assert refused(line).startswith("line 7: jobs[1]: unknown job type")
    path.write_text(good + '\n{}\n{"type": "echo"}\n')
    assert "Submitted 2 jobs. 4 had been" in run(line).stderr
    assert "Submitted 6 jobs." in run(f"{line} --key again").stderr


def test_a_submit_that_may_have_arrived_says_how_to_repeat_it(monkeypatch, proxy, client):
    monkeypatch.setenv("FAIRSHARE_URL", proxy.url)
    monkeypatch.setenv("FAIRSHARE_RETRY_SECONDS", "0")
    proxy.faults += [Cut()]

    job_id = submit("echo " + refused("submit echo").partition(" add ")[2])

    assert [job.id for job in client.list_jobs()] == [job_id]


def test_users_text_is_shown_and_not_obeyed(client):
    text = "\x1b[2J\x9b\u202e[bold]x"
    job = client.wait(client.submit("shout", text, labels={"note": text}).id)

    for line in (f"logs {job.id}", f"status {job.id}", "list", f"status {job.id} --json"):
        with terminal(line) as screen:
            shown = screen.read_until()
        assert "[bold]" in shown
        assert shown.replace("\r\n", "").isprintable()
    assert json.loads(shown)["payload"] == text
    assert run(f"logs {job.id}").stdout_bytes == client.logs(job.id)


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)

    command = subprocess.run([FAIRSHARE, "list"], stdout=writer, stderr=subprocess.PIPE, check=False)

    os.close(writer)
    assert (command.returncode, command.stderr) == (141, b"")


def test_a_wrong_address_is_one_line():
    url = f"http://127.0.0.1:{free_port()}"

    assert f"cannot reach {url}" in refusal("events", FAIRSHARE_URL=url, FAIRSHARE_RETRY_SECONDS=0)


def test_events_print_as_they_come():
    job_id = submit("echo")

    with running("events", "--after=0", "--type=job.completed", "--json") as command:
        assert json.loads(command.stdout.readline())["data"]["id"] == job_id


def test_top_is_live_and_gives_the_screen_back(tenant):
    with terminal("top --interval 0.1") as screen:
        screen.read_until("of 4 slots busy")
        job_id = submit("sleep")
        screen.read_until(tenant)
        screen.process.send_signal(signal.SIGINT)
        assert "\x1b[?1049l" in screen.read_until()
        assert screen.process.wait() == 0
    assert job_id in run(f"top --tenant {tenant}").stdout
    assert tenant in [each["name"] for each in read("top")["tenants"]]


def test_a_tenants_life(monkeypatch):
    assert read("admin tenants put oak --tier free --max-running 5")["max_running"] == 5
    assert read("admin tenants update oak --tier gold --max-running default")["max_running"] is None
    assert read("admin tenants pause oak")["paused"]
    key = read("admin keys create oak")
    monkeypatch.setenv("FAIRSHARE_API_KEY", key["key"])
    job_id = submit("echo 1")
    assert read(f"admin explain {job_id}")["reason"] == "tenant_paused"
    run("admin tenants resume oak")
    assert run(f"admin wait {job_id}").stdout == "1\n"
    assert job_id in run("admin trace --since 1h").stdout
    assert [job["id"] for job in read("admin list --tenant oak")] == [job_id]

    run(f"admin keys revoke oak {key['id']}")
    assert read("admin keys list oak")[0]["revoked_at"]
    assert "revoked" in refused("list")
    assert "oak" in run("admin tenants list").stdout
    run("admin tenants delete oak --yes")
    assert "no tenant" in refused("admin tenants show oak")
    assert run("admin usage --tenant oak --by tenant --csv").stdout.split()[1].startswith("oak,1,")


def test_an_app_key_acts_for_the_tenant_in_the_environment(monkeypatch, tenant):
    key = read("admin app-keys create")
    with monkeypatch.context() as patch:
        patch.delenv("FAIRSHARE_ADMIN_TOKEN")
        patch.setenv("FAIRSHARE_API_KEY", key["key"])
        patch.setenv("FAIRSHARE_TENANT", tenant)
        assert read("submit echo")["tenant"] == tenant
        assert "admin token" in refused("admin workers list")

    run(f"admin app-keys revoke {key['id']}")
    assert [each["id"] for each in read("admin app-keys list") if each["revoked_at"]] == [key["id"]]


def test_job_types(tmp_path):
    run("""admin job-types put greet --image none --set 'env={"WHO":"you"}' -- sh -c 'echo hello $WHO'""")
    saved = tmp_path / "greet.json"
    saved.write_text(run("admin job-types update greet --set timeout_seconds=2m --json").stdout)

    assert read(f"admin job-types put copy --file {saved}")["timeout_seconds"] == 120
    assert read("admin job-types pause copy")["paused"]
    assert not read("admin job-types resume copy")["paused"]
    assert "hello you" in run("submit copy --follow").stderr
    assert "sh -c 'echo hello $WHO'" in run("admin job-types list").stdout
    assert "did you mean 'max_attempts'" in refused("admin job-types update copy --set max_attemps=1")
    assert run("admin job-types prepare-secret").stdout.startswith("whsec_")


def test_draining_waits_for_running_jobs(stage, client, tmp_path):
    job = client.submit("gate", str(tmp_path / "open"))
    next(client.follow_logs(job.id))

    with running("admin", "workers", "drain", stage.agents[0].name, "--wait") as command:
        read_until(command.stderr, "Waiting for")
        (tmp_path / "open").touch()
        assert command.wait() == 0

    [worker] = read("admin workers list")
    assert client.get_job(job.id).done
    assert (worker["state"], read(f"admin workers resume {worker['id']}")["draining"]) == ("draining", False)


def test_webhooks(stage):
    webhook = read(f"admin webhooks create {stage.url}/nowhere --type job.queued")["id"]
    job_id = submit(f"echo {HELD}")

    assert wait_until(lambda: read(f"admin webhooks failures {webhook}"))[0]["subject_id"] == job_id
    assert read(f"admin webhooks redeliver {webhook}") == {"count": 1}
    assert read("webhooks list") == []
    run(f"admin webhooks delete {webhook}")
    assert read("admin webhooks list") == []
