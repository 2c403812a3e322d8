"""What a round writes: rows gathered in memory, then stored by one set-based statement."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import msgspec

from fairshare.core.lifecycle import State
from fairshare.errors import UnavailableError
from fairshare.store.changes import Change, LaneChange
from fairshare.store.columns import Columns
from fairshare.store.database import Connection, from_ms
from fairshare.store.notifications import Channel
from fairshare.store.rounds.records import Job, Lease

Row = tuple[Any, ...]

_NOW = from_ms("$1::bigint")


class _Part:
    """One clause of the statement. `{rows}` stands for its input, a table `r` with these columns."""

    def __init__(self, name: str, columns: str, sql: str) -> None:
        self.name = name
        self.columns = Columns(columns)
        self.sql = sql


_MOVED = _Part(
    "moved",
    "id uuid, was_state word, was_attempt int, state word, attempt int, slot_id bigint, stop_reason word",
    f"""
    UPDATE jobs j SET state = r.state, attempt = r.attempt, slot_id = r.slot_id, stop_reason = r.stop_reason,
        started_at = CASE WHEN r.was_state = 'assigned' THEN {_NOW} ELSE j.started_at END
    FROM {{rows}} WHERE j.id = r.id AND j.state = r.was_state AND j.attempt = r.was_attempt
    RETURNING j.id, j.state, j.payload
    """,
)
_ENDED = _Part(
    "ended",
    "id uuid, was_state word, was_attempt int, state word, stop_reason word, failures int, preemptions int,"
    " overran bool, size word, ready_at bigint, started_at bigint, cpu_ms bigint, error text, result bytea,"
    " progress bytea, error_code text, hand_backs int",
    f"""
    UPDATE jobs j SET state = r.state, slot_id = NULL, stop_reason = r.stop_reason, failures = r.failures,
        preemptions = r.preemptions, overran = r.overran, size = r.size, ready_at = {from_ms("r.ready_at")},
        started_at = coalesce({from_ms("r.started_at")}, j.started_at),
        finished_at = CASE WHEN r.state <> 'queued' THEN {_NOW} END,
        bad_ending = nullif(nullif(r.state, 'queued'), 'completed'),
        cpu_ms = j.cpu_ms + r.cpu_ms, error = r.error, result = r.result, progress = r.progress,
        error_code = r.error_code, hand_backs = r.hand_backs
    FROM {{rows}} WHERE j.id = r.id AND j.state = r.was_state AND j.attempt = r.was_attempt
    RETURNING 1
    """,
)
_PLACE = "tenant_id bigint, type word, size word, rank int, enqueue_seq bigint"
# By row address: a queue that was empty when last analysed would tempt the planner to scan it for a join.
_TAKEN = _Part(
    "taken",
    _PLACE,
    """
    DELETE FROM queue WHERE ctid = ANY(ARRAY(
        SELECT (
            SELECT q.ctid FROM queue q WHERE (q.tenant_id, q.type, q.size, q.rank, q.enqueue_seq)
                = (r.tenant_id, r.type, r.size, r.rank, r.enqueue_seq)
        ) FROM {rows}
    ))
    """,
)
_QUEUED = _Part(
    "queued",
    f"{_PLACE}, job_id uuid",
    "INSERT INTO queue (tenant_id, type, size, rank, enqueue_seq, job_id) SELECT * FROM {rows}",
)
_DELAYED = _Part(
    "put_off",
    "job_id uuid, tenant_id bigint, ready_at bigint",
    f"INSERT INTO delayed (job_id, tenant_id, ready_at)"
    f" SELECT job_id, tenant_id, {from_ms('ready_at')} FROM {{rows}}",
)
_UNDELAYED = _Part(
    "undelayed", "job_id uuid", "DELETE FROM delayed WHERE job_id = ANY(ARRAY(SELECT * FROM {rows}))"
)
_SLOTS = _Part(
    "leased",
    "id bigint, job_id uuid, attempt int, tenant_id bigint, assigned_at bigint, started_at bigint,"
    " expires_at bigint, timeout_at bigint, stop_reason word, stop_asked_at bigint, cpu_ms bigint,"
    " image_digest text, progress bytea, booking json",
    f"""
    UPDATE slots s SET job_id = r.job_id, attempt = r.attempt, tenant_id = r.tenant_id,
        assigned_at = {from_ms("r.assigned_at")}, started_at = {from_ms("r.started_at")},
        expires_at = {from_ms("r.expires_at")}, timeout_at = {from_ms("r.timeout_at")},
        stop_reason = r.stop_reason, stop_asked_at = {from_ms("r.stop_asked_at")}, cpu_ms = r.cpu_ms,
        image_digest = r.image_digest, progress = r.progress, booking = r.booking
    FROM {{rows}} WHERE s.id = r.id
    """,
)
_ATTEMPTS = _Part(
    "attempted",
    "job_id uuid, attempt int, tenant_id bigint, assigned_at bigint, started_at bigint, finished_at bigint,"
    " cpu_ms bigint, charged_ms bigint, peak_memory_bytes bigint, exit_code int, cpu_sampled bool,"
    " outcome word, tier word, agent text, slot_size word, image_digest text, error text, error_code text",
    f"""
    INSERT INTO attempts (
        job_id, attempt, tenant_id, assigned_at, started_at, finished_at, cpu_ms, charged_ms,
        peak_memory_bytes, exit_code, cpu_sampled, outcome, tier, agent, slot_size, image_digest, error,
        error_code
    )
    SELECT job_id, attempt, tenant_id, {from_ms("assigned_at")}, {from_ms("started_at")},
        coalesce({from_ms("finished_at")}, {_NOW}), cpu_ms, charged_ms, peak_memory_bytes, exit_code,
        cpu_sampled, outcome, tier, agent, slot_size, image_digest, error, error_code
    FROM {{rows}}
    """,
)
_BILLED = _Part(
    "billed",
    "tenant_id bigint, ended_at bigint, type word, tier word, outcome word, attempts int, cpu_ms bigint,"
    " slot_ms bigint",
    f"""
    INSERT INTO usage_totals AS u (tenant_id, hour, type, tier, outcome, attempts, cpu_ms, slot_ms)
    SELECT tenant_id, {from_ms("(ended_at - ended_at % 3600000)")}, type, tier, outcome,
        sum(attempts), sum(cpu_ms), sum(slot_ms)
    FROM {{rows}} GROUP BY 1, 2, 3, 4, 5
    ON CONFLICT (tenant_id, hour, type, tier, outcome) DO UPDATE
    SET attempts = u.attempts + excluded.attempts, cpu_ms = u.cpu_ms + excluded.cpu_ms,
        slot_ms = u.slot_ms + excluded.slot_ms
    """,
)
_ACCOUNTS = _Part(
    "accounted",
    "tenant_id bigint, dequeued int, state json",
    """
    UPDATE accounts a SET dequeued = a.dequeued + r.dequeued, state = r.state
    FROM {rows} WHERE a.tenant_id = r.tenant_id
    """,
)
_BATCHES = _Part(
    "counted",
    "id uuid, ended int",
    f"""
    UPDATE batches b SET unfinished = b.unfinished - r.ended,
        finished_at = CASE WHEN b.unfinished = r.ended THEN {_NOW} END
    FROM {{rows}} WHERE b.id = r.id RETURNING b.tenant_id, b.id, b.unfinished
    """,
)
_EVENTS = _Part(
    "published",
    "tenant_id bigint, subject_id uuid, attempt int, type word",
    f"INSERT INTO events (tenant_id, subject_id, attempt, type, created_at) SELECT *, {_NOW} FROM {{rows}}",
)
_GROUPS = _Part(
    "grouped", "groups json", "UPDATE scheduler_state s SET groups = r.groups FROM {rows} WHERE s.id"
)
_RESTS = _Part(
    "rested", "rests text", "UPDATE scheduler_state s SET rests = r.rests::json FROM {rows} WHERE s.id"
)
_UNPARKED = _Part(
    "unparked",
    "id uuid, ready_at bigint",
    f"""
    UPDATE delayed d SET ready_at = {from_ms("r.ready_at")}
    FROM {{rows}} WHERE d.job_id = r.id AND d.ready_at > {from_ms("r.ready_at")}
    RETURNING d.job_id, d.ready_at
    """,
)
_MADE_DUE = _Part(
    "made_due",
    "id uuid",
    "UPDATE jobs j SET ready_at = u.ready_at FROM {rows}, unparked u WHERE j.id = r.id AND u.job_id = r.id",
)
_UNSTARTED = _Part(
    "unstarted",
    "id uuid",
    """
    UPDATE jobs j SET started_at = (SELECT max(started_at) FROM attempts WHERE job_id = j.id)
    FROM {rows} WHERE j.id = r.id
    """,
)
_CHANGES = _Part("logged", "body json", "INSERT INTO changes (body) SELECT * FROM {rows}")

_RESULTS = (
    (_MOVED, "SELECT count(*) FROM moved"),
    (_ENDED, "SELECT count(*) FROM ended"),
    (_MOVED, "SELECT array_agg((id::text, payload)) FROM moved WHERE state = 'assigned'"),
    (_BATCHES, "SELECT array_agg((tenant_id, id::text)) FROM counted WHERE unfinished = 0"),
    (_EVENTS, f"pg_notify('{Channel.EVENTS}', '')"),
)
"""What the statement returns of the parts that it has."""


@cache
def _statement(parts: tuple[_Part, ...], wake: bool) -> str:
    clauses, parameter = [], 3
    for part in parts:
        clauses.append(f"{part.name} AS ({part.sql.format(rows=part.columns.table('r', parameter))})")
        parameter += len(part.columns)
    results = (f"({sql})" if part in parts else "NULL" for part, sql in _RESULTS)
    notify = f"pg_notify('{Channel.WORK}', $2)" if wake else "$2::text"
    return f"WITH {', '.join(clauses)} SELECT {', '.join(results)}, {notify}, $1::bigint"


_encode = msgspec.json.Encoder().encode
_NO_LEASE = (None,) * 13


def encode(value: object) -> str:
    return _encode(value).decode()


@dataclass(slots=True)
class Writes:
    """Rows are in the order of their part's columns. A job or slot that changes twice is written once."""

    stored: dict[str, tuple[State, int]] = field(default_factory=dict)
    """The state and attempt that each changed job's row must still have."""
    moved: dict[str, Lease] = field(default_factory=dict)
    ended: list[Row] = field(default_factory=list)
    slots: dict[int, Lease | None] = field(default_factory=dict)
    queued: list[Job] = field(default_factory=list)
    taken: list[LaneChange] = field(default_factory=list)
    delayed: list[Job] = field(default_factory=list)
    undelayed: list[Row] = field(default_factory=list)
    attempts: list[Row] = field(default_factory=list)
    billed: list[Row] = field(default_factory=list)
    dequeued: dict[int, int] = field(default_factory=dict)
    batches: Counter[str] = field(default_factory=Counter)
    events: list[Row] = field(default_factory=list)
    rests: str | None = None
    unparked: dict[str, int] = field(default_factory=dict)
    unstarted: list[Row] = field(default_factory=list)
    """Jobs that were handed back after their leave to start, so that this start was none."""
    fleet_changed: bool = False
    wake: bool = False
    """Another dispatcher may now have work to do, or something to tell an agent."""

    async def store(
        self, connection: Connection, now_ms: int, origin: str, accounts: Sequence[Row], groups: str | None
    ) -> dict[str, bytes]:
        """Write everything, and return each newly assigned job's payload."""
        change = Change(
            lanes=[job.place for job in self.queued],
            taken=self.taken,
            accounts=[account[0] for account in accounts],
            slots=list(self.slots),
            fleet=self.fleet_changed,
            rests=self.rests is not None,
        )
        rows: dict[_Part, Collection[Row]] = {
            _MOVED: [self._moved_row(lease) for lease in self.moved.values()],
            _ENDED: self.ended,
            _TAKEN: self.taken,
            _QUEUED: [(*job.place, job.id) for job in self.queued],
            _DELAYED: [(job.id, job.tenant, job.ready_at_ms) for job in self.delayed],
            _UNDELAYED: self.undelayed,
            _SLOTS: [_slot_row(slot_id, lease) for slot_id, lease in self.slots.items()],
            _ATTEMPTS: self.attempts,
            _BILLED: self.billed,
            _ACCOUNTS: accounts,
            _BATCHES: self.batches.items(),
            _EVENTS: self.events,
            _GROUPS: [(groups,)] if groups else [],
            _CHANGES: [(encode(change),)] if change != Change() else [],
        }
        written = await _execute(connection, now_ms, origin, self.wake, rows)
        # These have statements of their own, since the one above may have written the same rows.
        if self.unstarted:
            await _execute(connection, now_ms, origin, False, {_UNSTARTED: self.unstarted})
        if self.rests is not None:
            later: dict[_Part, Collection[Row]] = {
                _RESTS: [(self.rests,)],
                _UNPARKED: self.unparked.items(),
                _MADE_DUE: [(job_id,) for job_id in self.unparked],
            }
            await _execute(connection, now_ms, origin, True, later)
        if written is None:
            return {}
        moved, ended, assigned, finished_batches, *_ = written
        if (moved or 0) + (ended or 0) != len(self.stored):
            raise UnavailableError("a job's row was changed outside the scheduler lock; the round was undone")
        if finished_batches:
            # In a statement of their own, so that they follow the events of their last jobs.
            events = [(tenant, batch_id, 0, "batch.completed") for tenant, batch_id in finished_batches]
            await _execute(connection, now_ms, origin, False, {_EVENTS: events})
        return dict(assigned or ())

    def _moved_row(self, lease: Lease) -> Row:
        job = lease.job
        return job.id, *self.stored[job.id], job.state, job.attempt, lease.slot_id, lease.stop


def _slot_row(slot_id: int, lease: Lease | None) -> Row:
    if lease is None:
        return slot_id, *_NO_LEASE
    job = lease.job
    return (
        *(slot_id, job.id, job.attempt, job.tenant),
        *(lease.assigned_at_ms, lease.started_at_ms, lease.expires_at_ms, lease.timeout_at_ms),
        *(lease.stop, lease.stop_asked_at_ms, lease.cpu_ms, lease.image_digest, lease.progress),
        encode(lease.booking),
    )


async def _execute(
    connection: Connection, now_ms: int, origin: str, wake: bool, rows: dict[_Part, Collection[Row]]
) -> Any:
    parts = tuple(part for part in rows if rows[part])
    if not parts:
        return None
    columns = [column for part in parts for column in part.columns.arguments(rows[part])]
    return await connection.fetchrow(_statement(parts, wake), now_ms, origin, *columns)
