"""The schema. Only the migrations change it; a test holds them equal to this metadata.

A job's row is updated three times on its way through. No index covers a column that those updates
change, so Postgres keeps each new version on the same page and touches no index. What must be found
by state has a narrow table of its own instead: `queue` and `delayed` for queued jobs, `slots` for
assigned and running ones. The busy tables have no foreign keys, which would lock a parent row for
each write; `fairshare check` verifies the references.
"""

from fairshare.store.tables import configuration, events, jobs, scheduling
from fairshare.store.tables.base import metadata

__all__ = ["configuration", "events", "jobs", "metadata", "scheduling"]
