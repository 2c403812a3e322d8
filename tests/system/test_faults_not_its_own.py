"""Real services beside a broken agent, endpoint, image or database."""

import asyncio
import itertools
import subprocess

import pytest

from fairshare.dev.process import free_port
from fairshare_reaper.metrics import survey
from tests.cli.shell import run
from tests.dev.commands import FAIRSHARE
from tests.support.databases import sql
from tests.support.receiver import Receiver, always
from tests.support.waiting import eventually, wait_until
from tests.system.calls import attempts, call, comes_to, ended, read, shell, submit


def submit_many(system, count, tenant="acme", **fields):
    return call(system, "POST", "/v1/batches", tenant, json={"jobs": [{"type": "work", **fields}] * count})


def counts(system, batch, tenant="acme"):
    found = call(system, "GET", f"/v1/batches/{batch['id']}", tenant)
    return found["finished_at"] and {state: count for state, count in found["counts"].items() if count}


def count(system, query):
    return sql(system.database_url, f"SELECT count(*) FROM {query}")[0]


def hand_backs(system):
    return count(system, "attempts WHERE outcome = 'unstarted'")


def faults(system):
    return system.request("GET", "/v1/admin/overview").json()["faults"]


def sign_in(monkeypatch, system):
    monkeypatch.setenv("FAIRSHARE_URL", system.url)
    monkeypatch.setenv("FAIRSHARE_ADMIN_TOKEN", system.admin_token)
    monkeypatch.setenv("FAIRSHARE_API_KEY", system.add_key("acme"))


async def test_an_agent_without_a_secret_fails_no_job_and_is_named(start, database, monkeypatch):
    system = start("sm=2", job_types={"work": shell("true", secret_env=["TOKEN"], max_attempts=1)})
    [broken], batch = system.agents, submit_many(system, 100)
    last = {"id": batch["job_ids"][-1], "tenant": "acme"}
    why = await eventually(lambda: (why := read(system, last, "/explain"))["fault"] and why)
    assert (why["reason"], why["estimated_start"], "TOKEN" in why["message"]) == ("cannot_start", None, True)
    async with database.connection() as connection:
        gauges = {family.name: family.samples for family in await survey(connection)}
    assert [("TOKEN" in sample.labels["cause"]) for sample in gauges["fairshare_type_fault_seconds"]] == [
        True
    ]
    assert sum(sample.value for sample in gauges["fairshare_runnable_jobs"]) == 0

    system.add_agent("sm=2", "process", env={"TOKEN": "t"})
    assert await eventually(lambda: counts(system, batch)) == {"completed": 100}
    assert hand_backs(system) < 10
    [fault] = faults(system)
    assert (fault["workers"], fault["everywhere"]) == ([f"agent/{broken.name}"], False)
    sign_in(monkeypatch, system)
    shown = await asyncio.to_thread(run, "top --once")
    assert f"work cannot start on agent/{broken.name}" in shown.stdout


@pytest.mark.parametrize("outage", ["away", 503, 429])
async def test_jobs_wait_out_an_outage_of_the_prepare_url(start, outage):
    port = free_port()
    job_type = shell("true", prepare_url=f"http://127.0.0.1:{port}/", max_attempts=1)
    system, endpoint = start("sm=4", job_types={"work": job_type, "other": shell("true")}), Receiver(port)
    endpoint.answer = always(outage)
    if outage != "away":
        await endpoint.__aenter__()
    batches = {tenant: submit_many(system, 150, tenant) for tenant in ("acme", "globex")}
    await eventually(lambda: hand_backs(system) >= 7)
    assert (await asyncio.to_thread(ended, system, submit(system, "other")))["state"] == "completed"
    assert "prepare_url" in faults(system)[0]["cause"]

    endpoint.answer = always(204)
    if outage == "away":
        await endpoint.__aenter__()
    for tenant, batch in batches.items():
        assert await eventually(lambda b=batch, t=tenant: counts(system, b, t)) == {"completed": 150}
    await endpoint.__aexit__()
    assert hand_backs(system) < 30
    assert (count(system, "attempts WHERE outcome = 'unstarted' AND charged_ms > 0"), faults(system)) == (
        0,
        [],
    )


async def test_a_rate_limit_on_the_prepare_url_fails_no_job(start):
    calls = itertools.count()

    async def answer(_request, _event):
        return 429 if next(calls) % 2 else 204

    async with Receiver() as endpoint:
        endpoint.answer = answer
        system = start("sm=4", job_types={"work": shell("true", prepare_url=endpoint.url, max_attempts=1)})
        batch = submit_many(system, 30)
        assert await eventually(lambda: counts(system, batch)) == {"completed": 30}


async def test_payloads_that_break_the_prepare_url_stop_nobody_else_and_fail(start):
    async def answer(_request, event):
        return event["data"]["payload"] or 204

    async with Receiver() as endpoint:
        endpoint.answer = answer
        system = start("sm=4", job_types={"work": shell("true", prepare_url=endpoint.url, max_attempts=1)})
        refused, bad = submit(system, "work", payload=403), submit_many(system, 12, payload=500)
        while not counts(system, bad):
            good = submit_many(system, 5, "globex")
            assert await eventually(lambda good=good: counts(system, good, "globex")) == {"completed": 5}
    assert counts(system, bad) == {"failed": 12}
    assert [(it["outcome"], "403" in it["error"]) for it in attempts(system, refused)] == [("failed", True)]


@pytest.mark.docker
def test_a_mistyped_image_is_named_to_a_follower_and_its_queue_runs_once_mended(
    start, job_image, monkeypatch
):
    system = start("sm=2", "docker", job_types={"work": shell("echo ran", "mistyped:1", max_attempts=1)})
    sign_in(monkeypatch, system)
    batch = submit_many(system, 5)
    with subprocess.Popen(
        [FAIRSHARE, "submit", "work", "--follow"], stderr=subprocess.PIPE, text=True
    ) as follower:
        assert "Submitted" in follower.stderr.readline()
        assert "mistyped:1" in follower.stderr.readline()
        system.apply({"job_types": {"work": {"image": job_image}}})
        assert (follower.stderr.readline(), follower.wait()) == ("ran\n", 0)
    assert wait_until(lambda: counts(system, batch)) == {"completed": 5}


def test_a_job_gives_up_at_its_own_or_its_types_deadline_and_says_what_was_broken(start):
    system = start("sm=1", job_types={"work": shell("true", secret_env=["TOKEN"], start_within_seconds="2s")})
    patient, job = submit(system, "work", start_within_seconds=3_600), submit(system, "work")
    found = ended(system, job)
    assert (found["state"], found["start_within_seconds"], "TOKEN" in found["error"]) == (
        "timed_out",
        2,
        True,
    )
    assert read(system, patient)["finished_at"] is None
    assert call(system, "POST", f"/v1/jobs/{job['id']}/retry")["start_within_seconds"] == 2


def test_a_jobs_own_message_and_code_reach_its_callers(start, monkeypatch):
    said = '{"message": "page 3 is encrypted", "code": "encrypted", "retry": false}'
    system = start("sm=1", job_types={"work": shell(f"echo '{said}' > $FAIRSHARE_ERROR; exit 1")})
    job = ended(system, submit(system, "work"))
    [attempt] = attempts(system, job)
    for found in (job, attempt):
        assert (found["error"], found["error_code"]) == ("page 3 is encrypted", "encrypted")
    sign_in(monkeypatch, system)
    assert "failed: page 3 is encrypted (encrypted)" in run(f"wait {job['id']}", 3).stderr


def test_output_is_stored_and_work_goes_on_with_no_spare_connection(start, postgres_url):
    system = start("sm=1", job_types={"work": shell("echo hello")})
    # The API needs its own connections before the door is shut.
    system.apply({"job_types": {"work": {"paused": True}}})
    jobs = [submit(system, "work") for _ in range(3)]
    comes_to(system, jobs[0], "queued")
    name = system.database_url.rpartition("/")[2].partition("?")[0]
    sql(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    try:
        wait_until(
            lambda: system.request("PATCH", "/v1/admin/job-types/work", json={"paused": False}).is_success
        )
        wait_until(lambda: "no spare connection" in system.dispatchers[0].output())
        wait_until(lambda: system.agents[0].output().count("attempt ended") >= 3)
    finally:
        sql(postgres_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    for job in jobs:
        assert (ended(system, job)["state"], len(attempts(system, job))) == ("completed", 1)
        logs = system.request("GET", f"/v1/jobs/{job['id']}/logs", headers={"Fairshare-Tenant": "acme"})
        assert logs.text == "hello\n"
    assert system.agents[0].output().count('"event": "connected"') == 1
