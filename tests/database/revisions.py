"""Schemas other than the newest."""

import shutil

from alembic import command
from alembic.config import Config

from fairshare.dev.process import run_blocking
from fairshare.store.migrate import MIGRATIONS, engine, head_revision


def first_schema(url):
    """As the first release left it."""

    def upgrade(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")

    async def run():
        async with engine(url).begin() as connection:
            await connection.run_sync(upgrade)

    run_blocking(run())


def add_migration(monkeypatch, folder, statement):
    """From now on `migrate` knows of one more."""
    shutil.copytree(MIGRATIONS, folder)
    (folder / "versions/9999.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9999', {head_revision()!r}\n"
        f"def upgrade(): op.execute({statement!r})\n"
    )
    monkeypatch.setattr("fairshare.store.migrate.MIGRATIONS", folder)
