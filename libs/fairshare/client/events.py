"""Events, from a stream or a webhook, and the check of a signed request."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, field

from fairshare.client.errors import SignatureError
from fairshare.client.models import Reply
from fairshare.client.values import decode_value
from fairshare.core.lifecycle import FINAL_STATES, State
from fairshare.errors import SetupError


class JobChange(Reply, frozen=True):
    """`state` and `attempt` are as of the event. Of an erased job, little else is left."""

    id: str
    tenant: str
    type: str | None
    state: State
    attempt: int
    labels: dict[str, str]
    batch_id: str | None
    error: str | None
    cpu_seconds: float | None
    erased: bool
    result_json: Raw = field(name="result")
    error_code: str | None = None

    @property
    def done(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def result(self) -> Any:
        return decode_value(self.result_json)


class BatchEnd(Reply, frozen=True):
    id: str
    tenant: str
    total: int | None
    counts: dict[str, int]
    erased: bool


class JobEvent(Reply, frozen=True):
    id: int
    type: str
    timestamp: datetime
    data: JobChange


class BatchEvent(Reply, frozen=True):
    id: int
    type: str
    timestamp: datetime
    data: BatchEnd


Event = JobEvent | BatchEvent


class Preparation(Reply, frozen=True):
    """The attempt for which a job type's `prepare_url` is asked for variables."""

    id: str
    tenant: str
    type: str
    attempt: int
    payload_json: Raw = field(name="payload")

    @property
    def payload(self) -> Any:
        return decode_value(self.payload_json)


class _Envelope(msgspec.Struct):
    type: str
    data: Raw


def decode_event(body: bytes) -> Event:
    if msgspec.json.decode(body, type=_Envelope).type.startswith("batch."):
        return msgspec.json.decode(body, type=BatchEvent)
    return msgspec.json.decode(body, type=JobEvent)


def verify_webhook(body: bytes, headers: Mapping[str, str], secret: str) -> Event:
    """The event, or a `SignatureError`. Pass the body as it came, not parsed and written again."""
    _verify(body, headers, secret)
    return decode_event(body)


def verify_prepare_call(body: bytes, headers: Mapping[str, str], secret: str) -> Preparation:
    """As `verify_webhook`, for a request to a job type's `prepare_url`."""
    _verify(body, headers, secret)
    return msgspec.json.decode(msgspec.json.decode(body, type=_Envelope).data, type=Preparation)


def _verify(body: bytes, headers: Mapping[str, str], secret: str) -> None:
    from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

    try:
        webhook = Webhook(secret)
    except (ValueError, EmptyWebhookSecretError):
        raise SetupError("the secret is not one that Fairshare made; those start with whsec_") from None
    try:
        webhook.verify(body, dict(headers.items()), json_parse=False)
    except (WebhookVerificationError, UnicodeError) as error:
        raise SignatureError(f"the request is not from Fairshare: {error}") from None
