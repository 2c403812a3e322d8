"""Jobs that are handed back, deadlines to start, jobs' own error codes, and what agents can do.

Each step only changes the catalog, so it takes no longer on large tables.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Rounds take this table first. Holding it keeps them from deadlocking with the changes below.
    op.add_column("scheduler_state", sa.Column("rests", sa.JSON(), server_default="{}", nullable=False))
    op.add_column(
        "agents", sa.Column("features", postgresql.ARRAY(sa.Text()), server_default="{}", nullable=False)
    )
    op.add_column("jobs", sa.Column("start_within_ms", sa.BigInteger()))
    op.add_column("jobs", sa.Column("hand_backs", sa.Integer()))
    op.add_column("jobs", sa.Column("error_code", sa.Text()))
    op.add_column("attempts", sa.Column("error_code", sa.Text()))
    op.create_table(
        "start_deadlines",
        sa.Column("job_id", sa.Uuid(), nullable=False),
        sa.Column("start_by", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("job_id", name=op.f("start_deadlines_pkey")),
        postgresql_with={"autovacuum_vacuum_scale_factor": 0, "autovacuum_vacuum_threshold": 5000},
    )
    op.create_index("start_deadlines_by_time", "start_deadlines", ["start_by"])
