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
        jobs = await reads.unfinished_jobs(connection, job_ids)
        await round_.cache.load_tenants(connection, {job.tenant for job, _ in jobs})
        for job, slot_id in jobs:
            if slot_id is None:
                round_.cancel_queued(job)
        for lease in await round_.leases([slot_id for _, slot_id in jobs if slot_id is not None]):
            if not round_.end(lease, Event.CANCEL, Ending()):
                round_.ask_stop(lease, Stop.USER)
