"""The blocking clients. Each runs its asynchronous twin over a wire that blocks. Threads can share one."""

from typing import Generic, Self, TypeVar

import httpx

from fairshare.client.asynchronous import AsyncAdmin, AsyncClient
from fairshare.client.blocking import blocking, iterating
from fairshare.client.scope import AsyncScope
from fairshare.client.settings import RETRY_SECONDS, TIMEOUT_SECONDS, new_session
from fairshare.client.wire import BlockingWire

Inner = TypeVar("Inner", AsyncClient, AsyncAdmin)


class _Scope(Generic[Inner]):
    _inner: Inner

    @classmethod
    def _around(cls, inner: Inner) -> Self:
        scope = cls.__new__(cls)
        scope._inner = inner
        return scope

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def for_tenant(self, name: str) -> "Client":
        """With an app key, a client for this tenant. It shares the connections, so make one per request."""
        return Client._around(self._inner.for_tenant(name))

    def with_retry_seconds(self, retry_seconds: float) -> Self:
        """The same client with another deadline for retries; 0 for a single try."""
        return self._around(self._inner.with_retry_seconds(retry_seconds))

    close = blocking(AsyncScope.close)
    get_job = blocking(AsyncScope.get_job)
    list_jobs = iterating(AsyncScope.list_jobs)
    wait = blocking(AsyncScope.wait)
    cancel = blocking(AsyncScope.cancel)
    retry = blocking(AsyncScope.retry)
    erase = blocking(AsyncScope.erase)
    explain = blocking(AsyncScope.explain)
    list_attempts = blocking(AsyncScope.list_attempts)
    cancel_jobs = blocking(AsyncScope.cancel_jobs)
    retry_jobs = blocking(AsyncScope.retry_jobs)
    logs = blocking(AsyncScope.logs)
    follow_logs = iterating(AsyncScope.follow_logs)
    events = iterating(AsyncScope.events)
    usage = blocking(AsyncScope.usage)
    usage_csv = blocking(AsyncScope.usage_csv)
    create_webhook = blocking(AsyncScope.create_webhook)
    list_webhooks = blocking(AsyncScope.list_webhooks)
    delete_webhook = blocking(AsyncScope.delete_webhook)
    list_webhook_failures = iterating(AsyncScope.list_webhook_failures)
    redeliver = blocking(AsyncScope.redeliver)


class Client(_Scope[AsyncClient]):
    """One tenant's side of the API. `url` and `key` default to FAIRSHARE_URL and FAIRSHARE_API_KEY."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        tenant: str | None = None,
        retry_seconds: float = RETRY_SECONDS,
        timeout_seconds: float = TIMEOUT_SECONDS,
        http: httpx.Client | None = None,
    ) -> None:
        session = new_session(
            BlockingWire, http, url, key, "FAIRSHARE_API_KEY", retry_seconds, timeout_seconds
        )
        self._inner = AsyncClient._over(session.for_tenant(tenant))

    @property
    def admin(self) -> "Admin":
        """The calls under /v1/admin, with the same key."""
        return Admin._around(self._inner.admin)

    submit = blocking(AsyncClient.submit)
    submit_batch = blocking(AsyncClient.submit_batch)
    get_batch = blocking(AsyncClient.get_batch)
    wait_batch = blocking(AsyncClient.wait_batch)
    list_job_types = blocking(AsyncClient.list_job_types)


class Admin(_Scope[AsyncAdmin]):
    """The operator's side of the API. `key` defaults to FAIRSHARE_ADMIN_TOKEN."""

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
        timeout_seconds: float = TIMEOUT_SECONDS,
        http: httpx.Client | None = None,
    ) -> None:
        session = new_session(
            BlockingWire, http, url, key, "FAIRSHARE_ADMIN_TOKEN", retry_seconds, timeout_seconds
        )
        self._inner = AsyncAdmin._over(session)

    list_tenants = iterating(AsyncAdmin.list_tenants)
    get_tenant = blocking(AsyncAdmin.get_tenant)
    put_tenant = blocking(AsyncAdmin.put_tenant)
    update_tenant = blocking(AsyncAdmin.update_tenant)
    delete_tenant = blocking(AsyncAdmin.delete_tenant)
    create_key = blocking(AsyncAdmin.create_key)
    list_keys = blocking(AsyncAdmin.list_keys)
    revoke_key = blocking(AsyncAdmin.revoke_key)
    create_app_key = blocking(AsyncAdmin.create_app_key)
    list_app_keys = blocking(AsyncAdmin.list_app_keys)
    revoke_app_key = blocking(AsyncAdmin.revoke_app_key)
    list_job_types = blocking(AsyncAdmin.list_job_types)
    get_job_type = blocking(AsyncAdmin.get_job_type)
    put_job_type = blocking(AsyncAdmin.put_job_type)
    update_job_type = blocking(AsyncAdmin.update_job_type)
    get_prepare_secret = blocking(AsyncAdmin.get_prepare_secret)
    list_workers = blocking(AsyncAdmin.list_workers)
    drain_worker = blocking(AsyncAdmin.drain_worker)
    resume_worker = blocking(AsyncAdmin.resume_worker)
    get_overview = blocking(AsyncAdmin.get_overview)
    export_trace = iterating(AsyncAdmin.export_trace)
