"""`fairshare-sweeper`: stands in for the watchdog of an agent whose container has died.

Every process of a container dies with it, while the agent's jobs would run on past their leases. So this
runs in a second container that shares the agent's temporary folder, and waits for its lock to come free.
"""

import signal
import subprocess
import sys
import time

from fairshare.errors import FairshareError
from fairshare_agent.sandbox.home import abandoned_homes

_POLL_SECONDS = 0.5


def sweep_once() -> None:
    for scope, home in abandoned_homes():
        print(f"fairshare-sweeper: removing what the agent of scope {scope} has left", file=sys.stderr)
        # A watchdog whose input has ended removes the scope's containers, and then the folder.
        watchdog = [
            sys.executable,
            "-P",
            "-m",
            "fairshare_agent.watchdog",
            str(home),
            scope,
            "/sys/fs/cgroup",
        ]
        subprocess.run(watchdog, input=b"", stdout=subprocess.DEVNULL, check=False)


def main() -> None:
    signalled: list[int] = []
    for signum in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signum, lambda number, _: signalled.append(number))
    try:
        # It is stopped just after the agent, which may have been killed, so a sweep always comes last.
        while not signalled:
            sweep_once()
            time.sleep(_POLL_SECONDS)
        sweep_once()
    except (FairshareError, OSError) as error:
        sys.exit(f"fairshare-sweeper: {error}")
