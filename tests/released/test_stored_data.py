"""What a release stored opens whole today. Extend `fill` and `answers` with each new kind of data."""

import asyncio
import json
import signal
from datetime import UTC, datetime, timedelta

import msgspec
from standardwebhooks import Webhook

from fairshare.core.lifecycle import State
from fairshare.core.model import Account, Booking, Group
from fairshare.store.database import Database
from fairshare.store.policy import load_catalog
from tests.dev.commands import succeeds
from tests.dev.test_dev import as_tenant, dev, run_job
from tests.released.releases import ROOT
from tests.released.work import SETTINGS, Tenant
from tests.support.databases import sql
from tests.support.receiver import Receiver, always
from tests.support.waiting import wait_until

ONCE = {"headers": {"Idempotency-Key": "once"}, "json": {"type": "echo", "payload": [2**70, "é"]}}


def test_released_migrations_are_unchanged(release):
    released = list(release.root.glob("alembic/versions/*.py"))
    assert released
    for path in released:
        assert (ROOT / path.relative_to(release.root)).read_bytes() == path.read_bytes(), path.name


def assert_kept(old, new, place):
    """Today's code may add fields to an object, and may change nothing else."""
    if isinstance(old, dict) and isinstance(new, dict):
        assert old.keys() <= new.keys(), place
        for name in old:
            assert_kept(old[name], new[name], f"{place}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{place}[{index}]")
    else:
        assert old == new, place


def fill(system, acme, gate):
    """Leaves jobs in every state, as after a crash of all but the API. Returns those that are yet to run."""
    acme.reaches("completed", acme.call("POST", "/v1/jobs", **ONCE)["id"])
    batch = acme.call("POST", "/v1/batches", json={"jobs": [{"type": "echo", "labels": {"a": "b"}}] * 2})
    failed = acme.reaches("failed", acme.submit("fail"))["id"]
    acme.reaches("failed", acme.call("POST", f"/v1/jobs/{failed}/retry")["id"])
    acme.reaches("timed_out", acme.submit("hold", gate, timeout_seconds=0.3, max_attempts=1))
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    acme.call("POST", f"/v1/jobs/{acme.submit('echo', run_at=tomorrow)}/cancel")
    acme.submit("echo", run_at=tomorrow, priority=-3, est_cpu_seconds=0.5)
    for job_id in batch["job_ids"]:
        acme.reaches("completed", job_id)
    system.request("POST", "/v1/admin/app-keys").raise_for_status()

    running = acme.submit("hold", gate)
    wait_until(lambda: acme.job(running)["progress"])
    system.reapers[0].kill()
    system.agents[0].send_signal(signal.SIGSTOP)
    assigned = acme.reaches("assigned", acme.submit("echo"))["id"]
    system.dispatchers[0].kill()
    system.agents[0].kill()
    return [running, assigned, acme.submit("echo")]


def answers(system, acme):
    """Each reply that does not depend on the time, with numbers as they were written."""
    jobs = acme.call("GET", "/v1/jobs")["items"]
    [webhook] = acme.call("GET", "/v1/webhooks")["items"]
    paths = ["jobs", "jobs?label=a=b", "jobs?state=failed", "job-types", "usage?group_by=hour,type,outcome"]
    paths += ["webhooks", f"webhooks/{webhook['id']}/failures"]
    paths += [f"jobs/{job['id']}{part}" for job in jobs for part in ("", "/attempts", "/logs")]
    paths += [f"batches/{job['batch_id']}" for job in jobs if job["batch_id"]]
    admin = ["tenants", "tenants/acme/keys", "app-keys", "job-types", "prepare-secret", "usage", "trace"]
    replies = {path: system.request("GET", f"/v1/{path}", key=acme.key) for path in paths}
    replies |= {f"admin/{path}": system.request("GET", f"/v1/admin/{path}") for path in admin}
    found = {
        path: reply.json(parse_float=str) if "json" in reply.headers["content-type"] else reply.text
        for path, reply in replies.items()
        if reply.raise_for_status()
    }
    for job in jobs:
        if job["state"] in ("assigned", "running"):
            del found[f"jobs/{job['id']}/attempts"]["items"][-1]["slot_seconds"]
    return found | {"events": events(system, acme)}


def events(system, acme):
    [count] = sql(system.database_url, "SELECT count(*) FROM events")
    env = {"FAIRSHARE_URL": system.url, "FAIRSHARE_API_KEY": acme.key}
    with as_tenant(env) as api, api.stream("GET", "/v1/events?after=0") as stream:
        data = (line.removeprefix("data:") for line in stream.iter_lines() if line.startswith("data:"))
        return [json.loads(next(data)) for _ in range(count)]


def documents(url):
    """The stored JSON that no reply shows in full."""
    queries = {
        "policy": "SELECT settings FROM policy",
        "job_types": "SELECT json_object_agg(name, spec) FROM job_types",
        "accounts": "SELECT json_agg(state ORDER BY tenant_id) FROM accounts",
        "bookings": "SELECT json_agg(booking ORDER BY id) FROM slots WHERE job_id IS NOT NULL",
        "groups": "SELECT groups FROM scheduler_state",
    }
    return dict(zip(queries, sql(url, *queries.values()), strict=True))


async def as_read_today(url):
    async with Database.open(url) as database, database.connection() as connection:
        catalog = await load_catalog(connection)
    stored = documents(url)
    kinds = {"accounts": list[Account], "bookings": list[Booking], "groups": dict[str, Group]}
    return {
        "policy": catalog.policy.model_dump(mode="json"),
        "job_types": {name: spec.model_dump(mode="json") for name, spec in catalog.job_types.items()},
        **{name: msgspec.to_builtins(msgspec.json.decode(stored[name], type=kinds[name])) for name in kinds},
    }


async def test_a_released_database_opens_whole_and_its_work_goes_on(release, released_system, tmp_path):
    system, url, gate = released_system, released_system.database_url, tmp_path / "gate"
    release.start_services(system)
    [api], acme = system.apis, Tenant(system)
    revoked = system.request("POST", "/v1/admin/tenants/acme/keys").json()
    system.request("DELETE", f"/v1/admin/tenants/acme/keys/{revoked['id']}").raise_for_status()

    async with Receiver() as receiver:
        receiver.answer = always(500)
        webhook = acme.call("POST", "/v1/webhooks", json={"url": receiver.url, "event_types": ["job.failed"]})
        unfinished = await asyncio.to_thread(fill, system, acme, str(gate))
        failures = f"/v1/webhooks/{webhook['id']}/failures"
        await asyncio.to_thread(wait_until, lambda: acme.call("GET", failures)["items"])
        api.env["FAIRSHARE_RELAY"] = "false"
        api.restart()
        before, stored = answers(system, acme), documents(url)
        assert {job["state"] for job in before["jobs"]["items"]} == set(State)
        [tables] = sql(url, "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'public'")
        assert [table for table in tables if sql(url, f"SELECT count(*) FROM {table}") == [0]] == []

        succeeds("migrate", FAIRSHARE_DATABASE_URL=url)
        succeeds("check", FAIRSHARE_DATABASE_URL=url)
        release.upgrade(api)
        assert_kept(before, answers(system, acme), "answers")
        assert_kept(
            {name: json.loads(text) for name, text in stored.items()}, await as_read_today(url), "json"
        )
        assert system.request("POST", "/v1/jobs", key=acme.key, **ONCE).status_code == 200
        assert system.request("GET", "/v1/jobs", key=revoked["key"]).status_code == 401

        gate.touch()
        receiver.answer = always(204)
        system.add_api()
        release.upgrade(*system.dispatchers, *system.reapers, *system.agents)
        acme.call("POST", f"/v1/webhooks/{webhook['id']}/redeliver")
        await receiver.has_accepted([e["id"] for e in before["events"] if e["type"] == "job.failed"])
        Webhook(webhook["secret"]).verify(receiver.accepted[0].body, receiver.accepted[0].headers)
    for job_id in unfinished:
        acme.reaches("completed", job_id)
    succeeds("check", FAIRSHARE_DATABASE_URL=url)


def test_a_released_dev_folder_opens(release, tmp_path):
    folder, settings = tmp_path / "dev", tmp_path / "settings.toml"
    settings.write_text(SETTINGS)
    with dev(folder, "--port=0", "--config", settings, **release.env) as (_, env):
        ended = run_job(env, {"n": 1})
        assert ended["state"] == "completed"
        release.fairshare("admin", "job-types", "pause", "echo", **env)
        queued = release.fairshare("submit", "echo", "2", **env).strip()

    # These are about some other server, and must not reach the folder's own.
    with dev(folder, PGSSLMODE="require", PGCHANNELBINDING="require") as (_, same), as_tenant(env) as api:
        assert_kept(env, same, "env")
        assert_kept(ended, api.get(f"/v1/jobs/{ended['id']}").json(), "job")
        succeeds("admin", "job-types", "resume", "echo", **env)
        assert succeeds("wait", queued, **env).strip() == "2"
        succeeds("check", **env)
