"""Waiting for jobs, and the exit code that says how they ended."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import typer

from fairshare.cli.terminal import as_json, note
from fairshare.client import Admin, Client, Job, State, WaitTimeoutError
from fairshare.errors import FairshareError

NOT_ENDED = 6
_EXIT_CODES = {State.COMPLETED: 0, State.FAILED: 3, State.CANCELLED: 4, State.TIMED_OUT: 5}


class Deadline:
    def __init__(self, seconds: float | None) -> None:
        self._at = None if seconds is None else time.monotonic() + seconds

    @property
    def seconds_left(self) -> float | None:
        return None if self._at is None else max(0, self._at - time.monotonic())


@contextmanager
def telling_of_faults(client: Client | Admin, job_id: str) -> Iterator[None]:
    """While the caller waits, say what keeps the job from starting, once for each cause.

    It has a thread of its own, so that a job which starts well is never held up by the asking.
    """
    over, hasty = threading.Event(), client.with_retry_seconds(0)

    def watch() -> None:
        told, waited_seconds = set(), 0.0
        while not over.wait(pause_seconds := min(0.5 + waited_seconds / 10, 30)):
            waited_seconds += pause_seconds
            with suppress(FairshareError):
                why = hasty.explain(job_id)
                if why.fault and why.fault not in told and not over.is_set():
                    told.add(why.fault)
                    note(why.message)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def wait_for(client: Client | Admin, job_id: str, deadline: Deadline) -> Job:
    """The job as it ended, or as it is at the deadline."""
    with suppress(WaitTimeoutError), telling_of_faults(client, job_id):
        return client.wait(job_id, timeout_seconds=deadline.seconds_left)
    return client.get_job(job_id)


def report(job: Job, json: bool) -> None:
    """Standard output gets only the result, or with `json` the whole job."""
    if json:
        print(as_json(job))
        return
    state = job.state if job.done else f"is still {job.state}"
    cause = f": {job.error}" if job.done and job.error not in (None, job.state) else "."
    note(f"Job {job.id} {state}{cause}" + (f" ({job.error_code})" if job.done and job.error_code else ""))
    if bytes(job.result_json) != b"null":
        print(as_json(job.result_json))


def exit_for(states: Iterable[State]) -> typer.Exit:
    """For several jobs: that one has not ended comes first, then failed, cancelled and timed out."""
    codes = {_EXIT_CODES.get(state, NOT_ENDED) for state in states} - {0}
    return typer.Exit(NOT_ENDED if NOT_ENDED in codes else min(codes, default=0))
