"""The API service's `FAIRSHARE_*` variables."""

from typing import Annotated

from pydantic import ByteSize, Field, SecretStr

from fairshare.config.policy import KIB, MIB
from fairshare_api.events.settings import RelaySettings


class ApiSettings(RelaySettings):
    database_url: str
    admin_token: Annotated[SecretStr, Field(min_length=16)]
    api_listen: str = "127.0.0.1:8080"
    api_database_connections: Annotated[int, Field(ge=4)] = 12
    api_max_body_bytes: Annotated[ByteSize, Field(ge=64 * KIB, le=256 * MIB)] = ByteSize(16 * MIB)
    api_requests_per_second: Annotated[float, Field(gt=0)] = 2_000
    """For each tenant on each replica, as is the next."""
    api_concurrent_requests: Annotated[int, Field(ge=1)] = 1_000
    api_shutdown_delay_seconds: Annotated[int, Field(ge=0)] = 0
    """How long to keep serving after SIGTERM, while a load balancer learns that `/readyz` fails."""
