"""Brings a database's schema up to this version's."""

import asyncio
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from asyncpg import InternalClientError
from sqlalchemy import Connection, NullPool, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from fairshare.errors import SetupError
from fairshare.store.database import connect_or_explain, watch_server
from fairshare.tasks import race

MIGRATIONS = Path(__file__).parents[1] / "migrations"


def head_revision() -> str:
    return str(ScriptDirectory(MIGRATIONS).get_current_head())


def engine(url: str) -> AsyncEngine:
    return create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: connect_or_explain(url), poolclass=NullPool
    )


def migrate(url: str) -> str:
    """Upgrade in one transaction and return the revision. Safe to run many times, also at once."""

    async def upgrade() -> None:
        async with engine(url).begin() as connection:
            await connection.run_sync(_upgrade)

    try:
        asyncio.run(race(upgrade(), watch_server(url)))
    except DBAPIError as error:
        # asyncpg takes a server's last words for a fault of its own.
        if isinstance(error.orig and error.orig.__cause__, InternalClientError):
            raise SetupError("cannot migrate the database: the connection was closed") from None
        raise SetupError(f"cannot migrate the database: {error.orig}") from None
    except CommandError as error:
        raise SetupError(
            f"the database was migrated by a newer version; upgrade Fairshare ({error})"
        ) from None
    return head_revision()


def _upgrade(connection: Connection) -> None:
    # If this process is cut off, its locks on tables must not hold up the running services for ever.
    connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '1min'"))
    connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('fairshare migrate'))"))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
