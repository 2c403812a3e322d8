"""Checks submits and commits those that arrive together in one statement."""

from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

from fairshare.errors import NotFoundError
from fairshare.store.database import Database
from fairshare.store.submit import Accepted, JobSpec, Refusal, Repeated, Submission, Verdict, submit
from fairshare.store.tenants import Tenant
from fairshare_api import metrics
from fairshare_api.batcher import Batcher
from fairshare_api.directory import Directory
from fairshare_api.job_requests import Checker, NewJob
from fairshare_api.problems import RefusedError

_JOB_BYTES = 1_024
"""The payload that takes Postgres about as long to store as one more job does."""
_GROUP_JOBS = 2_000
_QUEUE_FULL_RETRY_SECONDS = 5


class Submitter:
    def __init__(self, database: Database, directory: Directory) -> None:
        self._database = database
        self._directory = directory
        self._checker = Checker(directory.catalog)
        # Apart, so that a single job never waits for other tenants' batches.
        self._small = Batcher(partial(self._commit, wait=False), _weigh, _GROUP_JOBS)
        # Recording a retry can wait for an erasure of the old job.
        self._retries = Batcher(partial(self._commit, wait=False), _weigh, _GROUP_JOBS)
        # One for each tenant whose row is held, as by its own batch.
        self._held: WeakValueDictionary[int, Batcher[Submission, Verdict | None]] = WeakValueDictionary()
        # Large groups are bound by Postgres's CPU, not by the commit, so a second core is worth having.
        self._large = Batcher(self._commit, _weigh, _GROUP_JOBS // 2, groups=2)

    async def checker(self, jobs: Sequence[NewJob]) -> Checker:
        """One whose catalog has these jobs' types, if they exist."""
        catalog = self._directory.catalog
        if not all(job.type in catalog.job_types for job in jobs):
            catalog = await self._directory.fresh_catalog()
        if self._checker.catalog is not catalog:
            self._checker = Checker(catalog)
        return self._checker

    def submission(self, tenant: Tenant, jobs: list[JobSpec]) -> Submission:
        limit = tenant.plan.max_queued or self._directory.catalog.policy.limits.max_queued
        return Submission(tenant.id, limit, jobs)

    async def submit(self, submission: Submission) -> Accepted | Repeated:
        is_small = _weigh(submission) < _GROUP_JOBS // 20
        batcher = self._retries if submission.retry_of else self._small
        verdict = await batcher(submission) if is_small else None
        while verdict is None:
            batcher = self._of_held(submission.tenant_id) if is_small else self._large
            verdict = await batcher(submission)
        if verdict is Refusal.TENANT_DELETED:
            raise NotFoundError("the tenant has been deleted")
        if verdict is Refusal.QUEUE_FULL:
            count, limit = len(submission.jobs), submission.max_queued
            code, what = "queue_full", "this would pass"
            if count > limit:
                code, what = "queue_too_small", f"a batch of {count} jobs can never fit"
            detail = f"{what} the tenant's limit of {limit} queued jobs"
            raise RefusedError(429, code, detail, _QUEUE_FULL_RETRY_SECONDS)
        return verdict

    def _of_held(self, tenant_id: int) -> Batcher[Submission, Verdict | None]:
        return self._held.setdefault(tenant_id, Batcher(self._commit, _weigh, _GROUP_JOBS))

    async def _commit(self, submissions: list[Submission], *, wait: bool = True) -> list[Verdict | None]:
        async with self._database.connection() as connection:
            verdicts = await submit(connection, submissions, wait=wait)
        metrics.SUBMITTED.values[()] += sum(len(v.job_ids) for v in verdicts if isinstance(v, Accepted))
        return verdicts


def _weigh(submission: Submission) -> int:
    return sum(1 + len(job.payload) // _JOB_BYTES + len(job.labels or "") // 64 for job in submission.jobs)
