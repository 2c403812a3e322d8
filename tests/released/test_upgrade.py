"""The upgrade in docs/production.md, step by step under load, and the way back."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fairshare.store.migrate import head_revision
from tests.dev.commands import succeeds
from tests.released.work import Tenant
from tests.support.databases import sql
from tests.support.waiting import wait_until


def test_a_rolling_upgrade_disturbs_no_job_and_can_be_undone(release, released_system, tmp_path):
    system, url, gate = released_system, released_system.database_url, tmp_path / "gate"
    system.add_dispatcher(env=release.env)
    release.start_services(system, "sm=4")
    acme, done, stop = Tenant(system), [], threading.Event()
    long = acme.reaches("running", acme.submit("hold", str(gate)))["id"]

    def keep_busy():
        while not stop.is_set():
            done.append(acme.runs_a_job())

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_busy) for _ in range(3)]
        try:
            wait_until(lambda: done)
            assert sql(url, "TABLE fairshare_version") != [head_revision()]
            succeeds("migrate", FAIRSHARE_DATABASE_URL=url)
            acme.runs_a_job()
        finally:
            stop.set()
        for caller in callers:
            caller.result()

    system.apis[0].restart()
    acme.runs_a_job()
    for service in [system.dispatchers[0], *system.apis, *system.reapers, system.dispatchers[1]]:
        release.upgrade(service)
        done.append(acme.runs_a_job())
    gate.touch()
    assert acme.reaches("completed", long)["attempt"] == 1
    assert {acme.job(job_id)["failures"] for job_id in done} == {0}
    release.upgrade(*system.agents)
    acme.runs_a_job()

    system.apply({"job_types": {"modern": {"image": "unused", "start_within_seconds": 600, "paused": True}}})
    modern = acme.submit("modern")
    # The step that CHANGELOG.md asks for before going back.
    system.apply({"job_types": {"modern": {"command": ["true"]}}})
    for service in system.services:
        service.stop()
        service.env |= release.env
    for service in system.services:
        service.spawn()
    system.wait_until_ready()
    system.request("PATCH", "/v1/admin/job-types/modern", json={"paused": False}).raise_for_status()
    acme.reaches("completed", modern)
    release.fairshare("check", FAIRSHARE_DATABASE_URL=url)

    release.upgrade(*system.services)
    acme.runs_a_job()
    succeeds("check", FAIRSHARE_DATABASE_URL=url)
