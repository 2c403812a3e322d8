"""A migration gives way to the services that run beside it."""

import asyncio
import contextlib

import pytest

from fairshare.errors import SetupError
from fairshare.store.database import connect_or_explain
from fairshare.store.migrate import head_revision, migrate
from tests.database.revisions import first_schema
from tests.support.databases import sql
from tests.support.waiting import LOCK_WAITS, eventually

WAITING = f"SELECT EXISTS ({LOCK_WAITS})"
FILES = "SELECT array_agg(pg_relation_filenode(name)) FROM unnest('{jobs,attempts,logs,events}'::text[]) name"


@pytest.fixture(autouse=True)
def _released_schema(url):
    first_schema(url)


@contextlib.asynccontextmanager
async def reading(url, table):
    connection = await connect_or_explain(url)
    try:
        await connection.execute(f"BEGIN; SELECT FROM {table}")
        yield connection
    finally:
        await connection.close()


@pytest.mark.parametrize("table", ["agents", "jobs", "attempts", "changes"])
async def test_a_transaction_that_takes_tables_in_another_order_goes_first(url, table):
    async with reading(url, table) as service:
        migration = asyncio.create_task(asyncio.to_thread(migrate, url))
        await eventually(lambda: sql(url, WAITING)[0], poll_seconds=0)
        # Were there a deadlock, this side would find it first and be the one to fail.
        await service.execute("SET deadlock_timeout = '900ms'; SELECT FROM scheduler_state FOR UPDATE")
        assert not migration.done()
    assert await migration == head_revision()


async def test_a_long_reader_is_named_and_nothing_is_changed(url, monkeypatch):
    monkeypatch.setattr("fairshare.store.migrate.PATIENCE_SECONDS", 0)
    async with reading(url, "attempts"):
        with pytest.raises(SetupError, match="such as a backup"):
            await asyncio.to_thread(migrate, url)
    assert sql(url, "TABLE fairshare_version") == ["0001"]


async def test_a_slow_autovacuum_gives_way(url):
    slow = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1"
    row = "gen_random_uuid(), 1, 1, now(), now(), now(), 0, 0, 0, 0, false, '', '', '', ''"
    sql(
        url,
        f"ALTER TABLE attempts SET ({slow})",
        f"INSERT INTO attempts SELECT {row} FROM generate_series(1, 99999)",
    )
    sql(url, "ALTER SYSTEM SET autovacuum_naptime = 1", "SELECT pg_reload_conf()")
    at_work = "SELECT count(*) FROM pg_stat_progress_vacuum WHERE relid = 'attempts'::regclass"
    await eventually(lambda: sql(url, at_work)[0])
    assert await asyncio.to_thread(migrate, url) == head_revision()


def test_no_large_table_is_rewritten(url):
    before = sql(url, FILES)
    migrate(url)
    assert sql(url, FILES) == before
