"""Commits are durable whatever the defaults are."""

import pytest

from fairshare.dev.postgres import Postgres
from fairshare.dev.process import run_blocking
from fairshare.store.database import Database
from fairshare.store.migrate import migrate
from tests.database.revisions import add_migration
from tests.support.databases import sql
from tests.support.waiting import eventually

LEVEL = "SHOW synchronous_commit"


async def levels(url):
    async with Database.open(url) as database, database.connection() as pooled, database.session() as own:
        return {await pooled.fetchval(LEVEL), await own.fetchval(LEVEL)}


@pytest.mark.parametrize("scope", ["DATABASE {}", "ROLE fairshare IN DATABASE {}"])
def test_a_weak_default_is_raised_and_a_strong_one_is_kept(url, scope):
    migrate(url)
    for default, used in [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply",) * 2]:
        sql(url, f"ALTER {scope.format(url.rpartition('/')[2])} SET synchronous_commit = {default}")
        assert sql(url, LEVEL) == [default]
        assert run_blocking(levels(url)) == {used}


def test_a_migration_is_durable_too(url, monkeypatch, tmp_path):
    statement = "CREATE TABLE seen AS SELECT current_setting('synchronous_commit')"
    add_migration(monkeypatch, tmp_path / "migrations", statement)
    migrate(f"{url}?synchronous_commit=off")
    assert sql(url, "TABLE seen") == ["on"]


def test_a_commit_survives_a_crash_after_the_servers_default_was_turned_off(tmp_path):
    async def write(server):
        async with Database.open(server.url) as database, database.connection() as connection:
            sql(server.url, "ALTER SYSTEM SET synchronous_commit = off", "SELECT pg_reload_conf()")
            await eventually(lambda: sql(server.url, LEVEL) == ["off"])
            await connection.execute("INSERT INTO tenants (name, tier) VALUES ('kept', 'free')")
            server.kill()

    # The delay keeps the server from writing the commit out by itself before the crash.
    with Postgres(tmp_path, settings={"fsync": "off", "wal_writer_delay": "10s"}) as server:
        migrate(server.url)
        run_blocking(write(server))
        server.start()
        assert sql(server.url, "SELECT name FROM tenants") == ["kept"]
