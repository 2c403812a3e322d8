"""Why a job waits, and when it should start."""

from dataclasses import dataclass
from datetime import datetime

from fastapi import APIRouter

from fairshare.core.lifecycle import Outcome, State
from fairshare.core.usage import usage_ms
from fairshare.errors import ConflictError
from fairshare.pool import Contender, Pool, read_contenders
from fairshare.store import standing
from fairshare.store.job_search import search_snapshot
from fairshare.store.standing import Subject
from fairshare_api.auth import CurrentTenant, Db
from fairshare_api.insight.queued import Place, Reason
from fairshare_api.parameters import Id, from_epoch_ms
from fairshare_api.routes.jobs import no_such_job
from fairshare_api.state import Api

router = APIRouter(prefix="/v1", tags=["jobs"])

_LONGEST_WAIT_MS = 100 * 365 * 86_400_000

_SENTENCES = {
    Reason.TENANT_PAUSED: "The tenant is paused.",
    Reason.TYPE_PAUSED: "The job type {type} is paused.",
    Reason.RUN_AT: "It is not due until {ready_at}.",
    Reason.BACKOFF: "Its last attempt failed, and it waits until {ready_at} to try again.",
    Reason.NO_SLOT_OF_SIZE: "No worker that takes jobs has a slot of size {size} or larger.",
    Reason.CANNOT_START: "It cannot start: {fault}. It stays queued, and is tried again.",
    Reason.CAP_REACHED: "The tenant is at its limit of {max_running} running at once.",
    Reason.INFLIGHT_CAP_REACHED: "It would take the tenant past its limit of CPU seconds in flight.",
    Reason.OWN_JOBS_AHEAD: "It is behind {ahead} of the tenant's own jobs.",
    Reason.SLOTS_BUSY: "Every slot that fits it is busy.",
    Reason.HEADROOM: "The last free slots are kept for tenants that hold none.",
    Reason.EXPRESS_ONLY: "The only free slots are express slots, which take shorter jobs.",
    Reason.NEXT: "Nothing holds it back; it is about to get a slot.",
    Reason.STARTING: "It has a slot, and its image and container are being prepared.",
    Reason.RUNNING: "It is running.",
    Reason.ENDED: "It has ended as {state}.",
}
_REQUEUES = {
    Outcome.PREEMPTED: "Its last attempt was preempted, to give a waiting tenant its share.",
    Outcome.ESCALATED: "Its last attempt ran out of memory or CPU time, so it moved up to size {size}.",
    Outcome.OVERRUN: "Its last attempt ran too long for an express slot, so it needs an ordinary one.",
    Outcome.DRAINED: "Its last attempt was stopped because its worker shut down.",
    Outcome.LOST: "Its last attempt was lost with its worker.",
}
_SOME_WORKERS = "Some workers cannot start jobs of type {type}: {fault}."
_HANDED_BACK = "Its last attempt could not start: {fault}. It waits until {ready_at} to try again."


@dataclass
class Explanation:
    """`reason` is the first of `reasons`. The weights, usage, counts and limit are the tenant's own.

    `fault` is what is broken, while that keeps the job from every worker or made it back off.
    """

    id: str
    state: State
    reason: Reason
    reasons: list[Reason]
    message: str
    requeued_after: Outcome | None
    jobs_ahead: int
    jobs_ahead_is_exact: bool
    estimated_start: datetime | None
    estimated_wait_seconds: float | None
    tier: str
    weight: float
    base_weight: float
    usage_cpu_seconds: float
    running: int
    queued: int
    max_running: int | None
    fault: str | None


@router.get("/jobs/{job_id}/explain")
async def explain_job(job_id: Id, api: Api, tenant: CurrentTenant, db: Db) -> Explanation:
    """The estimates are null unless the job is queued and nothing but time stands in its way."""
    pool = await api.pools.pool()
    async with db.connection() as connection, search_snapshot(connection):
        subject = await standing.read_subject(connection, tenant.id, job_id)
        if subject is None:
            raise no_such_job(job_id)
        own = (await read_contenders(connection, pool, [tenant.id])).get(tenant.id)
        lanes = (
            await standing.read_own_lanes(connection, subject.job) if subject.state is State.QUEUED else []
        )
    if own is None or subject.job.type not in pool.rules.types:
        # Its type or tier was defined a moment ago, through another replica.
        if await api.directory.fresh_catalog() is pool.catalog:
            raise ConflictError("the job's type or its tenant's tier is not defined")
        return await explain_job(job_id, api, tenant, db)
    return _explanation(pool, own, subject, Place(pool, own, subject, lanes))


def _explanation(pool: Pool, tenant: Contender, subject: Subject, place: Place) -> Explanation:
    job, wait_ms = subject.job, None
    if subject.state is State.QUEUED:
        reasons, wait_ms = list(place.reasons()) or [Reason.NEXT], place.wait_ms()
    else:
        live = {State.ASSIGNED: Reason.STARTING, State.RUNNING: Reason.RUNNING}
        reasons = [live.get(subject.state, Reason.ENDED)]
    requeued_after = None if Reason.ENDED in reasons else subject.last_outcome
    sentences = [_SENTENCES[reason] for reason in reasons]
    if requeued_after in _REQUEUES:
        sentences.append(_REQUEUES[requeued_after])
    fault = place.fault() if subject.state is State.QUEUED else None
    is_held_by_fault = Reason.CANNOT_START in reasons
    if Reason.BACKOFF in reasons and requeued_after is Outcome.UNSTARTED:
        fault, is_held_by_fault = subject.last_error, True
        sentences[reasons.index(Reason.BACKOFF)] = _HANDED_BACK
    elif fault and not is_held_by_fault:
        sentences.append(_SOME_WORKERS)
    message = " ".join(sentences).format(
        fault=(fault or "").rstrip("."),
        type=job.type,
        size=job.size,
        state=subject.state,
        ready_at=f"{from_epoch_ms(job.ready_at_ms):%Y-%m-%d %H:%M:%S} UTC",
        max_running=tenant.terms.max_running,
        ahead=f"{'' if place.counted_all else 'about '}{place.jobs_ahead:,}",
    )
    whole_ms = None if wait_ms is None else round(min(wait_ms, _LONGEST_WAIT_MS))
    return Explanation(
        id=job.id,
        state=subject.state,
        reason=reasons[0],
        reasons=reasons,
        message=message,
        requeued_after=requeued_after,
        jobs_ahead=place.jobs_ahead,
        jobs_ahead_is_exact=place.counted_all,
        estimated_start=None if whole_ms is None else from_epoch_ms(subject.now_ms + whole_ms),
        estimated_wait_seconds=None if whole_ms is None else whole_ms / 1_000,
        tier=tenant.tier,
        weight=tenant.weight_now,
        base_weight=tenant.base_weight,
        usage_cpu_seconds=usage_ms(pool.rules, tenant.account, subject.now_ms) / 1_000,
        running=tenant.running,
        queued=tenant.queued,
        max_running=tenant.terms.max_running,
        fault=fault if is_held_by_fault else None,
    )
