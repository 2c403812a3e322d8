"""The metadata, and the kinds of column that tables share."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, DateTime, Identity, MetaData, Text, text

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)

Time = DateTime(timezone=True)
Key = Text(collation="C")
"""Text that is compared byte by byte, which is faster and does not change with the system's locale."""

CHURNING = {"autovacuum_vacuum_scale_factor": 0, "autovacuum_vacuum_threshold": 5_000}


def required(name: str, kind: Any, *args: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, *args, nullable=False, server_default=text(default) if default else None)


def serial(name: str = "id") -> Column[Any]:
    return Column(name, BigInteger, Identity(), primary_key=True)


def singleton() -> tuple[Column[Any], CheckConstraint]:
    return Column("id", Boolean, primary_key=True, server_default=text("true")), CheckConstraint(
        "id", "one_row"
    )
