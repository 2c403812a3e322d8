"""Clean-up that runs to its end, however often Ctrl-C is pressed."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def uninterrupted_cleanup() -> Iterator[ExitStack]:
    """The first signal raises KeyboardInterrupt in the block. None interrupts the stack's unwinding."""
    armed = True

    def interrupt(*_: object) -> None:
        nonlocal armed
        if armed:
            armed = False
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for signum in _SIGNALS:
            # Whoever ignores SIGHUP, as nohup does, wants us to outlive the terminal.
            if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:
                stack.callback(signal.signal, signum, signal.signal(signum, interrupt))
        try:
            yield stack
        finally:
            armed = False
