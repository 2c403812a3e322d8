"""Probes. They need no key."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter

from fairshare_api.problems import RefusedError
from fairshare_api.state import Api

router = APIRouter(tags=["health"])


@dataclass
class Health:
    status: Literal["ok"]


@router.get("/healthz")
async def check_health() -> Health:
    """The process is serving."""
    return Health("ok")


@router.get("/readyz")
async def check_readiness(api: Api) -> Health:
    """The process can reach the database and is not shutting down."""
    if not await api.is_ready():
        raise RefusedError(503, "unavailable", "this replica is shutting down", retry_after_seconds=1)
    return Health("ok")
