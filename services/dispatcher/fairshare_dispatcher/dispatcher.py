"""The loop of rounds: apply every report that has arrived, pick for every free slot, commit, then send.

Whatever arrives during a round waits for the next, so a busy dispatcher batches by itself. If a round
fails, every stream is closed: agents then say Hello again, perhaps to a replica that can commit, and
that settles whatever was in doubt.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from fairshare.errors import UnavailableError
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.database import Connection, Database
from fairshare.store.rounds import plans
from fairshare.store.rounds.cache import Cache
from fairshare.store.rounds.dispatch import MAX_ASSIGNMENTS, Assignment, dispatch, preempt, release_due
from fairshare.store.rounds.round import Round, open_round
from fairshare_dispatcher import metrics
from fairshare_dispatcher.messages import Messages
from fairshare_dispatcher.reports import Reports
from fairshare_dispatcher.roster import Roster
from fairshare_dispatcher.session import Session

log = structlog.get_logger()

Errand = Callable[[Connection], Awaitable[None]]

_RETRY_SECONDS = 0.25
_HEARTBEAT_DELAY = 0.02
"""The part of an interval for which heartbeats wait for others. Nothing else ever waits."""
_CHORE_SECONDS = 0.5
"""How often to look for preemptions, and how often to run at least while no slot is free."""


class Dispatcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._roster = Roster()
        self._inbox: list[tuple[Session, pb.AgentFrame]] = []
        self._errands: list[tuple[Errand, asyncio.Future[None]]] = []
        self._cache: Cache | None = None
        self._messages: Messages | None = None
        self._wake = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0
        self._chores_at = 0.0
        self._stopping = False
        self.welcome = pb.Welcome()
        metrics.STREAMS.set_function(lambda: len(self._roster.sessions))

    @property
    def ready(self) -> bool:
        """The last round committed."""
        return self._cache is not None and not self._stopping

    def opened(self, session: Session) -> None:
        self._roster.arriving.append(session)
        self._wake.set()

    def closed(self, session: Session) -> None:
        self._roster.remove(session)
        self._wake.set()

    def received(self, session: Session, frame: pb.AgentFrame, *, urgent: bool) -> None:
        self._inbox.append((session, frame))
        if (
            urgent
            or frame.finished
            or frame.started
            or frame.ready
            or frame.declined
            or frame.leaving
            or session.room.locked()
        ):
            self._wake.set()
        else:
            self._wake_in(self.welcome.heartbeat_interval_ms / 1000 * _HEARTBEAT_DELAY)

    def notified(self, origin: str) -> None:
        """`origin` is that of another process's round, or empty for a submit, a setting or a poll."""
        if origin:
            if self._cache is None or origin != self._cache.origin:
                self._wake.set()
        elif self._roster.credits or time.monotonic() >= self._chores_at:
            self._wake.set()

    async def between_rounds(self, errand: Errand) -> None:
        """Run it on the rounds' own connection, for when Postgres has no other to spare."""
        done = asyncio.get_running_loop().create_future()
        self._errands.append((errand, done))
        self._wake.set()
        await done

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    async def run(self) -> None:
        while not self._stopping:
            try:
                async with self._database.session() as connection:
                    await self._run_rounds(connection)
                return
            except UnavailableError as error:
                log.warning("a round did not commit", error=str(error))
            except Exception:
                log.exception("a round failed")
            self._cache = None
            self._inbox.clear()
            self._roster.close_all("the dispatcher cannot commit")
            await asyncio.sleep(_RETRY_SECONDS)

    async def _run_rounds(self, connection: Connection) -> None:
        replanner = await plans.Replanner.start(connection)
        while not self._stopping:
            self._wake.clear()
            if self._errands:
                # One at a time, so that no heartbeat waits behind many agents' output.
                await self._run_errand(connection, *self._errands.pop(0))
                self._wake.set()
            started = time.monotonic()
            await self.run_once(connection)
            await replanner.spent(time.monotonic() - started)
            await self._wake.wait()
        # Record the closing, so that agents which restart meanwhile are not taken for duplicates.
        self._roster.close_all("the dispatcher is shutting down")
        await self.run_once(connection)

    async def _run_errand(self, connection: Connection, errand: Errand, done: asyncio.Future[None]) -> None:
        """An error here closes every stream, which cancels whoever waits for an errand."""
        if not done.cancelled():
            await errand(connection)
        if not done.cancelled():
            done.set_result(None)

    async def run_once(self, connection: Connection) -> None:
        roster = self._roster
        async with open_round(connection, self._cache) as round_:
            # Taken only now, so that what arrived during the wait for the lock is included.
            frames, self._inbox = self._inbox, []
            reports = Reports(round_)
            await reports.apply(frames)
            stale = reports.rejections
            for session, frame in frames:
                roster.hear(session, frame)
            departed = set(roster.departed)
            await roster.note_presence(round_)
            admitted = await roster.admit(round_)
            await roster.drop_replaced(round_)
            await release_due(round_)
            await reports.reconcile(self._slots_with_news(round_, admitted))
            assignments = await dispatch(round_, list(roster.credits))
            # Only now, so that nobody is stopped for a tenant that a free slot could serve.
            if time.monotonic() >= self._chores_at:
                self._chores_at = time.monotonic() + _CHORE_SECONDS
                await reports.reconcile(roster.places_of(await preempt(round_)))
        self._cache = round_.cache
        if stale:
            metrics.STALE_REPORTS.inc(stale)
        roster.departed -= departed
        messages = self._welcome(round_.cache, admitted)
        reports.answer()
        self._send(messages, round_.cache, assignments)
        for session, _ in frames:
            session.room.release()
        if len(assignments) == MAX_ASSIGNMENTS:
            self._wake.set()
        for due_ms in (round_.next_due_ms, round_.cache.rests.next_turn_ms()):
            if due_ms is not None:
                self._wake_in((due_ms - round_.now_ms) / 1000)

    def _slots_with_news(self, round_: Round, admitted: list[Session]) -> list[tuple[Session, int]]:
        changed = [slot_id for change in round_.opening.changes for slot_id in change.slots]
        changed += [slot_id for session in admitted for slot_id in session.slot_ids]
        if round_.cache is not self._cache:
            changed += self._roster.places
        return self._roster.places_of(changed)

    def _welcome(self, cache: Cache, admitted: list[Session]) -> Messages:
        """An agent must learn new timers after the confirmations given under the old, and before the rest."""
        if self._messages is None or self._messages.catalog is not cache.catalog:
            self._messages = Messages(cache.catalog)
        if self._messages.welcome != self.welcome:
            self.welcome, admitted = self._messages.welcome, list(self._roster.sessions)
        for session in admitted:
            session.out.seal()
            session.out.open().welcome.CopyFrom(self.welcome)
        return self._messages

    def _send(self, messages: Messages, cache: Cache, assignments: list[Assignment]) -> None:
        for assignment in assignments:
            slot_id, job = assignment.lease.slot_id, assignment.lease.job
            # If the stream closed during the commit, the agent's next Hello or the reaper requeues the job.
            if place := self._roster.places.get(slot_id):
                session, number = place
                del self._roster.credits[slot_id]
                session.attempts[number] = job.id, job.attempt
                messages.assign(session, number, assignment, cache.tenants[job.tenant].name)

    def _wake_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._alarm is None or loop.time() + seconds < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm, self._alarm_at = loop.call_later(seconds, self._ring), loop.time() + seconds

    def _ring(self) -> None:
        self._alarm = None
        self._wake.set()
