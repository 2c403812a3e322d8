"""What must be true of the database at every commit. `fairshare check` runs these."""

from dataclasses import dataclass

import msgspec

from fairshare.core.model import Group
from fairshare.store.database import Connection, transaction
from fairshare.store.policy import load_catalog

_EXAMPLES = 5
_TIMEOUT_SECONDS = 3_600

_FINAL_EVENTS = "('job.completed', 'job.failed', 'job.cancelled', 'job.timed_out')"

_ALL_ATTEMPTS = """(
    SELECT job_id, attempt, tenant_id, assigned_at, finished_at FROM attempts
    UNION ALL SELECT job_id, attempt, tenant_id, assigned_at, 'infinity' FROM slots WHERE job_id IS NOT NULL
)"""

INVARIANTS = {
    "a queued job waits in exactly one place, and no other job does": """
        SELECT 'job ' || coalesce(j.id, w.job_id)
        FROM (SELECT * FROM jobs WHERE state = 'queued') j
        FULL JOIN (
            SELECT job_id, count(*) AS places, min(lane) AS lane FROM (
                SELECT job_id, concat_ws(' ', tenant_id, type, size, -rank, enqueue_seq) AS lane FROM queue
                UNION ALL SELECT job_id, NULL FROM delayed
            ) w GROUP BY job_id
        ) w ON w.job_id = j.id
        WHERE j.id IS NULL OR w.places IS DISTINCT FROM 1
            OR w.lane <> concat_ws(' ', j.tenant_id, j.type, j.size, j.priority, j.enqueue_seq)
    """,
    "an assigned or running job holds exactly one lease, for its current attempt": """
        SELECT 'job ' || coalesce(j.id, s.job_id)
        FROM (SELECT * FROM jobs WHERE slot_id IS NOT NULL) j
        FULL JOIN (SELECT * FROM slots WHERE job_id IS NOT NULL) s ON s.id = j.slot_id
        WHERE (j.id, j.attempt, j.tenant_id, j.state = 'running', j.stop_reason)
            IS DISTINCT FROM (s.job_id, s.attempt, s.tenant_id, s.started_at IS NOT NULL, s.stop_reason)
    """,
    # Events are pruned oldest first, so a job that is newer than the oldest kept has all of its own.
    "an ended job has exactly one final event, which is its last and names its state": f"""
        SELECT 'job ' || j.id FROM jobs j
        LEFT JOIN (
            SELECT subject_id, count(*) FILTER (WHERE type IN {_FINAL_EVENTS}) AS finals,
                (array_agg(type ORDER BY id DESC))[1] AS last
            FROM events GROUP BY subject_id
        ) e ON e.subject_id = j.id
        WHERE (
                e.last IS NOT NULL OR (SELECT pruned_through = 0 FROM outbox)
                OR j.created_at > (SELECT min(created_at) + '1 minute' FROM events)
            )
            AND (e.finals, replace(e.last, 'cancel_requested', 'running'))
                IS DISTINCT FROM ((j.finished_at IS NOT NULL)::int, 'job.' || j.state)
    """,
    "every attempt has one row": f"""
        SELECT 'job ' || coalesce(j.id, a.job_id) FROM jobs j
        FULL JOIN (SELECT job_id, count(*), max(attempt) FROM {_ALL_ATTEMPTS} a GROUP BY 1) a
            ON a.job_id = j.id
        WHERE (j.attempt, j.attempt) IS DISTINCT FROM (coalesce(a.count, 0), coalesce(a.max, 0))
    """,
    "a job's attempts never overlap": f"""
        SELECT format('job %s attempt %s', job_id, attempt) FROM (
            SELECT *, lag(finished_at) OVER (PARTITION BY job_id ORDER BY attempt) AS previous_ended_at
            FROM {_ALL_ATTEMPTS} a
        ) a WHERE assigned_at < previous_ended_at
    """,
    "a job's failures are its failed and lost attempts, and only a completed job has a completed one": """
        SELECT 'job ' || j.id FROM jobs j
        LEFT JOIN (
            SELECT job_id, count(*) FILTER (WHERE outcome IN ('failed', 'lost')) AS failures,
                count(*) FILTER (WHERE outcome = 'completed') AS completions
            FROM attempts GROUP BY 1
        ) a ON a.job_id = j.id
        WHERE j.failures <> coalesce(a.failures, 0) OR j.failures > j.max_attempts
            OR coalesce(a.completions, 0) <> (j.state = 'completed')::int
    """,
    # Earlier caps are not recorded, and a round under way at a change still uses the old one.
    "no attempt began beyond its tenant's cap, since that last changed": f"""
        WITH capped AS (
            SELECT t.id, t.name,
                coalesce(t.max_running, ($1::json ->> t.tier)::int) AS cap,
                CASE WHEN greatest(t.changed_at, p.changed_at) > t.created_at
                    THEN greatest(t.changed_at, p.changed_at) + interval '15 seconds'
                    ELSE '-infinity' END AS since
            FROM tenants t, policy p
        ),
        steps AS (
            SELECT tenant_id, at, step, sum(step) OVER (PARTITION BY tenant_id ORDER BY at, step) AS held
            FROM {_ALL_ATTEMPTS} a, LATERAL (VALUES (assigned_at, 1), (finished_at, -1)) s (at, step)
        )
        SELECT format('tenant %s held %s of %s at %s', name, held, cap, at)
        FROM steps JOIN capped ON capped.id = tenant_id WHERE step = 1 AND at >= since AND held > cap
    """,
    "a tenant's queue length equals its queued jobs": """
        SELECT 'tenant ' || t.name FROM tenants t
        LEFT JOIN admissions s ON s.tenant_id = t.id LEFT JOIN accounts a ON a.tenant_id = t.id
        LEFT JOIN (SELECT tenant_id, count(*) FROM jobs WHERE state = 'queued' GROUP BY 1) q
            ON q.tenant_id = t.id
        WHERE s.submitted - a.dequeued IS DISTINCT FROM coalesce(q.count, 0)
    """,
    "a tenant's cap units equal its leases": """
        SELECT format('tenant %s in group %s', (SELECT name FROM tenants WHERE id = tenant_id), size)
        FROM (
            SELECT tenant_id, key AS size, value::int AS held FROM accounts, json_each_text(state -> 'held')
        ) a
        FULL JOIN (
            SELECT tenant_id, booking ->> 'group' AS size, count(*) FROM slots
            WHERE job_id IS NOT NULL GROUP BY 1, 2
        ) s USING (tenant_id, size)
        WHERE coalesce(a.held, 0) <> coalesce(s.count, 0)
    """,
    "a group's busy slots equal its leases": """
        SELECT 'group ' || size
        FROM (SELECT key AS size, (value ->> 'busy')::int AS busy FROM scheduler_state, json_each(groups)) g
        FULL JOIN (
            SELECT booking ->> 'group' AS size, count(*) FROM slots WHERE job_id IS NOT NULL GROUP BY 1
        ) s USING (size)
        WHERE coalesce(g.busy, 0) <> coalesce(s.count, 0)
        UNION ALL SELECT 'scheduler_state has no row' WHERE NOT EXISTS (SELECT FROM scheduler_state)
    """,
    "a batch's counter equals its unfinished jobs": """
        SELECT 'batch ' || coalesce(b.id, j.batch_id) FROM batches b
        FULL JOIN (
            SELECT batch_id, count(*) FROM jobs WHERE batch_id IS NOT NULL AND finished_at IS NULL GROUP BY 1
        ) j ON j.batch_id = b.id
        WHERE b.unfinished IS DISTINCT FROM coalesce(j.count, 0)
    """,
    # A total outlives its attempts, so where some were erased it can only be at least their sum.
    "billing totals equal the attempts": """
        SELECT format('tenant %s, type %s, %s', (SELECT name FROM tenants WHERE id = tenant_id), type, hour)
        FROM (
            SELECT a.tenant_id, date_trunc('hour', a.finished_at, 'UTC') AS hour, j.type, a.tier, a.outcome,
                count(*) AS attempts, sum(a.cpu_ms) AS cpu_ms,
                sum(greatest(0, round(extract(epoch FROM a.finished_at - a.started_at) * 1000))) AS slot_ms
            FROM attempts a JOIN jobs j ON j.id = a.job_id WHERE a.started_at IS NOT NULL
            GROUP BY 1, 2, 3, 4, 5
        ) a FULL JOIN usage_totals u USING (tenant_id, hour, type, tier, outcome)
        WHERE u.attempts IS NULL OR u.attempts < a.attempts OR u.cpu_ms < a.cpu_ms OR u.slot_ms < a.slot_ms
            OR (u.attempts = a.attempts AND (u.cpu_ms, u.slot_ms) <> (a.cpu_ms, a.slot_ms))
            OR u.attempts > coalesce(a.attempts, 0) AND tenant_id IN (
                SELECT tenant_id FROM admissions s
                WHERE submitted = (SELECT count(*) FROM jobs WHERE tenant_id = s.tenant_id)
            )
    """,
}
"""Each query names what breaks its rule. `$1`, where used, is a JSON object of the tiers' caps."""

CLOCKS_ADVANCE = "a group's virtual clock never goes back"
RULES = [*INVARIANTS, CLOCKS_ADVANCE]


@dataclass(frozen=True, slots=True)
class Violation:
    invariant: str
    count: int
    examples: list[str]


async def clocks(connection: Connection) -> dict[str, int]:
    groups = msgspec.json.decode(
        await connection.fetchval("SELECT groups FROM scheduler_state") or "{}", type=dict[str, Group]
    )
    return {size: group.clock for size, group in groups.items()}


async def violations(connection: Connection, earlier_clocks: dict[str, int] | None = None) -> list[Violation]:
    """Reads one snapshot and locks nothing, so it is safe on a live system. It scans every table.

    Clocks are compared with `earlier_clocks`, or else with what they were just before the snapshot.
    """
    earlier_clocks = earlier_clocks or await clocks(connection)
    begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0"
    async with transaction(connection, begin):
        return await violations_in_snapshot(connection, earlier_clocks)


async def violations_in_snapshot(connection: Connection, earlier_clocks: dict[str, int]) -> list[Violation]:
    found = []
    tiers = (await load_catalog(connection)).policy.tiers
    tier_caps = {name: tier.max_running for name, tier in tiers.items()}
    for invariant, sql in INVARIANTS.items():
        rows = await connection.fetch(
            f"SELECT *, count(*) OVER () FROM ({sql}) broken LIMIT {_EXAMPLES}",
            *([msgspec.json.encode(tier_caps).decode()] if "$1" in sql else []),
            timeout=_TIMEOUT_SECONDS,
        )
        if rows:
            found.append(Violation(invariant, rows[0][1], [row[0] for row in rows]))
    now = await clocks(connection)
    if behind := [f"group {size}" for size, clock in earlier_clocks.items() if now.get(size, 0) < clock]:
        found.append(Violation(CLOCKS_ADVANCE, len(behind), behind))
    return found
