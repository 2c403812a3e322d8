"""The backup and restore of docs/backups.md."""

import asyncio
import contextlib

import pytest

from fairshare.dev.postgres import Postgres
from fairshare.dev.postgres_binaries import find_binaries
from fairshare.store.database import Database
from fairshare.store.invariants import violations
from tests.deploy.commands import run
from tests.deploy.tenant import ONLY_A_RERUN_ENDS, Tenant
from tests.support.databases import new_database
from tests.support.receiver import Receiver, always
from tests.support.systems import bare_system, start_services
from tests.support.waiting import eventually


def sql(url, statement):
    return run(find_binaries() / "psql", "--no-psqlrc", "--tuples-only", "--no-align", "-c", statement, url)


def next_transaction_id(url):
    return int(sql(url, "SELECT pg_current_xact_id()"))


def back_up_a_busy_system(directory, url, webhook_url, dump):
    """Returns the tenant, and a job that has ended, one that runs and some that wait."""
    sql(url, "DO $$ BEGIN FOR i IN 1..20000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
    with bare_system(directory, url) as system:
        start_services(system, "sm=1")
        tenant = Tenant(system.url, system.admin_token, "unused")
        tenant.admin("POST", "/webhooks", json={"url": webhook_url, "event_types": ["job.completed"]})
        ended = tenant.ended(tenant.submit("true"))["id"]
        running = tenant.start(ONLY_A_RERUN_ENDS)
        queued = [tenant.submit("true") for _ in range(3)]
        run(find_binaries() / "pg_dump", "--format=custom", f"--file={dump}", url)
    return tenant, ended, running, queued


@pytest.fixture(params=["new cluster", pytest.param("same cluster", marks=pytest.mark.deploy)])
def target_url(request, postgres_url, tmp_path):
    with contextlib.ExitStack() as stack:
        if request.param == "new cluster":
            postgres_url = stack.enter_context(Postgres(tmp_path / "postgres", settings={"fsync": "off"})).url
        yield stack.enter_context(new_database(postgres_url))


async def test_a_restored_database_runs_its_jobs_and_delivers_events(
    request, database_url, target_url, tmp_path
):
    dump = tmp_path / "fairshare.dump"
    async with Receiver() as receiver:
        receiver.answer = always(503)
        tenant, ended, running, queued = await asyncio.to_thread(
            back_up_a_busy_system, tmp_path / "before", database_url, receiver.url, dump
        )
        options = ["--no-owner", "--no-privileges", "--single-transaction"]
        run(find_binaries() / "pg_restore", *options, f"--dbname={target_url}", dump)
        if "new cluster" in request.node.name:
            assert (
                next_transaction_id(target_url)
                < int(sql(target_url, "SELECT max(xid) FROM changes")) - 10_000
            )

        receiver.answer = always(204)
        with bare_system(tmp_path / "after", target_url) as system:
            await asyncio.to_thread(start_services, system)
            tenant.url, tenant.admin_token = system.url, system.admin_token
            for job_id in (*queued, running):
                assert (await asyncio.to_thread(tenant.ended, job_id))["state"] == "completed"
            assert tenant.outcomes(running) == ["lost", "completed"]
            assert tenant.outcomes(ended) == ["completed"]

            later = tenant.submit("true")
            await eventually(lambda: receiver.first_arrivals().keys() == {ended, running, *queued, later})

    async with Database.open(target_url) as database, database.connection() as connection:
        assert not await violations(connection)
