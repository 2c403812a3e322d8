import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fairshare.errors import SetupError
from fairshare.store.database import SCHEMA_REVISION, Database
from fairshare.store.migrate import engine, head_revision
from fairshare.store.tables import metadata

# What Alembic's comparison leaves out: check constraints, index predicates and storage settings.
DETAILS = """
    SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT relname || reloptions::text FROM pg_class WHERE relnamespace = 'public'::regnamespace
    UNION ALL SELECT concat_ws(' ', table_name, column_name, column_default, collation_name, is_identity)
    FROM information_schema.columns WHERE table_schema = 'public'
"""


def details(connection):
    found = connection.exec_driver_sql(DETAILS).scalars()
    return {line for line in found if line and "fairshare_version" not in line}


async def test_the_migrations_build_exactly_the_metadata(database_url, empty_database_url):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": "fairshare_version"})
        return compare_metadata(context, metadata)

    async with engine(database_url).begin() as migrated, engine(empty_database_url).begin() as declared:
        assert await migrated.run_sync(differences) == []
        await declared.run_sync(metadata.create_all)
        assert await migrated.run_sync(details) == await declared.run_sync(details)


async def test_a_role_that_may_not_read_the_tables_is_told_so(database_url):
    with pytest.raises(SetupError, match="may not read"):
        async with Database.open(f"{database_url}{'&' if '?' in database_url else '?'}role=pg_monitor"):
            pass


def test_services_ask_for_the_newest_revision():
    assert head_revision() == SCHEMA_REVISION
