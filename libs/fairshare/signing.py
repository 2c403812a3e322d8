"""Standard Webhooks signatures, for webhooks and for calls to a job type's `prepare_url`."""

import base64
from datetime import UTC, datetime

from standardwebhooks import Webhook


def spell_secret(secret: bytes) -> str:
    """The form in which a receiver's library takes the secret."""
    return f"whsec_{base64.b64encode(secret).decode()}"


def signed_headers(secret: bytes, message_id: str, body: bytes) -> dict[str, str]:
    """The headers of a JSON POST. Receivers refuse them after five minutes, so sign each try anew."""
    now = datetime.now(UTC)
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }
