"""The clients, as coroutines. `synchronous.py` offers the same methods blocking."""

import time
from collections.abc import AsyncGenerator, Iterable
from datetime import date
from http import HTTPStatus
from typing import Any, Unpack

import httpx
import msgspec

from fairshare.backoff import backoff_seconds
from fairshare.client.admin_models import JobType, Key, NewKey, Overview, Plan, Tenant, Worker
from fairshare.client.errors import WaitTimeoutError
from fairshare.client.models import Batch, Job, JobOptions, JobTypeOffer, NewBatch, NewJob
from fairshare.client.scope import AsyncScope, deadline_in
from fairshare.client.session import Page, Session, segment
from fairshare.client.settings import RETRY_SECONDS, TIMEOUT_SECONDS, new_session
from fairshare.client.streams import DownloadReader, read_stream
from fairshare.client.wire import AsyncWire


class _Secret(msgspec.Struct):
    secret: str


class AsyncClient(AsyncScope):
    """One tenant's side of the API. `url` and `key` default to FAIRSHARE_URL and FAIRSHARE_API_KEY."""

    _root = "/v1"

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
        timeout_seconds: float = TIMEOUT_SECONDS,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        session = new_session(AsyncWire, http, url, key, "FAIRSHARE_API_KEY", retry_seconds, timeout_seconds)
        self._session = session.for_tenant(tenant)

    def for_tenant(self, name: str) -> "AsyncClient":
        """With an app key, a client for this tenant. It shares the connections, so make one per request."""
        return AsyncClient._over(self._session.for_tenant(name))

    @property
    def admin(self) -> "AsyncAdmin":
        """The calls under /v1/admin, with the same key."""
        return AsyncAdmin._over(self._session.for_tenant(None))

    async def submit(
        self,
        type: str,
        payload: Any = None,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Give a key of your own if your code may repeat this call; the client's retries need none."""
        job = NewJob(type, payload, **options)
        return await self._session.call(Job, "POST", "/v1/jobs", job, idempotency_key=idempotency_key)

    async def submit_batch(self, jobs: Iterable[NewJob], *, idempotency_key: str | None = None) -> NewBatch:
        """All of the jobs are accepted, or none."""
        body = {"jobs": list(jobs)}
        status, reply = await self._session.exchange(
            "POST", "/v1/batches", body, idempotency_key=idempotency_key
        )
        return msgspec.structs.replace(
            self._session.decode(NewBatch, reply), created=status == HTTPStatus.CREATED
        )

    async def get_batch(self, batch_id: str) -> Batch:
        return await self._session.call(Batch, "GET", f"/v1/batches/{segment(batch_id)}")

    async def wait_batch(self, batch_id: str, *, timeout_seconds: float | None = None) -> Batch:
        """The batch once all its jobs have ended. Raises `WaitTimeoutError` if the timeout comes first."""
        deadline, polls = deadline_in(timeout_seconds), 0
        while (batch := await self.get_batch(batch_id)).unfinished:
            polls, seconds_left = polls + 1, deadline - time.monotonic()
            if seconds_left <= 0:
                raise WaitTimeoutError(f"batch {batch.id} still has {batch.unfinished} unfinished jobs")
            await self._session.wire.sleep(min(seconds_left, backoff_seconds(polls, 0.05, 1)))
        return batch

    async def list_job_types(self) -> list[JobTypeOffer]:
        """Those that the tenant's tier may use."""
        return (await self._session.call(Page[JobTypeOffer], "GET", "/v1/job-types")).items


class AsyncAdmin(AsyncScope):
    """The operator's side of the API. `key` defaults to FAIRSHARE_ADMIN_TOKEN.

    Its calls for jobs, usage, events and webhooks reach across tenants.
    """

    _root = "/v1/admin"

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
        timeout_seconds: float = TIMEOUT_SECONDS,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        self._session = new_session(
            AsyncWire, http, url, key, "FAIRSHARE_ADMIN_TOKEN", retry_seconds, timeout_seconds
        )

    def for_tenant(self, name: str) -> AsyncClient:
        return AsyncClient._over(self._session.for_tenant(name))

    def list_tenants(self, *, limit: int | None = None) -> AsyncGenerator[Tenant, None]:
        """In order of name."""
        return self._session.items(Tenant, "/v1/admin/tenants", limit=limit)

    async def get_tenant(self, name: str) -> Tenant:
        return await self._session.call(Tenant, "GET", _tenant(name))

    async def put_tenant(self, name: str, /, **plan: Unpack[Plan]) -> Tenant:
        """Create a tenant, or replace its whole plan. `tier` is required."""
        return await self._session.call(Tenant, "PUT", _tenant(name), plan)

    async def update_tenant(self, name: str, /, **changes: Unpack[Plan]) -> Tenant:
        """Change only the given fields."""
        return await self._session.call(Tenant, "PATCH", _tenant(name), changes)

    async def delete_tenant(self, name: str) -> None:
        """Revoke its keys, cancel its jobs and erase its data. Its usage stays in the totals."""
        await self._session.delete(_tenant(name))

    async def create_key(self, tenant: str) -> NewKey:
        return await self._session.call(NewKey, "POST", f"{_tenant(tenant)}/keys")

    async def list_keys(self, tenant: str) -> list[Key]:
        return (await self._session.call(Page[Key], "GET", f"{_tenant(tenant)}/keys")).items

    async def revoke_key(self, tenant: str, key_id: str) -> None:
        await self._session.exchange("DELETE", f"{_tenant(tenant)}/keys/{segment(key_id)}")

    async def create_app_key(self) -> NewKey:
        return await self._session.call(NewKey, "POST", "/v1/admin/app-keys")

    async def list_app_keys(self) -> list[Key]:
        return (await self._session.call(Page[Key], "GET", "/v1/admin/app-keys")).items

    async def revoke_app_key(self, key_id: str) -> None:
        await self._session.exchange("DELETE", f"/v1/admin/app-keys/{segment(key_id)}")

    async def list_job_types(self) -> list[JobType]:
        return (await self._session.call(Page[JobType], "GET", "/v1/admin/job-types")).items

    async def get_job_type(self, name: str) -> JobType:
        return await self._session.call(JobType, "GET", _job_type(name))

    async def put_job_type(self, name: str, /, **fields: Any) -> JobType:
        """Create or replace a type. The fields are `JobType`'s; `image` and `command` are required."""
        return await self._session.call(JobType, "PUT", _job_type(name), fields)

    async def update_job_type(self, name: str, /, **changes: Any) -> JobType:
        """Change only the given fields."""
        return await self._session.call(JobType, "PATCH", _job_type(name), changes)

    async def get_prepare_secret(self) -> str:
        """For `verify_prepare_call`."""
        return (await self._session.call(_Secret, "GET", "/v1/admin/prepare-secret")).secret

    async def list_workers(self) -> list[Worker]:
        return (await self._session.call(Page[Worker], "GET", "/v1/admin/workers")).items

    async def drain_worker(self, worker_id: int) -> Worker:
        """Give it no new jobs until it is resumed. Its running jobs finish."""
        return await self._session.call(Worker, "POST", f"/v1/admin/workers/{segment(worker_id)}/drain")

    async def resume_worker(self, worker_id: int) -> Worker:
        return await self._session.call(Worker, "POST", f"/v1/admin/workers/{segment(worker_id)}/resume")

    async def get_overview(self, *, limit: int = 50) -> Overview:
        """The slots of each size, and the `limit` busiest tenants."""
        return await self._session.call(Overview, "GET", "/v1/admin/overview", query={"limit": limit})

    def export_trace(
        self, *, start: date | None = None, end: date | None = None
    ) -> AsyncGenerator[bytes, None]:
        """The jobs that have run, as CSV for `fairshare simulate`."""
        return read_stream(self._session, "/v1/admin/trace", DownloadReader({"from": start, "to": end}))

    async def _locate(self, job_id: str) -> tuple[Session, str]:
        return await self.for_tenant((await self.get_job(job_id)).tenant)._locate(job_id)


def _tenant(name: str) -> str:
    return f"/v1/admin/tenants/{segment(name)}"


def _job_type(name: str) -> str:
    return f"/v1/admin/job-types/{segment(name)}"
