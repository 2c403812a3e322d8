"""Clean-up that runs to its end, however often Ctrl-C is pressed."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def uninterrupted_cleanup() -> Iterator[ExitStack]:
    """For a command's whole work. The first signal raises KeyboardInterrupt in the block.

    None interrupts the stack's unwinding, or the interpreter's exit after it.
    """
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
                signal.signal(signum, interrupt)
                stack.callback(signal.signal, signum, signal.SIG_IGN)
        try:
            yield stack
        finally:
            armed = False
