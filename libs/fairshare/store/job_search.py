"""Finds jobs by the list's filters, newest first, at a cost that does not grow with their number.

No index covers a job's state, so each state has a source of its own: `slots` for live jobs, `queue`
and `delayed` for queued ones, `attempts` for completed ones, and the `bad_ending` indexes for the
rest. A search walks one source in order of id, and tests the other filters on the rows that it meets.
"""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.store.database import Connection, transaction

LIVE_STATES = frozenset({State.ASSIGNED, State.RUNNING})
UNSUCCESSFUL_STATES = FINAL_STATES - {State.COMPLETED}

_SHALLOW_QUEUE = 1_000
"""Up to this many queued jobs are read whole and sorted. More are found among the newest jobs."""


@dataclass(frozen=True, slots=True)
class JobFilter:
    tenant_id: int | None = None
    states: frozenset[State] = frozenset(State)
    type: str | None = None
    batch_id: str | None = None
    labels: list[str] = field(default_factory=list)
    """Each as `name=value`."""
    created_from_ms: int | None = None
    created_before_ms: int | None = None


def first_id_at(time_ms: int) -> str:
    """Jobs created at that time or later have larger ids."""
    digits = f"{min(max(time_ms, 0), 2**48 - 1):012x}"
    return f"{digits[:8]}-{digits[8:]}-0000-0000-000000000000"


def search_snapshot(connection: Connection) -> AbstractAsyncContextManager[None]:
    """The transaction that `find_job_ids` needs.

    Statistics lag behind a queue, and a plan made on them may sort or scan what has since grown large.
    """
    return transaction(
        connection,
        """
        BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ;
        SET LOCAL enable_sort = off; SET LOCAL enable_incremental_sort = off;
        SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off
        """,
    )


async def find_job_ids(
    connection: Connection, wanted: JobFilter, before_id: str | None, limit: int
) -> list[str]:
    found: set[str] = set()
    for states in _by_source(wanted):
        search = _Search(wanted, states, before_id)
        if states == {State.QUEUED} and not wanted.batch_id:
            search.among = await _shallow_queue(connection, wanted.tenant_id)
        found.update(row[0] for row in await connection.fetch(search.sql(limit), *search.arguments))
    return sorted(found, reverse=True)[:limit]


def _by_source(wanted: JobFilter) -> Iterator[frozenset[State]]:
    if wanted.batch_id or len(wanted.states) == len(State):
        yield wanted.states
        return
    for source in ({State.QUEUED}, LIVE_STATES, *({state} for state in FINAL_STATES)):
        if states := wanted.states & source:
            yield states


async def _shallow_queue(connection: Connection, tenant_id: int | None) -> list[str] | None:
    own = "$1::bigint IS NULL" if tenant_id is None else "tenant_id = $1"
    ids: list[str] | None = await connection.fetchval(
        f"""
        SELECT CASE WHEN count(*) <= {_SHALLOW_QUEUE} THEN coalesce(array_agg(job_id)::text[], '{{}}') END
        FROM (
            SELECT job_id FROM queue WHERE {own} UNION ALL SELECT job_id FROM delayed WHERE {own}
            LIMIT {_SHALLOW_QUEUE + 1}
        ) queued
        """,
        tenant_id,
    )
    return ids


@dataclass
class _Search:
    wanted: JobFilter
    states: frozenset[State]
    before_id: str | None
    among: list[str] | None = None
    arguments: list[Any] = field(default_factory=list)

    def sql(self, limit: int) -> str:
        return f"""
            SELECT j.id FROM ({self._source()} OFFSET 0) source (id),
                LATERAL (SELECT * FROM jobs WHERE id = source.id LIMIT 1) j
            WHERE {" AND ".join(self._tests())} LIMIT {self._bind(limit)}
        """

    def _bind(self, value: Any) -> str:
        self.arguments.append(value)
        return f"${len(self.arguments)}"

    def _tests(self) -> Iterator[str]:
        wanted = self.wanted
        yield f"state = ANY({self._bind(list(self.states))})"
        for column in ("tenant_id", "type", "batch_id"):
            if (value := getattr(wanted, column)) is not None:
                yield f"{column} = {self._bind(value)}"
        for label in wanted.labels:
            name, _, value = label.partition("=")
            yield f"labels ->> {self._bind(name)} = {self._bind(value)}"

    def _source(self) -> str:
        """The narrowest source that has every wanted job."""
        wanted = self.wanted
        own = {} if wanted.tenant_id is None else {"tenant_id": wanted.tenant_id}
        if wanted.batch_id:
            return self._walk("jobs", "id", {"batch_id": wanted.batch_id})
        if self.among is not None:
            return self._walk(f"unnest({self._bind(self.among)}::text[]::uuid[]) AS id", "id", {})
        if self.states <= LIVE_STATES:
            return self._walk("slots", "job_id", own, "job_id IS NOT NULL")
        if wanted.labels:
            return self._walk("job_labels", "job_id", own | {"label": wanted.labels[0]})
        if self.states <= UNSUCCESSFUL_STATES:
            return self._walk("jobs", "id", own | {"bad_ending": min(self.states)}, "bad_ending IS NOT NULL")
        if wanted.type:
            return self._walk("jobs", "id", own | {"type": wanted.type})
        if self.states == {State.COMPLETED}:
            return self._walk("attempts", "job_id", own, "outcome = 'completed'")
        return self._walk("jobs", "id", own)

    def _walk(self, table: str, id_column: str, prefix: dict[str, Any], condition: str = "true") -> str:
        """Ids in falling order, from the index whose columns are `prefix` and then the id."""
        tests, order = [condition], [f"{id_column} DESC"]
        for position, (column, value) in enumerate(prefix.items()):
            if position == 0:
                # With a plain `=`, the planner could walk the primary key, past everyone else's jobs.
                tests.append(f"{column} = ANY({self._bind([value])})")
                order.insert(0, f"{column} DESC")
            else:
                tests.append(f"{column} = {self._bind(value)}")
        if self.before_id:
            tests.append(f"{id_column} < {self._bind(self.before_id)}")
        for operator, time_ms in ((">=", self.wanted.created_from_ms), ("<", self.wanted.created_before_ms)):
            if time_ms is not None:
                tests.append(f"{id_column} {operator} {self._bind(first_id_at(time_ms))}")
        return f"SELECT {id_column} FROM {table} WHERE {' AND '.join(tests)} ORDER BY {', '.join(order)}"
