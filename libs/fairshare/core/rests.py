"""Who is to blame when a job cannot start, and who is kept from its type meanwhile.

A job that cannot start is handed back, and its tenant pays nothing. Something must then stop the next
job from meeting the same fault at once, or a broken agent, whose slots are always free, would take the
whole queue. That is a *rest*; see `core.rest`. It is over as soon as a job gets past the fault. A job
type can have one rest of each of two kinds:

- **Agents rest** when nothing in the job can be the cause: a missing secret, an image that cannot be
  pulled. A type that is broken everywhere soon rests on every agent.
- **Tenants rest** when the job may be the cause, as when `prepare_url` answers 500. One tenant's failures
  never affect another. Once two have failed with no start between them, all others get one job at a time.
  A few bad jobs at the front of a queue would take every probe, so each job that fails is *parked* until
  those behind it have had a turn.

Only other jobs can show whether a doubtful fault is one job's own. A hand-back *counts* against a job if
both of these hold, and the job pays a failure for each that counts after `FREE_HAND_BACKS`:

- No tenant was resting when it was assigned. So another job has started since the last failure, and this
  is no outage, except at an outage's very beginning or end.
- No job that was handed back has started lately. If one has, such faults pass, as with a rate limit.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from fairshare.backoff import backoff_seconds
from fairshare.core.rest import LONGEST_BACKOFF_MS, OTHERS, Parked, Rest

FREE_HAND_BACKS = 3
MAX_TENANTS = 20
"""A rest names no more than this many. The others' failures are then those of `OTHERS`."""
PARKED_MS = 2 * LONGEST_BACKOFF_MS

_MAX_PARKED = 256
_LATELY_MS = 30_000


@dataclass(slots=True)
class StoredRests:
    """Each by job type."""

    agents: dict[str, Rest] = field(default_factory=dict)
    tenants: dict[str, Rest] = field(default_factory=dict)
    recovered_at_ms: dict[str, int] = field(default_factory=dict)
    """About when a job that had been handed back last started, if that was lately."""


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
        return bool(self.agents or self.tenants or self.stored.recovered_at_ms)

    def cause_for(self, job_type: str, tenant: int) -> str | None:
        """What may be keeping a job from starting."""
        rest = self.tenants.get(job_type)
        if rest is None or rest.member_for(tenant) not in rest:
            rest = self.agents.get(job_type)
        return rest.cause if rest else None

    def next_turn_ms(self) -> int | None:
        return min(filter(None, (rest.wake_at_ms for _, rest in self._all())), default=None)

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
        rest = self.agents.setdefault(trial.type, Rest(definition, now_ms))
        rest.cause, rest.failed_at_ms = cause, now_ms
        if trial.agent not in rest:
            rest.join(trial.agent, now_ms)
        rest.end_probe(trial.job, now_ms + rest.long_backoff_ms(now_ms))
        self.version += 1

    def job_failed(self, trial: Trial, cause: str, definition: str, now_ms: int) -> bool:
        """Whether this counts against the job."""
        known = self.tenants.get(trial.type)
        rest = self.tenants.setdefault(trial.type, Rest(definition, now_ms))
        rest.cause, rest.failed_at_ms = cause, now_ms
        rest.end_probe(trial.job, now_ms + rest.short_backoff_ms(now_ms))
        named = [member for member in rest.members if member != OTHERS]
        if str(trial.tenant) not in named and len(named) < MAX_TENANTS:
            rest.join(str(trial.tenant), now_ms)
            # Its first probe has no backoff, so that one bad job hardly holds up its tenant's others.
            rest.let_probe(str(trial.tenant))
            if named and OTHERS not in rest:
                rest.join(OTHERS, now_ms)
            rest.let_probe(OTHERS)
        self.version += 1
        was_assigned_while_resting = known is not None and trial.assigned_at_ms >= known.since_ms
        return not was_assigned_while_resting and trial.type not in self.stored.recovered_at_ms

    def park(self, trial: Trial, hand_backs: int, now_ms: int) -> None:
        """After `job_failed`. The caller puts the job off for `PARKED_MS`."""
        parked = self.tenants[trial.type].parked
        parked[trial.job] = Parked(
            trial.tenant, now_ms, now_ms + int(backoff_seconds(hand_backs, 1, 30) * 1_000)
        )
        if len(parked) > _MAX_PARKED:
            self._unpark(parked, [next(iter(parked))])

    def started(self, trial: Trial, was_handed_back: bool, now_ms: int) -> None:
        recovered_at_ms = self.stored.recovered_at_ms
        if was_handed_back and now_ms - recovered_at_ms.get(trial.type, 0) > _LATELY_MS // 10:
            recovered_at_ms[trial.type] = now_ms
            self.version += 1
        # An attempt from before the rest proves nothing: it may have been prepared before the fault.
        if (rest := self.tenants.get(trial.type)) and trial.assigned_at_ms >= rest.since_ms:
            self._unpark(rest.parked, list(rest.parked))
            del self.tenants[trial.type]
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
        for rest in filter(None, (self.agents.get(trial.type), self.tenants.get(trial.type))):
            self.version += rest.end_probe(trial.job, now_ms)

    # What time and operators change

    def take_turns(self, now_ms: int) -> None:
        for _, rest in self._all():
            self.version += rest.take_turn(now_ms)
        for job_type, at_ms in list(self.stored.recovered_at_ms.items()):
            if abs(now_ms - at_ms) > _LATELY_MS:
                del self.stored.recovered_at_ms[job_type]
                self.version += 1

    def recall_parked(self, has_jobs: Callable[[int, str], bool], now_ms: int) -> None:
        """Give a probing tenant that has no other job of the type the one that was parked first."""
        for job_type, rest in self.tenants.items():
            for job, parked in rest.parked.items() if rest.probing else ():
                due_ms = max(parked.due_ms, parked.failed_at_ms + rest.long_backoff_ms(parked.failed_at_ms))
                is_probing = rest.member_for(parked.tenant) in rest.probing
                if due_ms <= now_ms and is_probing and not has_jobs(parked.tenant, job_type):
                    self._unpark(rest.parked, [job])
                    break

    def release_agents(self, is_released: Callable[[str], bool]) -> None:
        for job_type, rest in list(self.agents.items()):
            for members in (rest.barred, rest.probing):
                kept = [name for name in members if not is_released(name)]
                self.version += len(kept) != len(members)
                members[:] = kept
            if not rest.members:
                del self.agents[job_type]

    def follow_edits(self, definition_of: Callable[[str], str], now_ms: int) -> None:
        """An edited type is tried again at once."""
        for job_type, rest in self._all():
            if rest.definition == (definition := definition_of(job_type)):
                continue
            self.version += 1
            if rest is self.agents.get(job_type):
                del self.agents[job_type]
                continue
            # Tenants go on resting, or each edit during an outage would count against their jobs.
            self._unpark(rest.parked, list(rest.parked))
            rest.probing, rest.barred, rest.probes = rest.members, [], {}
            rest.definition, rest.joined_at_ms = definition, now_ms

    # Who is barred

    def barred_by_agent(self) -> dict[str, list[str]]:
        barred: dict[str, list[str]] = {}
        for job_type, rest in self.agents.items():
            for agent in rest.shut_out:
                barred.setdefault(agent, []).append(job_type)
        return barred

    def barred_by_tenant(self) -> tuple[dict[int, frozenset[str]], frozenset[str]]:
        """The types barred to each tenant that some rest names, and those barred to all others."""
        rests = self.tenants.items()
        named = {int(member) for _, rest in rests for member in rest.members if member != OTHERS}
        return (
            {
                t: frozenset(name for name, rest in rests if rest.member_for(t) in rest.shut_out)
                for t in named
            },
            frozenset(name for name, rest in rests if OTHERS in rest.shut_out),
        )

    def _unpark(self, parked: dict[str, Parked], jobs: list[str]) -> None:
        self.unparked |= {job: parked.pop(job).due_ms for job in jobs}
        self.version += 1

    def _all(self) -> list[tuple[str, Rest]]:
        return [*self.agents.items(), *self.tenants.items()]
