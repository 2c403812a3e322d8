"""The agents whose streams this dispatcher holds, and their credits."""

from collections.abc import Iterable

import grpc
import structlog

from fairshare.errors import ConflictError, InvalidError
from fairshare.protocol import worker_pb2 as pb
from fairshare.store.rounds import agents
from fairshare.store.rounds.agents import Greeting, Stream
from fairshare.store.rounds.round import Round
from fairshare_dispatcher import inputs
from fairshare_dispatcher.session import Session

log = structlog.get_logger()


class Roster:
    def __init__(self) -> None:
        self.sessions: set[Session] = set()
        self.places: dict[int, tuple[Session, int]] = {}
        """The session and number of each slot, by its id."""
        self.credits: dict[int, None] = {}
        """The ids of slots that asked for work, longest waiting first."""
        self.arriving: list[Session] = []
        self.departed: set[Stream] = set()
        """Closed streams whose closing is not committed yet."""
        self._heard: set[Session] = set()
        self._fleet_checked: object = None

    def places_of(self, slot_ids: Iterable[int]) -> list[tuple[Session, int]]:
        """Of those that are here."""
        return [self.places[slot_id] for slot_id in slot_ids if slot_id in self.places]

    def remove(self, session: Session) -> None:
        if session not in self.sessions:
            return
        self.sessions.remove(session)
        self._heard.discard(session)
        self.departed.add(session.stream)
        for slot_id in session.slot_ids:
            # A newer stream of the same agent may have taken the slot over.
            if slot_id in self.places and self.places[slot_id][0] is session:
                del self.places[slot_id]
                self.credits.pop(slot_id, None)

    def close(self, session: Session, code: grpc.StatusCode, reason: str) -> None:
        session.close(code, reason)
        self.remove(session)

    def close_all(self, reason: str) -> None:
        for session in [*self.sessions, *self.arriving]:
            self.close(session, grpc.StatusCode.UNAVAILABLE, reason)
        self.arriving.clear()

    def hear(self, session: Session, frame: pb.AgentFrame) -> None:
        """Take a frame's credits."""
        if session not in self.sessions:
            return
        self._heard.add(session)
        if frame.leaving and not session.leaving:
            session.leaving, session.noted_at_ms = True, 0
        for number in frame.ready:
            if number < len(session.slot_ids):
                self.credits[session.slot_ids[number]] = None

    async def note_presence(self, round_: Round) -> None:
        """Write who has left, and about once per heartbeat who is still here."""
        due_ms = round_.now_ms - round_.settings.heartbeat_interval_seconds * 1000 / 2
        present = [session for session in self._heard if not due_ms < session.noted_at_ms <= round_.now_ms]
        self._heard.clear()
        for session in present:
            session.noted_at_ms = round_.now_ms
        replaced = await agents.note_presence(
            round_,
            [(stream, False, False) for stream in self.departed]
            + [(session.stream, True, session.leaving) for session in present],
        )
        for session in present:
            if session.stream in replaced:
                self._replace(session)

    async def admit(self, round_: Round) -> list[Session]:
        """Register the agents that have said Hello. They are welcomed once the round commits."""
        admitted = []
        for session in list(self.arriving):
            if not session.closed.done() and await self._join(round_, session):
                admitted.append(session)
            self.arriving.remove(session)
        return admitted

    async def drop_replaced(self, round_: Round) -> None:
        """A Hello on any replica voids the credits of that agent's older streams."""
        fleet = await round_.cache.load_fleet(round_.connection)
        if fleet is not self._fleet_checked:
            self._fleet_checked = fleet
            for session in list(self.sessions):
                agent_id, epoch = session.stream
                if agent_id in fleet and fleet[agent_id].epoch != epoch:
                    self._replace(session)

    def _replace(self, session: Session) -> None:
        self.close(session, grpc.StatusCode.ABORTED, "a newer stream of this agent has replaced this one")

    async def _join(self, round_: Round, session: Session) -> bool:
        hello = session.hello
        greeting = Greeting(
            session.name,
            hello.instance,
            inputs.text(hello.host) or "",
            inputs.bigint(hello.seq),
            list(hello.slot_sizes),
            inputs.features(hello),
            session.attempts,
        )
        try:
            stream, session.slot_ids = await agents.join(round_, greeting)
        except InvalidError as error:
            session.close(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:1_000])
            return False
        except ConflictError as error:
            session.close(grpc.StatusCode.ALREADY_EXISTS, str(error))
            return False
        session.joined.set_result(stream)
        session.noted_at_ms = round_.now_ms
        self.sessions.add(session)
        for number, slot_id in enumerate(session.slot_ids):
            self.places[slot_id] = session, number
            self.credits.pop(slot_id, None)
        if session.closed.done():
            self.remove(session)
        log.info("agent connected", agent=session.name, slots=len(session.slot_ids))
        return True
