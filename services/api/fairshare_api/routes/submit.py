"""Making jobs: one, a batch, or another go at one that has ended."""

import re
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response

from fairshare.config.policy import KIB
from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.errors import ConflictError, FairshareError, InvalidError
from fairshare.monitoring import tracing
from fairshare.store.jobs import NULL, Job
from fairshare.store.policy import Catalog
from fairshare.store.submit import Accepted, JobSpec, Repeated, Submission, batch_job_ids, find_keys
from fairshare.store.tenants import Tenant
from fairshare_api.auth import CurrentTenant, Db, caller_of
from fairshare_api.bodies import decode_body, reply
from fairshare_api.job_requests import NewBatch, NewJob, allowed_sizes, fingerprint
from fairshare_api.openapi import content
from fairshare_api.parameters import Id, from_epoch_ms
from fairshare_api.problems import RefusedError, too_large
from fairshare_api.routes.jobs import require_job
from fairshare_api.state import Api, ApiState

router = APIRouter(prefix="/v1", tags=["jobs"])

_MAX_BYTES_BESIDE_PAYLOAD = 64 * KIB
_KEY = re.compile(rb"[ -~]{1,255}")
_TRACEPARENT = re.compile(rb"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_JOB = msgspec.json.Decoder(NewJob)
_BATCH = msgspec.json.Decoder(NewBatch)

_KEY_HEADER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Makes a repeat safe. Unique for each tenant, and kept as long as the job.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}


class NewBatchReply(msgspec.Struct):
    id: str
    job_ids: list[str]


def _documented(made: type, body: type | None = None) -> dict[str, Any]:
    extra: dict[str, Any] = {"parameters": [_KEY_HEADER]}
    if body:
        extra["requestBody"] = {"required": True, **content(body)}
    responses = {
        201: {"description": "Stored.", **content(made)},
        200: {"description": "A repeat of an earlier request with this key.", **content(made)},
    }
    return {"status_code": 201, "responses": responses, "openapi_extra": extra}


@router.post("/jobs", **_documented(Job, NewJob))
async def submit_job(request: Request) -> Response:
    api, body = request.scope["fairshare.state"], request.scope["fairshare.body"]
    limit = api.directory.catalog.policy.limits.max_payload_bytes
    if len(body) > limit + _MAX_BYTES_BESIDE_PAYLOAD:
        raise too_large(f"the request has {len(body)} bytes; the limit for a payload is {limit}")
    return await _make_job(request, decode_body(_JOB, body), body, retry_of=None)


@router.post("/batches", **_documented(NewBatchReply, NewBatch))
async def submit_batch(request: Request) -> Response:
    """All of the jobs are accepted, or none. `job_ids` is in the order of `jobs`."""
    api, body = request.scope["fairshare.state"], request.scope["fairshare.body"]
    jobs, limit = decode_body(_BATCH, body).jobs, api.directory.catalog.policy.limits.max_batch_jobs
    if len(jobs) > limit:
        raise too_large(f"the batch has {len(jobs)} jobs; the limit is {limit}")
    _, verdict = await _submit(request, jobs, body, is_batch=True)
    if isinstance(verdict, Accepted):
        return reply(NewBatchReply(str(verdict.batch_id), verdict.job_ids), 201)
    return reply(NewBatchReply(verdict.subject_id, batch_job_ids(verdict.subject_id, len(jobs))))


@router.post("/jobs/{job_id}/retry", **_documented(Job))
async def retry_job(job_id: Id, request: Request, api: Api, tenant: CurrentTenant, db: Db) -> Response:
    """Make a new job like one that has ended. Its `retry_of` names the old one."""
    job = await require_job(db, tenant.id, job_id)
    if job.state not in FINAL_STATES:
        raise ConflictError(f"the job is {job.state}; only one that has ended can be retried")
    return await _make_job(request, again(job, api.directory.catalog), job_id.encode(), retry_of=job_id)


SHORTCUTS = {"/v1/jobs": submit_job, "/v1/batches": submit_batch}


def again(job: Job, catalog: Catalog) -> NewJob:
    """The same request, brought within what its type allows now."""
    new = NewJob(job.type, job.payload, None, job.est_cpu_seconds, priority=job.priority, labels=job.labels)
    new.start_within_seconds = job.start_within_seconds
    if job_type := catalog.job_types.get(job.type):
        new.size = job.size if job.size in allowed_sizes(catalog, job_type) else job_type.size_limit
        new.timeout_seconds = min(job.timeout_seconds, job_type.timeout_seconds)
        new.max_attempts = min(job.max_attempts, job_type.max_attempts)
    return new


async def _make_job(request: Request, job: NewJob, body: bytes, retry_of: str | None) -> Response:
    submission, verdict = await _submit(request, [job], body, retry_of=retry_of)
    caller = caller_of(request)
    tenant = caller.require_tenant()
    if isinstance(verdict, Repeated):
        return reply(await require_job(caller.allowance, tenant.id, verdict.subject_id))
    return reply(_just_made(job, submission.jobs[0], tenant, verdict), 201)


async def _submit(
    request: Request, jobs: list[NewJob], body: bytes, *, is_batch: bool = False, retry_of: str | None = None
) -> tuple[Submission, Accepted | Repeated]:
    api: ApiState = request.scope["fairshare.state"]
    tenant = caller_of(request).require_tenant()
    submission = api.submitter.submission(tenant, [])
    submission.is_batch = is_batch
    _read_headers(request.scope["fairshare.headers"], body, submission)
    span, submission.traceparent = tracing.begin("submit", submission.traceparent)
    if span is None:
        return submission, await _check_and_store(request, tenant, jobs, submission, retry_of)
    with span:
        span.attributes = {"tenant": tenant.name, "jobs": len(jobs)}
        verdict = await _check_and_store(request, tenant, jobs, submission, retry_of)
        made = verdict.batch_id or verdict.job_ids[0] if isinstance(verdict, Accepted) else verdict.subject_id
        span.attributes["batch" if is_batch else "job"] = made
    return submission, verdict


async def _check_and_store(
    request: Request, tenant: Tenant, jobs: list[NewJob], submission: Submission, retry_of: str | None
) -> Accepted | Repeated:
    api: ApiState = request.scope["fairshare.state"]
    checker = await api.submitter.checker(jobs)
    verdict: Accepted | Repeated
    try:
        for job in jobs:
            submission.jobs.append(checker.check(job, tenant.plan.tier, retry_of))
    except (InvalidError, RefusedError) as error:
        verdict = await _repeat_or_raise(request, submission, error)
    else:
        verdict = await api.submitter.submit(submission)
    if isinstance(verdict, Repeated) and verdict.fingerprint != submission.fingerprint:
        raise RefusedError(422, "key_reused", "this Idempotency-Key was used for a different request")
    return verdict


def _read_headers(headers: dict[bytes, bytes], body: bytes, submission: Submission) -> None:
    if (key := headers.get(b"idempotency-key")) is not None:
        if not _KEY.fullmatch(key):
            raise InvalidError("an Idempotency-Key is 1 to 255 printable ASCII characters")
        submission.key, submission.fingerprint = key.decode(), fingerprint(body)
    if (traceparent := headers.get(b"traceparent")) and _TRACEPARENT.fullmatch(traceparent):
        submission.traceparent = traceparent.decode()


async def _repeat_or_raise(request: Request, submission: Submission, error: FairshareError) -> Repeated:
    """A request that was accepted stays so, although its type or tier may have changed since."""
    if submission.key:
        async with caller_of(request).allowance.connection() as connection:
            for earlier in (await find_keys(connection, [(submission.tenant_id, submission.key)])).values():
                return earlier
    if submission.is_batch:
        error.args = (f"jobs[{len(submission.jobs)}]: {error}",)
    raise error


def _just_made(job: NewJob, spec: JobSpec, tenant: Tenant, accepted: Accepted) -> Job:
    """Saves reading back what was just written."""
    return Job(
        id=accepted.job_ids[0],
        tenant=tenant.name,
        type=spec.type,
        size=spec.size,
        state=State.QUEUED,
        attempt=0,
        failures=0,
        max_attempts=spec.max_attempts,
        cancel_requested=False,
        priority=spec.priority,
        est_cpu_seconds=None if spec.declared_ms is None else spec.declared_ms / 1_000,
        timeout_seconds=spec.timeout_ms / 1_000,
        start_within_seconds=None if spec.start_within_ms is None else spec.start_within_ms / 1_000,
        cpu_seconds=0.0,
        batch_id=None,
        retry_of=spec.retry_of,
        error=None,
        error_code=None,
        created_at=accepted.created_at,
        run_at=None if spec.run_at_ms is None else from_epoch_ms(spec.run_at_ms),
        started_at=None,
        finished_at=None,
        labels=job.labels or {},
        payload=job.payload,
        progress=NULL,
        result=NULL,
    )
