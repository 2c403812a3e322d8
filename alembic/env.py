"""Runs migrations on the connection that `fairshare migrate` opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="fairshare_version")
context.run_migrations()
