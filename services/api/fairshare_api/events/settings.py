"""The relay's settings."""

from typing import Annotated

from pydantic import BeforeValidator, Field, IPvAnyNetwork
from pydantic_settings import NoDecode

from fairshare.service import ServiceSettings


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class RelaySettings(ServiceSettings):
    relay: bool = True
    """Whether this replica delivers webhooks."""
    webhook_timeout_seconds: Annotated[float, Field(gt=0, le=300)] = 10
    """For a whole call, from the name's look-up to the reply."""
    webhook_allowed_networks: Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_split)] = []
    """Networks that tenants' webhooks may reach although they are not public."""
