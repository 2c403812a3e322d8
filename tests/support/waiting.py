"""Wait for conditions, not for seconds. The timeout is long because it only bounds a failure."""

import asyncio
import inspect
import time

from fairshare.dev.process import run_blocking

TIMEOUT_SECONDS = 60
LOCK_WAITS = "SELECT FROM pg_stat_activity WHERE (datname, wait_event_type) = (current_database(), 'Lock')"


async def eventually(check, timeout_seconds=TIMEOUT_SECONDS, poll_seconds=0.05):
    """The first truthy result of `check()`, which may be async. An AssertionError means "not yet"."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"still {result!r} after {timeout_seconds} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(poll_seconds)


def wait_until(check, timeout_seconds=TIMEOUT_SECONDS, poll_seconds=0.05):
    """`eventually` for tests that are not async."""
    return run_blocking(eventually(check, timeout_seconds, poll_seconds))
