"""What is kept from running a type of job after one could not start, and when it is tried again.

A job that cannot start is handed back, and its tenant pays nothing. Something must then stop the next
job from meeting the same fault at once, or a broken agent, whose slots are always free, would take the
whole queue. That is a *rest*. A job type can have one of each of two kinds:

- **Agents rest** when nothing in the job can be the cause: a missing secret, an image that cannot be
  pulled. A type that is broken everywhere soon rests on every agent.
- **Tenants rest** when the job may be the cause, as when `prepare_url` answers 500. Other tenants' jobs
  are still tried, so no tenant can stop a type for the rest. Only once `MAX_TENANTS` have failed with
  no start between them do all others rest too, as the one member `OTHERS`.

The members of a rest are *barred* from the type. They take turns to *probe*: after each backoff, the one
that has waited longest may be given one job. The rest is over as soon as a probe gets past the fault.

Only other jobs can show whether a doubtful fault is one job's own. If tenants were resting when the job
was assigned, the fault was already known, and the hand-back proves nothing. If not, then another job has
started since the last failure, and the hand-back *counts* against this one. An outage can count once or
twice, at its edges, so a job pays a failure only after `FREE_HAND_BACKS`.

A few such jobs at the front of a queue would take every probe, so each is *parked*: put off until the
jobs behind it have had a turn, or until the rest is over.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from fairshare.backoff import backoff_seconds

FREE_HAND_BACKS = 3
MAX_TENANTS = 20
OTHERS = "*"

_FIRST_BACKOFF_MS = 1_000
_USUAL_BACKOFF_MS = 30_000
_LONGEST_BACKOFF_MS = 600_000
_TURN_MS = 1_000
"""If the member whose turn it is takes no job for this long, the next one may probe too."""
_PROBE_MS = 120_000
"""If a probe has no result after this long, as with a large pull, the next one starts beside it."""
_SHOWN_MS = 3 * _LONGEST_BACKOFF_MS
_MAX_PARKED = 256


@dataclass(slots=True)
class Rest:
    """Members are agents' names, or tenants' ids as text."""

    cause: str
    """The latest failure's."""
    since_ms: int
    failed_at_ms: int
    next_turn_ms: int
    failed_probes: int
    barred: list[str] = field(default_factory=list)
    """The one that has waited longest comes first."""
    probing: list[str] = field(default_factory=list)
    """These may each be given one job."""
    probe: str | None = None
    """The job of the latest probe, until its attempt ends."""
    parked: dict[str, int] = field(default_factory=dict)
    """For each parked job, when it is due if the rest is over by then."""
    definition: str = ""
    """A digest of the type as it was when the rest began."""

    def __contains__(self, member: str) -> bool:
        return member in self.barred or member in self.probing

    def is_recent(self, now_ms: int) -> bool:
        """A rest outlasts its cause if no job comes to probe it. People are then no longer told of it."""
        return now_ms - self.failed_at_ms < _SHOWN_MS

    def member_for(self, tenant: int) -> str:
        return OTHERS if OTHERS in self and str(tenant) not in self else str(tenant)

    def backoff_ms(self) -> int:
        """It doubles up to half a minute. In a long outage it grows on, to a tenth of the time so far."""
        cap = min(max(_USUAL_BACKOFF_MS, (self.failed_at_ms - self.since_ms) // 10), _LONGEST_BACKOFF_MS)
        return int(backoff_seconds(self.failed_probes, _FIRST_BACKOFF_MS, cap))

    def fail(self, member: str, job: str, cause: str, now_ms: int) -> None:
        """Jobs that were on their way when the member was barred do not lengthen the backoff."""
        self.cause, self.failed_at_ms = cause, now_ms
        if was_probe := job == self.probe:
            self.failed_probes, self.probe = self.failed_probes + 1, None
        if was_probe or not self.barred:
            self.next_turn_ms = now_ms + (self.backoff_ms() if self.failed_probes else 0)
        if member not in self:
            self.barred.append(member)

    def take_turn(self, now_ms: int) -> bool:
        """A turn that is further off than any backoff comes from a clock that has since stepped back."""
        if not self.barred or now_ms < self.next_turn_ms <= now_ms + _LONGEST_BACKOFF_MS:
            return False
        self.probing.append(self.barred.pop(0))
        self.next_turn_ms = now_ms + _TURN_MS
        return True

    def begin_probe(self, member: str, job: str, now_ms: int) -> bool:
        if member not in self.probing:
            return False
        self.probing.remove(member)
        self.barred.append(member)
        self.probe, self.next_turn_ms = job, now_ms + _PROBE_MS
        return True


@dataclass(slots=True)
class StoredRests:
    """Each by job type."""

    agents: dict[str, Rest] = field(default_factory=dict)
    tenants: dict[str, Rest] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Trial:
    """An attempt, as far as rests are concerned with it."""

    type: str
    job: str
    tenant: int
    agent: str
    assigned_at_ms: int


class Rests:
    def __init__(self, stored: StoredRests) -> None:
        self.stored = stored
        self.agents, self.tenants = stored.agents, stored.tenants
        self.version = 0
        """It rises with each change, so that the caller knows when to store them and to bar anew."""
        self.unparked: dict[str, int] = {}
        """Jobs that are now due sooner, and when. The caller moves them and clears this."""

    def __bool__(self) -> bool:
        return bool(self.agents or self.tenants)

    def cause_for(self, job_type: str, tenant: int) -> str | None:
        """What may be keeping a job from starting."""
        rest = self.of_tenant(job_type, tenant) or self.agents.get(job_type)
        return rest.cause if rest else None

    def of_tenant(self, job_type: str, tenant: int) -> Rest | None:
        rest = self.tenants.get(job_type)
        return rest if rest and rest.member_for(tenant) in rest else None

    def next_turn_ms(self) -> int | None:
        return min((rest.next_turn_ms for _, rest in self._all() if rest.barred), default=None)

    # What becomes of attempts

    def assigned(self, trial: Trial, now_ms: int) -> bool:
        """Whether this is a probe, so that its agent or its tenant is barred again."""
        is_probe = False
        if rest := self.agents.get(trial.type):
            is_probe = rest.begin_probe(trial.agent, trial.job, now_ms)
        if rest := self.tenants.get(trial.type):
            is_probe |= rest.begin_probe(rest.member_for(trial.tenant), trial.job, now_ms)
            self.version += rest.parked.pop(trial.job, None) is not None
        self.version += is_probe
        return is_probe

    def agent_failed(self, trial: Trial, cause: str, definition: str, now_ms: int) -> None:
        new = Rest(cause, now_ms, now_ms, now_ms, failed_probes=1, definition=definition)
        self.agents.setdefault(trial.type, new).fail(trial.agent, trial.job, cause, now_ms)
        self.version += 1

    def job_failed(self, trial: Trial, cause: str, definition: str, now_ms: int) -> bool:
        """Whether this counts against the job."""
        # The first probe has no backoff, so one bad job hardly holds up the rest of its tenant's.
        new = Rest(cause, now_ms, now_ms, now_ms, failed_probes=0, definition=definition)
        rest = self.tenants.setdefault(trial.type, new)
        counts = trial.job != rest.probe and (rest is new or trial.assigned_at_ms < rest.since_ms)
        member = rest.member_for(trial.tenant)
        is_full = member not in rest and len(rest.barred) + len(rest.probing) >= MAX_TENANTS
        rest.fail(OTHERS if is_full else member, trial.job, cause, now_ms)
        self.version += 1
        return counts

    def park(self, trial: Trial, hand_backs: int, now_ms: int) -> int:
        """How long a job waits after `job_failed`: one turn for each parked job, or its own backoff."""
        rest = self.tenants[trial.type]
        own_ms = int(backoff_seconds(hand_backs, _FIRST_BACKOFF_MS, _USUAL_BACKOFF_MS))
        if trial.job not in rest.parked and len(rest.parked) >= _MAX_PARKED:
            return own_ms
        rest.parked[trial.job] = now_ms + own_ms
        return max(own_ms, min((len(rest.parked) + 1) * rest.backoff_ms(), 2 * _LONGEST_BACKOFF_MS))

    def started(self, trial: Trial) -> None:
        """An attempt from before the rest proves nothing: it may have been prepared before the fault."""
        if (rest := self.tenants.get(trial.type)) and trial.assigned_at_ms >= rest.since_ms:
            self.unparked |= self.tenants.pop(trial.type).parked
            self.version += 1

    def ran(self, trial: Trial) -> None:
        """A start is not enough to end agents' rest, since a program can fail to launch after it.

        It ends for all of them, as they often share the cause. One that is still broken soon rests again.
        """
        rest = self.agents.get(trial.type)
        if rest and trial.agent in rest and trial.assigned_at_ms > rest.since_ms:
            del self.agents[trial.type]
            self.version += 1

    def ended(self, trial: Trial, now_ms: int) -> None:
        """A probe that ends with no result, as by a cancel, is made again at once."""
        for rest in (self.agents.get(trial.type), self.tenants.get(trial.type)):
            if rest and rest.probe == trial.job:
                rest.probe, rest.next_turn_ms = None, now_ms
                self.version += 1

    # What time and operators change

    def take_turns(self, now_ms: int) -> None:
        for _, rest in self._all():
            self.version += rest.take_turn(now_ms)

    def release_agents(self, is_released: Callable[[str], bool]) -> None:
        for job_type, rest in list(self.agents.items()):
            for members in (rest.barred, rest.probing):
                kept = [name for name in members if not is_released(name)]
                self.version += len(kept) != len(members)
                members[:] = kept
            if not rest.barred and not rest.probing:
                del self.agents[job_type]

    def follow_edits(self, definition_of: Callable[[str], str]) -> None:
        """An edited type is tried again at once."""
        for job_type, rest in self._all():
            if rest.definition == (definition := definition_of(job_type)):
                continue
            self.version += 1
            if rest is self.agents.get(job_type):
                del self.agents[job_type]
                continue
            # Tenants go on resting, or each edit during an outage would count against their jobs.
            self.unparked |= rest.parked
            rest.probing, rest.barred, rest.parked = rest.probing + rest.barred, [], {}
            rest.definition, rest.failed_probes = definition, 0

    # Who is barred

    def barred_by_agent(self) -> dict[str, list[str]]:
        barred: dict[str, list[str]] = {}
        for job_type, rest in self.agents.items():
            for agent in rest.barred:
                barred.setdefault(agent, []).append(job_type)
        return barred

    def barred_by_tenant(self) -> tuple[dict[int, frozenset[str]], frozenset[str]]:
        """The types barred to each tenant that some rest names, and those barred to all others."""
        rests = self.tenants.items()
        named = {int(m) for _, rest in rests for m in (*rest.barred, *rest.probing) if m != OTHERS}
        return (
            {t: frozenset(name for name, rest in rests if rest.member_for(t) in rest.barred) for t in named},
            frozenset(name for name, rest in rests if OTHERS in rest.barred),
        )

    def _all(self) -> list[tuple[str, Rest]]:
        return [*self.agents.items(), *self.tenants.items()]
