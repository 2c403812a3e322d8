import contextlib

import psutil


def living(processes):
    """Those of some psutil processes that have not ended. An orphan can stay a zombie for a while."""
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def cpu_seconds(*processes):
    """The user and system time of some psutil processes, without their children's."""
    return sum(sum(process.cpu_times()[:2]) for process in processes)
