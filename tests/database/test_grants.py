"""A host's default grants do not reach Fairshare's tables, and an operator's own grants stay."""

import asyncio
import subprocess

import pytest
from sqlalchemy import Table

from fairshare.dev.postgres_binaries import find_binaries
from fairshare.errors import SetupError
from fairshare.store.database import Database
from fairshare.store.migrate import migrate
from fairshare.store.tables import metadata
from tests.database.revisions import add_migration, first_schema
from tests.dev.commands import succeeds
from tests.support.databases import new_database, sql
from tests.support.systems import bare_system, start_services


@pytest.fixture(scope="module", autouse=True)
def _roles(own_server):
    logins = (f"CREATE ROLE {name} LOGIN PASSWORD '{own_server.password}'" for name in ("owner", "services"))
    sql(own_server.url, *logins, "CREATE ROLE anon", 'CREATE ROLE "Web: user"', "CREATE ROLE reports")


def as_role(url, role):
    return url.replace("//fairshare:", f"//{role}:")


def on_a_host(url):
    """The address of a role that is no superuser, and whose new tables anyone may use."""
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} OWNER TO owner")
    sql(
        as_role(url, "owner"),
        'ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon, "Web: user"',
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON SEQUENCES TO anon",
        "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC",
    )
    return as_role(url, "owner")


@pytest.fixture
def hosted(url):
    return on_a_host(url)


def open_to(url, role, schema="public"):
    """The tables and sequences that the role may read or write."""
    [names] = sql(
        url,
        f"""
        SELECT ARRAY(SELECT relname::text FROM pg_class
        WHERE relnamespace = '{schema}'::regnamespace AND relkind IN ('r', 'S')
            AND has_table_privilege('{role}', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER'))
        """,
    )
    return set(names)


@pytest.mark.parametrize("upgraded", [False, True])
def test_only_other_programs_tables_stay_open(hosted, upgraded):
    sql(hosted, "CREATE TABLE theirs (id serial)")
    if upgraded:
        first_schema(hosted)
        assert "api_keys" in open_to(hosted, "anon")
    notes = []
    migrate(hosted, notes.append)
    assert open_to(hosted, "anon") == {"theirs", "theirs_id_seq"}
    assert open_to(hosted, "Web: user") == open_to(hosted, "reports") == {"theirs"}
    [note] = notes
    assert "Revoked" in note and "anon" in note


def test_grants_made_on_purpose_stay_and_a_later_migrations_table_is_closed(hosted, monkeypatch, tmp_path):
    first_schema(hosted)
    sql(hosted, "GRANT SELECT ON usage_totals TO reports")
    migrate(hosted)
    sql(hosted, "GRANT SELECT ON tenants TO anon")
    add_migration(monkeypatch, tmp_path / "migrations", "CREATE TABLE later (id serial PRIMARY KEY)")
    later, notes = Table("later", metadata), []
    try:
        migrate(hosted, notes.append)
    finally:
        metadata.remove(later)
    assert sql(hosted, "SELECT count(*) FROM later") == [0]
    assert open_to(hosted, "anon") == {"tenants"}
    assert open_to(hosted, "reports") == {"usage_totals"}
    assert notes[-1] == "Other roles with grants on Fairshare's tables: anon, reports."


async def test_running_services_keep_a_role_that_had_its_rights_by_default(url, hosted, monkeypatch):
    sql(hosted, "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO services")
    first_schema(hosted)
    monkeypatch.setattr("fairshare.store.database.SCHEMA_REVISION", "0001")
    async with Database.open(as_role(url, "services")) as database, database.connection():
        await asyncio.to_thread(migrate, hosted)
    assert open_to(hosted, "services") == {*metadata.tables, "fairshare_version"}
    assert open_to(hosted, "anon") == set()


def test_a_restored_backup_is_closed_again(own_server, hosted):
    migrate(hosted)
    programs = find_binaries(None)
    dump = subprocess.check_output([programs / "pg_dump", "--format=custom", hosted])
    with new_database(own_server.url) as url:
        restored = on_a_host(url)
        restore = [programs / "pg_restore", "--no-owner", "--no-privileges", f"--dbname={restored}"]
        subprocess.run(restore, input=dump, check=True)
        assert "api_keys" in open_to(restored, "anon")
        migrate(restored)
        assert open_to(restored, "anon") == set()


def test_a_schema_of_its_own(hosted, tmp_path):
    own = f"{hosted}?options=-csearch_path%3Dfairshare"
    sql(hosted, "CREATE TABLE jobs (theirs int)")
    with pytest.raises(SetupError, match="give Fairshare a schema of its own"):
        migrate(hosted)
    with pytest.raises(SetupError, match="CREATE SCHEMA"):
        migrate(own)

    for_reports = "ALTER DEFAULT PRIVILEGES IN SCHEMA fairshare GRANT SELECT ON TABLES TO reports"
    sql(hosted, "CREATE SCHEMA fairshare", for_reports)
    migrate(own)
    with bare_system(tmp_path, own) as system:
        system.apply({"job_types": {"nothing": {"image": "unused", "command": ["true"]}}})
        key = start_services(system).add_tenant("acme")
        job = system.request("POST", "/v1/jobs", key=key, json={"type": "nothing"}).json()
        assert system.request("GET", f"/v1/jobs/{job['id']}?wait=25", key=key).json()["state"] == "completed"
    succeeds("check", FAIRSHARE_DATABASE_URL=own)
    assert open_to(hosted, "owner") == open_to(hosted, "anon") == {"jobs"}
    assert open_to(hosted, "anon", "fairshare") == set()
    assert open_to(hosted, "reports", "fairshare") == {*metadata.tables, "fairshare_version"}
