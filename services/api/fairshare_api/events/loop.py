"""The loop that each reader of the outbox runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import structlog

from fairshare.errors import UnavailableError

log = structlog.get_logger()

POLL_SECONDS = 1.0


async def wait_for_flag(flag: asyncio.Event, timeout_seconds: float) -> bool:
    """Wait until it is raised or the time has passed. Says which, and lowers it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await flag.wait()
    raised = flag.is_set()
    flag.clear()
    return raised


async def run_when_woken(name: str, woken: asyncio.Event, step: Callable[[], Awaitable[None]]) -> NoReturn:
    """Run `step` when woken, and once a second in any case. No failure ends the loop."""
    while True:
        try:
            await step()
        except UnavailableError as error:
            log.warning("waiting for Postgres", loop=name, error=str(error))
            await asyncio.sleep(POLL_SECONDS)
        except Exception:
            log.exception("step failed", loop=name)
            await asyncio.sleep(POLL_SECONDS)
        await wait_for_flag(woken, POLL_SECONDS)
