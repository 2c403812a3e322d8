"""Applies agents' reports in a round, and holds the answers back until it has committed."""

from collections.abc import Sequence
from typing import TypeAlias

from fairshare.core.lifecycle import Event
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.rounds.late import bill_late
from fairshare.store.rounds.records import Ending, Lease
from fairshare.store.rounds.round import Round
from fairshare_dispatcher import inputs
from fairshare_dispatcher.session import Session

Attempt: TypeAlias = tuple[int, str, int]
"""The slot's number, the job and the attempt."""

_HAND_BACKS = {pb.OUTCOME_AGENT_CANNOT_START: False, pb.OUTCOME_JOB_CANNOT_START: True}
"""For each outcome that hands a job back, whether the job may be the cause."""


class Reports:
    def __init__(self, round_: Round) -> None:
        self._round = round_
        self._limits = round_.cache.catalog.policy.limits
        self._confirmed: list[tuple[Session, Attempt, int]] = []
        self._rejected: list[tuple[Session, Attempt]] = []
        self._cancels: list[tuple[Session, Attempt, str]] = []
        self._late: dict[tuple[str, int, str], int] = {}

    @property
    def rejections(self) -> int:
        return len(self._rejected)

    async def apply(self, frames: Sequence[tuple[Session, pb.AgentFrame]]) -> None:
        await self._round.leases_to_start(_slots_in(frames, "started"))
        await self._round.leases(_slots_in(frames, "declined", "heartbeats", "finished"))
        for session, frame in frames:
            for decline in frame.declined:
                self._declined(session, (decline.slot, decline.job, decline.attempt), decline.error)
            for started in frame.started:
                self._started(session, (started.slot, started.job, started.attempt), started)
            for heartbeat in frame.heartbeats:
                self._heartbeat(session, (heartbeat.slot, heartbeat.job, heartbeat.attempt), heartbeat)
            for finished in frame.finished:
                self._finished(session, (finished.slot, finished.job, finished.attempt), finished)
        await bill_late(self._round, self._late)

    async def reconcile(self, slots: Sequence[tuple[Session, int]]) -> None:
        """Tell agents what became of the attempts in these slots while they were not asking."""
        held = [(session, number) for session, number in slots if number in session.attempts]
        await self._round.leases([session.slot_ids[number] for session, number in held])
        for session, number in dict.fromkeys(held):
            attempt = number, *session.attempts[number]
            lease = self._lease(session, attempt)
            if lease is None:
                self._reject(session, attempt)
            elif lease.stop:
                self._cancels.append((session, attempt, lease.stop))

    def answer(self) -> None:
        for session, (slot, job, attempt), seq in self._confirmed:
            session.out.open().confirmed.add(slot=slot, job=job, attempt=attempt, seq=seq)
        for session, (slot, job, attempt) in self._rejected:
            session.out.open().rejected.add(slot=slot, job=job[:64], attempt=attempt)
        grace_ms = round(self._round.settings.cancel_grace_seconds * 1000)
        for session, (slot, job, attempt), reason in self._cancels:
            session.out.open().cancels.add(
                slot=slot, job=job, attempt=attempt, reason=reason, grace_ms=grace_ms
            )

    def _lease(self, session: Session, attempt: Attempt) -> Lease | None:
        """The fence. An agent reaches only its own slots, and there only the current attempt."""
        number, job_id, token = attempt
        lease = self._round.cache.leases[session.slot_ids[number]] if number < len(session.slot_ids) else None
        return lease if lease and lease.job.id == job_id and lease.job.attempt == token else None

    def _declined(self, session: Session, attempt: Attempt, error: str) -> None:
        lease = self._lease(session, attempt)
        if lease is None or lease.started_at_ms is not None:
            return
        if cause := inputs.text(error):
            self._round.hand_back(lease, cause, may_be_the_job=False)
        else:
            self._round.end(lease, Event.RETURN, Ending("declined by its agent"))
        session.attempts.pop(attempt[0], None)

    def _started(self, session: Session, attempt: Attempt, report: pb.Started) -> None:
        lease = self._lease(session, attempt)
        renewed = lease is not None and self._round.start(lease, inputs.text(report.image_digest))
        self._answer_renewal(session, attempt, report.seq, lease, renewed)

    def _heartbeat(self, session: Session, attempt: Attempt, report: pb.Heartbeat) -> None:
        if not report.job:
            self._confirmed.append((session, attempt, report.seq))
            return
        lease = self._lease(session, attempt)
        progress = inputs.progress(report.progress, self._limits)
        renewed = lease is not None and self._round.heartbeat(lease, report.cpu_ms, progress)
        self._answer_renewal(session, attempt, report.seq, lease, renewed)

    def _answer_renewal(
        self, session: Session, attempt: Attempt, seq: int, lease: Lease | None, renewed: bool
    ) -> None:
        if renewed:
            self._confirmed.append((session, attempt, seq))
        if lease is None or self._round.cache.leases[lease.slot_id] is None:
            self._reject(session, attempt)
        elif lease.stop:
            self._cancels.append((session, attempt, lease.stop))

    def _finished(self, session: Session, attempt: Attempt, report: pb.Finished) -> None:
        if lease := self._lease(session, attempt):
            if self._end(lease, report):
                session.attempts.pop(attempt[0], None)
                self._confirmed.append((session, attempt, report.seq))
                return
        elif report.cpu_ms and inputs.is_attempt(report.job, report.attempt):
            self._late[report.job, report.attempt, session.name] = report.cpu_ms
        self._reject(session, attempt)

    def _end(self, lease: Lease, report: pb.Finished) -> bool:
        if report.outcome in _HAND_BACKS:
            cause = inputs.text(report.error) or "its agent could not start it"
            return self._round.hand_back(lease, cause, may_be_the_job=_HAND_BACKS[report.outcome])
        event, stop, ending = inputs.ending(report, self._limits)
        if stop:
            self._round.ask_stop(lease, stop)
        return self._round.end(lease, event, ending)

    def _reject(self, session: Session, attempt: Attempt) -> None:
        if session.attempts.get(attempt[0]) == attempt[1:]:
            del session.attempts[attempt[0]]
        self._rejected.append((session, attempt))


def _slots_in(frames: Sequence[tuple[Session, pb.AgentFrame]], *kinds: str) -> list[int]:
    return [
        session.slot_ids[report.slot]
        for session, frame in frames
        for kind in kinds
        for report in getattr(frame, kind)
        if report.slot < len(session.slot_ids)
    ]
