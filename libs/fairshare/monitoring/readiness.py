"""Whether this process can do its work. It cannot until its service has said how to tell."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable

Check = Callable[[], bool | Awaitable[bool]]

_PATIENCE_SECONDS = 2
"""Short enough that a scrape still succeeds while Postgres is silent."""

_checks: list[Check] = []


def ready_when(check: Check) -> None:
    _checks[:] = [check]


async def is_ready() -> bool:
    if not _checks:
        return False
    try:
        answer = _checks[0]()
        return await asyncio.wait_for(answer, _PATIENCE_SECONDS) if inspect.isawaitable(answer) else answer
    except Exception:  # The service's own loops log the cause; a scrape must succeed all the same.
        return False
