"""Cancels jobs on a user's word."""

from collections.abc import Sequence

from fairshare.core.lifecycle import Event, Stop
from fairshare.store.database import Connection
from fairshare.store.rounds import reads
from fairshare.store.rounds.records import Ending
from fairshare.store.rounds.round import open_round


async def cancel_jobs(connection: Connection, job_ids: Sequence[str]) -> None:
    """End the jobs that have not started and ask the running ones to stop. Ended ones stay as they are.

    This is a round of its own. The caller checks whose jobs they are, and passes at most 1,000.
    """
    async with open_round(connection) as round_:
        for job, lease in await round_.with_leases(await reads.unfinished_jobs(connection, job_ids)):
            if lease is None:
                round_.cancel_queued(job)
            elif not round_.end(lease, Event.CANCEL, Ending()):
                round_.ask_stop(lease, Stop.USER)
