"""Brings a database's schema up to this version's, beside services that go on running.

Services take tables in many orders, so no order of a migration's locks is safe, and while it waits for
one table every service queues behind it. So it waits only briefly, and else undoes all and tries again.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import asyncpg
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from fairshare.backoff import backoff_seconds
from fairshare.errors import SetupError
from fairshare.store.database import DURABLE_COMMITS, connect_or_explain, watch_server
from fairshare.store.grants import revoke_default_grants
from fairshare.store.tables import metadata
from fairshare.tasks import race

MIGRATIONS = Path(__file__).parents[1] / "migrations"
VERSION_TABLE = "fairshare_version"

PATIENCE_SECONDS = 60
# Several such waits fit in the second after which Postgres ends a deadlock, perhaps at a service's cost.
_LOCK_WAIT_MS = 150


def head_revision() -> str:
    return str(ScriptDirectory(MIGRATIONS).get_current_head())


def engine(url: str) -> AsyncEngine:
    return create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: connect_or_explain(url),
        poolclass=NullPool,
        # Whatever the server's default, a migration must see what the one that it waited for has done.
        isolation_level="READ COMMITTED",
    )


def migrate(url: str, tell: Callable[[str], None] = print) -> str:
    """Upgrade in one transaction and return the revision. Safe to run many times, also at once."""
    try:
        notes = asyncio.run(race(_upgrade_when_free(url), watch_server(url)))
    except DBAPIError as error:
        raise SetupError(f"cannot migrate the database: {_explain(error)}") from None
    except CommandError as error:
        raise SetupError(
            f"the database was migrated by a newer version; upgrade Fairshare ({error})"
        ) from None
    for note in notes:
        tell(note)
    return head_revision()


async def _upgrade_when_free(url: str) -> list[str]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    async with engine(url).connect() as connection:
        for tries in itertools.count(1):
            try:
                async with connection.begin():
                    return await connection.run_sync(_upgrade)
            except DBAPIError as error:
                if not _met_a_lock(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(backoff_seconds(tries, 0.1, 2))
    raise AssertionError("unreachable")


def _upgrade(connection: Connection) -> list[str]:
    # If this process is cut off, its locks on tables must not hold up the running services for ever.
    connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '1min'"))
    connection.execute(text(DURABLE_COMMITS))
    connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('fairshare migrate'))"))
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    if context.get_current_revision() not in (None, head_revision()):
        _keep_autovacuum_off(connection)
    connection.execute(text(f"SET LOCAL lock_timeout = {_LOCK_WAIT_MS}"))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
    return revoke_default_grants(connection, _tables(connection))


def _keep_autovacuum_off(connection: Connection) -> None:
    """It gives way only to a lock that has waited for a second. This kind holds up no service meanwhile."""
    connection.execute(text("SET LOCAL lock_timeout = '5s'"))
    connection.execute(text(f"LOCK {', '.join(_tables(connection))} IN SHARE UPDATE EXCLUSIVE MODE"))


def _tables(connection: Connection) -> list[str]:
    """Those of Fairshare's that exist so far. The schema may hold other programs' tables too."""
    query = "SELECT name FROM unnest(CAST(:names AS text[])) name WHERE to_regclass(name) IS NOT NULL"
    return list(connection.scalars(text(query), {"names": [VERSION_TABLE, *metadata.tables]}))


def _from_driver(error: DBAPIError) -> BaseException | None:
    return error.orig and error.orig.__cause__


def _met_a_lock(error: DBAPIError) -> bool:
    return isinstance(_from_driver(error), asyncpg.LockNotAvailableError | asyncpg.DeadlockDetectedError)


def _explain(error: DBAPIError) -> str:
    if _met_a_lock(error):
        return (
            f"another session, such as a backup or a report, kept its tables busy for {PATIENCE_SECONDS} s. "
            "Nothing was changed; run `fairshare migrate` again when that has ended"
        )
    match cause := _from_driver(error):
        # asyncpg takes a server's last words for a fault of its own.
        case asyncpg.InternalClientError():
            return "the connection was closed"
        case asyncpg.InvalidSchemaNameError():
            return "search_path names no schema that this role may use; make it with CREATE SCHEMA"
        case asyncpg.DuplicateTableError():
            return f"{cause}. If that is another program's, give Fairshare a schema of its own"
    return str(cause or error.orig)
