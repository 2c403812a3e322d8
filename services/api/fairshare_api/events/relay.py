"""Delivers the outbox to webhooks, at least once and in order for each job.

A round is one short transaction under the relay lock: record the calls that have ended, owe new events
to webhooks, take the webhooks that are due, and read what to send. The calls start after its commit.

A job's next event is sent only once its last was acknowledged, and a delivery is forgotten only after
that. So a replica that dies, or freezes and loses its webhooks to another, causes repeats but no loss
and no disorder among first arrivals.
"""

import asyncio
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import monotonic
from uuid import uuid4

import structlog

from fairshare.backoff import backoff_seconds
from fairshare.store import deliveries
from fairshare.store.database import Connection, Database
from fairshare.store.deliveries import Delivery, Failed, Release, Target
from fairshare.store.outbox import Event, read_events
from fairshare_api.events.caller import Caller, FailedCall
from fairshare_api.events.horizon import Horizon
from fairshare_api.events.loop import POLL_SECONDS, run_when_woken

log = structlog.get_logger()

FIRST_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 600
MAX_CALLS_PER_WEBHOOK = 32
MAX_HELD_WEBHOOKS = 1_000
"""Also the number of calls that the tenants' webhooks share equally."""
TURN_SECONDS = 10
"""How long a webhook is held while others wait for a place."""
# A receiver that is down is called in spaced bursts, however many jobs' retries are due.
DOWN_AFTER_FAILURES = 32
MAX_REST_SECONDS = 10
_PAUSE_SECONDS = 0.002

_Outcome = tuple[list[Delivery], Failed | None]
"""Of one subject's events: those acknowledged, and the one at which that stopped."""


def retry_in_seconds(failures: int) -> float:
    """Doubles with every second failure, so that a merely flaky receiver is never left for long."""
    return backoff_seconds((failures + 1) // 2, FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)


@dataclass(slots=True)
class _Turn:
    """A webhook while this replica holds it."""

    target: Target
    failures_in_a_row: int
    began_at: float = field(default_factory=monotonic)
    has_called: bool = False
    calls: dict[str, asyncio.Task[_Outcome]] = field(default_factory=dict)
    """By subject. One that has ended stays until the next round begins."""

    @property
    def rest_seconds(self) -> float:
        bursts = self.failures_in_a_row // DOWN_AFTER_FAILURES
        return backoff_seconds(bursts, FIRST_RETRY_SECONDS, MAX_REST_SECONDS) if bursts else 0

    def room(self, held: int) -> int:
        outstayed = held >= MAX_HELD_WEBHOOKS and monotonic() - self.began_at > TURN_SECONDS
        if outstayed or (self.has_called and self.rest_seconds):
            return 0
        if self.target.is_operators:
            return MAX_CALLS_PER_WEBHOOK - len(self.calls)
        return max(0, min(MAX_CALLS_PER_WEBHOOK, MAX_HELD_WEBHOOKS // held) - len(self.calls))


class Relay:
    def __init__(self, database: Database, horizon: Horizon, caller: Caller) -> None:
        self._database = database
        self._horizon = horizon
        self._caller = caller
        self._woken = asyncio.Event()
        self._holder = str(uuid4())
        self._turns: dict[str, _Turn] = {}
        self._delivered: list[Delivery] = []
        self._failed: list[Failed] = []
        self._relayed_through: int | None = None
        self._watching = ExitStack()

    async def run(self) -> None:
        try:
            await run_when_woken("relay", self._woken, self._step)
        finally:
            self._keep_only({})
            self._watching.close()

    async def _step(self) -> None:
        async with self._database.connection() as connection:
            if not self._turns and not await self._has_work(connection):
                return
            async with deliveries.relay_round(connection):
                await self._record_outcomes(connection)
                await self._fan_out(connection)
                turns, due = await self._plan(connection)
                events = await read_events(connection, [each.event_id for each in due]) if due else {}
        self._delivered, self._failed = [], []
        self._keep_only(turns)
        self._start_calls(due, events)
        # Lets calls that end together share a round, and other replicas take the lock.
        await asyncio.sleep(_PAUSE_SECONDS)

    async def _has_work(self, connection: Connection) -> bool:
        """With no webhooks the outbox is not watched, and this one query a second is all that runs."""
        relayed_through, has_due_webhook = await deliveries.read_backlog(connection)
        if relayed_through is None:
            self._watching.close()
        elif self._relayed_through is None:
            self._watching.enter_context(self._horizon.watch(None, self._woken))
        self._relayed_through = relayed_through
        return has_due_webhook or self._is_behind()

    def _is_behind(self) -> bool:
        return self._relayed_through is not None and self._relayed_through < self._horizon.settled_id

    async def _record_outcomes(self, connection: Connection) -> None:
        """They are kept until the commit, so the next round records those of one that fails."""
        for turn in self._turns.values():
            for subject_id in [subject_id for subject_id, call in turn.calls.items() if call.done()]:
                delivered, failed = turn.calls.pop(subject_id).result()
                self._delivered += delivered
                self._failed += [failed] if failed else []
        if self._delivered:
            await deliveries.record_delivered(connection, self._delivered)
        if self._failed:
            await deliveries.record_failed(connection, self._failed)
            self._wake_after(min(failed.retry_in_seconds for failed in self._failed))

    async def _fan_out(self, connection: Connection) -> None:
        if self._is_behind():
            self._relayed_through = await deliveries.fan_out(connection, self._horizon.settled_id)
        if self._is_behind():
            self._woken.set()

    async def _plan(self, connection: Connection) -> tuple[dict[str, _Turn], list[Delivery]]:
        """The webhooks that stay held, and what to send them. Those with nothing to do are released."""
        turns = {
            target.webhook_id: self._turns.get(target.webhook_id) or _Turn(target, target.failures_in_a_row)
            for target in await deliveries.hold_webhooks(connection, self._holder, MAX_HELD_WEBHOOKS)
        }
        rooms = {webhook_id: room for webhook_id, turn in turns.items() if (room := turn.room(len(turns)))}
        busy = [(webhook_id, subject_id) for webhook_id in rooms for subject_id in turns[webhook_id].calls]
        due = await deliveries.read_due(connection, rooms, busy) if rooms else []
        working = {each.webhook_id for each in due} | {key for key, turn in turns.items() if turn.calls}
        if idle := [turns.pop(webhook_id) for webhook_id in turns.keys() - working]:
            releases = [
                Release(turn.target.webhook_id, turn.failures_in_a_row, turn.rest_seconds) for turn in idle
            ]
            await deliveries.release_webhooks(connection, releases)
        return turns, due

    def _keep_only(self, turns: dict[str, _Turn]) -> None:
        for webhook_id in self._turns.keys() - turns.keys():
            for call in self._turns[webhook_id].calls.values():
                call.cancel()
        self._turns = turns

    def _start_calls(self, due: list[Delivery], events: dict[int, Event]) -> None:
        by_subject = defaultdict(list)
        for delivery in due:
            by_subject[delivery.webhook_id, delivery.subject_id].append(delivery)
        for (webhook_id, subject_id), owed in by_subject.items():
            turn = self._turns[webhook_id]
            turn.has_called = True
            paired = [(delivery, events.get(delivery.event_id)) for delivery in owed]
            call = turn.calls[subject_id] = asyncio.create_task(self._send(turn, paired))
            call.add_done_callback(lambda _: self._woken.set())

    async def _send(self, turn: _Turn, owed: list[tuple[Delivery, Event | None]]) -> _Outcome:
        delivered: list[Delivery] = []
        for delivery, event in owed:
            if failure := await self._try(turn.target, event) if event else None:
                # An operator's webhook must not rest for one tenant's events, as all others' would wait.
                if not (failure.of_this_event and turn.target.is_operators):
                    turn.failures_in_a_row += 1
                return delivered, Failed(delivery, failure.cause, retry_in_seconds(delivery.failures + 1))
            turn.failures_in_a_row = 0
            delivered.append(delivery)
        return delivered, None

    async def _try(self, target: Target, event: Event) -> FailedCall | None:
        try:
            return await self._caller.deliver(target, event)
        except Exception:
            log.exception("delivery failed", webhook=target.webhook_id, event_id=event.id)
            return FailedCall("a fault in Fairshare; the API's log has the details", of_this_event=True)

    def _wake_after(self, seconds: float) -> None:
        if seconds <= POLL_SECONDS:
            asyncio.get_running_loop().call_later(seconds + _PAUSE_SECONDS, self._woken.set)
