"""Registering webhooks and looking after their failures, for tenants and for the operator."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import Field

from fairshare.config.fields import Model
from fairshare.errors import UnavailableError
from fairshare.signing import spell_secret
from fairshare.store import webhooks
from fairshare.store.outbox import read_span
from fairshare.store.webhooks import Failure, Webhook
from fairshare_api.auth import ADMIN, CurrentTenant, Db
from fairshare_api.events.addresses import parse_url
from fairshare_api.events.documents import EventType
from fairshare_api.events.streams import MAX_EVENT_ID
from fairshare_api.parameters import Id, PageSize
from fairshare_api.problems import RefusedError
from fairshare_api.state import Api

_SECRET_BYTES = 32
_MAX_REDELIVERIES = 1_000

Cursor = Annotated[str, Query(pattern=r"^[0-9]{1,18}$", description="The last reply's `next_cursor`.")]
IdempotencyKey = Annotated[
    str | None, Header(pattern=r"^[ -~]{1,255}$", description="Makes a repeat safe while the webhook exists.")
]


class WebhookRequest(Model):
    url: Annotated[str, Field(max_length=2_048)]
    event_types: Annotated[list[EventType], Field(max_length=100)] | None = None
    """Every type if left out or empty."""


class RedeliveryRequest(Model):
    event_ids: (
        Annotated[list[Annotated[int, Field(ge=1, le=MAX_EVENT_ID)]], Field(max_length=_MAX_REDELIVERIES)]
        | None
    ) = None
    """Every failed delivery if left out."""


@dataclass(frozen=True)
class NewWebhook(Webhook):
    secret: str


@dataclass
class WebhookList:
    items: list[Webhook]


@dataclass
class FailurePage:
    items: list[Failure]
    next_cursor: str | None


@dataclass
class Redelivered:
    count: int
    next_cursor: str | None


_REPEAT = {"model": NewWebhook, "description": "The webhook that this Idempotency-Key made earlier."}


def _routes(router: APIRouter, noun: str, owner: Callable[..., Awaitable[int | None]]) -> APIRouter:
    owned = Depends(owner)

    @router.post("", status_code=201, name=f"create_{noun}", responses={200: _REPEAT})
    async def create(
        api: Api,
        db: Db,
        body: WebhookRequest,
        response: Response,
        idempotency_key: IdempotencyKey = None,
        tenant_id: int | None = owned,
    ) -> NewWebhook:
        """It gets the events from now on. The secret is shown only here."""
        url, new_secret = parse_url(body.url), secrets.token_bytes(_SECRET_BYTES)
        if tenant_id is not None:
            api.events.guard.check_url(url)
        event_types = sorted(set(body.event_types or ()))
        async with db.transaction() as connection:
            webhook, secret = await webhooks.create_webhook(
                connection, tenant_id, str(url), new_secret, event_types, idempotency_key
            )
            newest_id = (await read_span(connection)).newest_id
        if (webhook.url, webhook.event_types) != (str(url), event_types):
            raise RefusedError(422, "key_reused", "this Idempotency-Key was used for a different webhook")
        # It is stored, and only this reply shows its secret.
        with suppress(UnavailableError):
            await api.events.horizon.reach(newest_id)
        response.status_code = 201 if secret == new_secret else 200
        return NewWebhook(**vars(webhook), secret=spell_secret(secret))

    @router.get("", name=f"list_{noun}s")
    async def list_all(db: Db, tenant_id: int | None = owned) -> WebhookList:
        """Oldest first, without their secrets."""
        async with db.connection() as connection:
            return WebhookList(await webhooks.list_webhooks(connection, tenant_id))

    @router.delete("/{webhook_id}", status_code=204, name=f"delete_{noun}")
    async def delete(db: Db, webhook_id: Id, tenant_id: int | None = owned) -> None:
        """What it is still owed is dropped."""
        async with db.transaction() as connection:
            await webhooks.delete_webhook(connection, tenant_id, webhook_id)

    @router.get("/{webhook_id}/failures", name=f"list_{noun}_failures")
    async def list_failures(
        db: Db, webhook_id: Id, cursor: Cursor = "0", limit: PageSize = 100, tenant_id: int | None = owned
    ) -> FailurePage:
        """Deliveries that have failed and not since succeeded, oldest first."""
        return await _failures(db, tenant_id, webhook_id, cursor, limit)

    @router.post("/{webhook_id}/redeliver", name=f"redeliver_{noun}_failures")
    async def redeliver(
        db: Db,
        webhook_id: Id,
        body: RedeliveryRequest | None = None,
        cursor: Cursor = "0",
        tenant_id: int | None = owned,
    ) -> Redelivered:
        """Try failed deliveries now, abandoned ones too. Repeat with `next_cursor` until it is null."""
        event_ids, next_cursor = body.event_ids if body else None, None
        if event_ids is None:
            page = await _failures(db, tenant_id, webhook_id, cursor, _MAX_REDELIVERIES)
            event_ids, next_cursor = [failure.event_id for failure in page.items], page.next_cursor
        async with db.transaction() as connection:
            return Redelivered(
                await webhooks.redeliver(connection, tenant_id, webhook_id, event_ids), next_cursor
            )

    return router


async def _failures(db: Db, tenant_id: int | None, webhook_id: str, cursor: str, limit: int) -> FailurePage:
    async with db.connection() as connection:
        failures = await webhooks.list_failures(connection, tenant_id, webhook_id, int(cursor), limit + 1)
    return FailurePage(failures[:limit], str(failures[limit - 1].event_id) if len(failures) > limit else None)


async def _tenant(tenant: CurrentTenant) -> int:
    return tenant.id


async def _operator() -> None:
    return None


router = _routes(APIRouter(prefix="/v1/webhooks", tags=["events"]), "webhook", _tenant)
admin_router = _routes(
    APIRouter(prefix="/v1/admin/webhooks", tags=["events"], dependencies=[ADMIN]), "admin_webhook", _operator
)
