"""Whether this process can do its work. It cannot until its service has said how to tell."""

import inspect
from collections.abc import Awaitable, Callable

from fairshare.errors import UnavailableError

Check = Callable[[], bool | Awaitable[bool]]

_checks: list[Check] = []


def ready_when(check: Check) -> None:
    _checks[:] = [check]


async def is_ready() -> bool:
    if not _checks:
        return False
    try:
        answer = _checks[0]()
        return await answer if inspect.isawaitable(answer) else answer
    except UnavailableError:
        return False
