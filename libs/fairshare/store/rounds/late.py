"""Bills the CPU time of an attempt that reports after its lease has ended. Its job does not change."""

from collections.abc import Mapping

from fairshare.core.lifecycle import Outcome
from fairshare.store.database import to_ms
from fairshare.store.rounds.round import Round


async def bill_late(round_: Round, claims: Mapping[tuple[str, int, str], int]) -> None:
    """`claims` maps a job, an attempt and the reporting agent to the CPU time that it reports.

    Only the excess over the attempt's stored figure counts, so a repeated report adds nothing.
    """
    if not claims:
        return
    await round_.flush()
    rows = await round_.connection.fetch(
        f"""
        SELECT a.job_id, a.attempt, a.agent, a.tenant_id, j.type, a.tier, a.outcome, a.slot_size, a.cpu_ms,
            a.charged_ms, {to_ms("a.started_at")} AS started_at_ms, {to_ms("a.finished_at")} AS finished_at_ms
        FROM unnest($1::uuid[], $2::bigint[], $3::text[]) AS c (job_id, attempt, agent)
        JOIN attempts a USING (job_id, attempt, agent) JOIN jobs j ON j.id = a.job_id
        WHERE a.started_at IS NOT NULL
        """,
        *zip(*claims, strict=True),
    )
    await round_.cache.load_tenants(round_.connection, {row["tenant_id"] for row in rows})
    for row in rows:
        tenant, wall_ms = row["tenant_id"], max(0, row["finished_at_ms"] - row["started_at_ms"])
        cpu_ms = round_.scheduler.clamp_cpu(row["slot_size"], claims[row[0], row[1], row[2]], wall_ms)
        if cpu_ms <= row["cpu_ms"]:
            continue
        uncharged_ms = 0 if row["outcome"] == Outcome.PREEMPTED else max(0, cpu_ms - row["charged_ms"])
        round_.scheduler.charge_late(tenant, uncharged_ms, round_.now_ms)
        kind = row["type"], row["tier"], row["outcome"]
        round_.bill(tenant, row["finished_at_ms"], kind, (0, cpu_ms - row["cpu_ms"], 0))
        await round_.connection.execute(
            "UPDATE attempts SET cpu_ms = $3, charged_ms = charged_ms + $4"
            " WHERE job_id = $1 AND attempt = $2",
            *(row["job_id"], row["attempt"], cpu_ms, uncharged_ms),
        )
