"""Keeps the front of every lane in the scheduler, and the rest of the queue in Postgres."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection

from fairshare.core.model import QueuedJob
from fairshare.core.scheduler import Scheduler
from fairshare.store.changes import LaneChange, LaneKey
from fairshare.store.database import Connection
from fairshare.store.rounds import reads

_FIRST_READ = 4
_LARGEST_READ = 256
_JOBS_IN_MEMORY = 20_000
"""Shared between the lanes that have more in Postgres; each gets at least `_FIRST_READ`."""
_LANES_PER_QUERY = 2_000


class Lanes:
    """The scheduler holds all of a lane's jobs before the place in `_unread`, or all if there is none."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._unread: dict[LaneKey, tuple[int, int]] = {}
        self._last_read: dict[LaneKey, int] = {}
        self._low: set[LaneKey] = set()
        self.dry = False
        """Some lane holds fewer jobs than a pick may look at. Call `refill` before the next pick."""

    def gained(self, change: LaneChange) -> None:
        key, place = change[:3], change[3:]
        if key in self._unread and self._unread[key] <= place:
            return
        self._unread[key] = place
        held = self._scheduler.lane(*key)
        if held and _place(held[-1]) >= place:
            self._last_read.pop(key, None)
            self._scheduler.discard(*key, lambda job: _place(job) >= place)
        self.shrank(key)

    def lost(self, changes: Collection[LaneChange]) -> None:
        for change in changes:
            key, place = change[:3], change[3:]
            # It is nearly always the first.
            for job in self._scheduler.lane(*key):
                if (found := _place(job)) >= place:
                    if found == place:
                        self._scheduler.remove(job)
                        self.shrank(key)
                    break

    def shrank(self, key: LaneKey) -> None:
        if key not in self._unread:
            return
        spare = len(self._scheduler.lane(*key)) - self._scheduler.lookahead
        # A lane that is merely low waits for one that is dry, so that one query serves many.
        if spare < self._last_read.get(key, 0) // 4:
            self._low.add(key)
            self.dry = self.dry or spare < 0

    async def refill(
        self, connection: Connection, load_tenants: Callable[[set[int]], Awaitable[None]]
    ) -> None:
        most = max(_FIRST_READ, min(_LARGEST_READ, _JOBS_IN_MEMORY // max(1, len(self._unread))))
        while self._low:
            counts: dict[LaneKey, int] = {}
            while self._low and len(counts) < _LANES_PER_QUERY:
                key = self._low.pop()
                self._last_read[key] = min(most, 2 * self._last_read.get(key, _FIRST_READ // 2))
                counts[key] = self._last_read[key] + self._scheduler.lookahead
            await load_tenants({tenant for tenant, _, _ in counts})
            await self._read(connection, counts)
        self.dry = False

    async def _read(self, connection: Connection, counts: dict[LaneKey, int]) -> None:
        jobs = await reads.lane_jobs(connection, [(*key, *self._unread[key], n) for key, n in counts.items()])
        self._scheduler.enqueue(jobs)
        found = Counter((job.tenant, job.type, job.size) for job in jobs)
        for key, count in counts.items():
            if found[key] < count:
                del self._unread[key], self._last_read[key]
            else:
                rank, enqueue_seq = _place(self._scheduler.lane(*key)[-1])
                self._unread[key] = rank, enqueue_seq + 1


def _place(job: QueuedJob) -> tuple[int, int]:
    return -job.priority, job.enqueue_seq
