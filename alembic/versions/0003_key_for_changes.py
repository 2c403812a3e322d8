"""A primary key for `changes`. Postgres refuses to delete from a published table that has none.

REPLICA IDENTITY FULL would not do: a subscriber cannot compare `json`, and would stop. The key takes
the place of the index on `xid`, so a write has no more indexes to keep than before.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # Where deletes were refused the table has grown without bound, so only what a dispatcher can still
    # ask for is kept. The copy is unlogged, which keeps it out of publications.
    op.execute("LOCK changes")
    op.execute(
        "CREATE UNLOGGED TABLE fairshare_recent_changes AS "
        "SELECT * FROM changes WHERE created_at > now() - interval '120 seconds'"
    )
    op.execute("TRUNCATE changes")
    op.add_column("changes", sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False))
    op.drop_index("changes_by_xid", "changes")
    op.create_primary_key(op.f("changes_pkey"), "changes", ["xid", "id"])
    op.execute("INSERT INTO changes (xid, created_at, body) SELECT * FROM fairshare_recent_changes")
    op.execute("DROP TABLE fairshare_recent_changes")
