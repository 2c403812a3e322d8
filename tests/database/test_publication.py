"""A publication of all tables, as tools for change data capture make, changes nothing."""

import pytest

from fairshare.store.migrate import migrate
from tests.database.revisions import first_schema
from tests.support.databases import new_database, sql
from tests.support.systems import bare_system, start_services
from tests.support.waiting import wait_until

PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"
TABLES = "SELECT array_agg(tablename::text) FROM pg_tables WHERE schemaname = 'public'"


@pytest.mark.parametrize("steps", ["migrate publish", "publish migrate", "first publish migrate"])
def test_every_table_allows_deletes(url, steps):
    for step in steps.split():
        {"first": first_schema, "migrate": migrate, "publish": lambda url: sql(url, PUBLISH)}[step](url)
    [tables] = sql(url, TABLES)
    assert {"changes", "fairshare_version"} < set(tables)
    # Postgres makes the same check for an update, and makes it before it looks for rows.
    sql(url, *(f"DELETE FROM {table} WHERE false" for table in tables))


def test_the_upgrade_keeps_the_changes_that_a_dispatcher_can_still_ask_for(url):
    first_schema(url)
    rows = "(5, now() - interval '1 day', '0'), (7, now() - interval '61 seconds', '1'), (7, now(), '2')"
    sql(url, f"INSERT INTO changes VALUES {rows}")
    migrate(url)
    assert sql(url, "SELECT array_agg(xid || '=' || body ORDER BY created_at) FROM changes") == [
        ["7=1", "7=2"]
    ]


def test_jobs_run_and_a_subscriber_follows(own_server, url, tmp_path):
    sql(url, PUBLISH)
    migrate(url)
    with new_database(own_server.url, url) as copy:
        sql(url, "SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
        options = "create_slot = false, copy_data = false"
        sql(copy, f"CREATE SUBSCRIPTION copy CONNECTION '{url}' PUBLICATION everything WITH ({options})")
        try:
            with bare_system(tmp_path, url) as system:
                system.apply({"job_types": {"nothing": {"image": "unused", "command": ["true"]}}})
                key = start_services(system).add_tenant("acme")
                job = system.request("POST", "/v1/jobs", key=key, json={"type": "nothing"}).json()
                ended = system.request("GET", f"/v1/jobs/{job['id']}?wait=25", key=key).json()
                assert ended["state"] == "completed"
            wait_until(lambda: sql(copy, "SELECT state FROM jobs") == ["completed"])
            assert sql(copy, "SELECT count(*) FROM changes") != [0]
            sql(url, "DELETE FROM changes")
            wait_until(lambda: sql(copy, "SELECT count(*) FROM changes") == [0])
        finally:
            sql(copy, "DROP SUBSCRIPTION copy")
