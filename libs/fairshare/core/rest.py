"""One rest: some agents, or some tenants, that are kept from one job type and take turns to try it again.

Each member is either *barred* or *probing*. A probing member may be given one job, its probe, and is then
barred again. When a probe fails, the rest waits out a backoff, and then the member that has been barred
longest starts probing. So however many members there are, they make about one attempt for each backoff.
`core.rests` decides who joins a rest, and when it is over.
"""

from dataclasses import dataclass, field

OTHERS = "*"
"""As a member, it stands for all tenants that the rest does not name."""

LONGEST_BACKOFF_MS = 600_000

_FIRST_BACKOFF_MS = 1_000
_USUAL_BACKOFF_MS = 30_000
_TURN_MS = 1_000
"""If the member whose turn it is takes no job for this long, the next one starts probing too."""
_PROBE_MS = 120_000
"""A probe that has no result after this long, as with a large pull, no longer holds up the next."""
_MAX_PROBES = 2
"""Probes can hang, so few may hold slots at once. With two, one member's never shuts out all the others."""


@dataclass(slots=True)
class Parked:
    tenant: int
    failed_at_ms: int
    due_ms: int
    """The end of the job's own backoff."""


@dataclass(slots=True)
class Rest:
    """Members are agents' names, or tenants' ids as text."""

    definition: str
    """A digest of the type, by which an edit is noticed."""
    since_ms: int
    cause: str = ""
    """That of the latest failure."""
    failed_at_ms: int = 0
    joined_at_ms: int = 0
    """When the newest member joined. Backoffs count from then, so that it does not inherit a long one."""
    next_turn_ms: int = 0
    barred: list[str] = field(default_factory=list)
    """The one that has waited longest comes first."""
    probing: list[str] = field(default_factory=list)
    probes: dict[str, int] = field(default_factory=dict)
    """The jobs that are out as probes, each with the time until which it is waited for."""
    parked: dict[str, Parked] = field(default_factory=dict)
    """Jobs that are put off until the rest is over or has no other job to try, oldest first."""

    def __contains__(self, member: str) -> bool:
        return member in self.barred or member in self.probing

    @property
    def members(self) -> list[str]:
        return self.barred + self.probing

    @property
    def shut_out(self) -> list[str]:
        """The members that may not be given a job now."""
        return self.members if len(self.probes) >= _MAX_PROBES else self.barred

    @property
    def wake_at_ms(self) -> int | None:
        """When `take_turn` next has something to do."""
        return min(self.probes.values(), default=self.next_turn_ms if self.barred else None)

    def is_recent(self, now_ms: int) -> bool:
        """A rest outlasts its cause if no job comes to probe it. People are then no longer told of it."""
        return now_ms - self.failed_at_ms < 3 * LONGEST_BACKOFF_MS

    def member_for(self, tenant: int) -> str:
        return OTHERS if OTHERS in self and str(tenant) not in self else str(tenant)

    def short_backoff_ms(self, at_ms: int) -> int:
        """Before trying something new: a tenth of the fault's age."""
        return min(max((at_ms - self.joined_at_ms) // 10, _FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS)

    def long_backoff_ms(self, at_ms: int) -> int:
        """Before trying the same again: the fault's whole age, so it doubles, up to half a minute."""
        return max(min(at_ms - self.joined_at_ms, _USUAL_BACKOFF_MS), self.short_backoff_ms(at_ms))

    def join(self, member: str, now_ms: int) -> None:
        self.barred.append(member)
        self.joined_at_ms, self.next_turn_ms = now_ms, now_ms + _FIRST_BACKOFF_MS

    def let_probe(self, member: str) -> None:
        if member in self.barred:
            self.barred.remove(member)
            self.probing.append(member)

    def begin_probe(self, member: str, job: str, now_ms: int) -> bool:
        if member not in self.probing:
            return False
        self.probing.remove(member)
        self.barred.append(member)
        self.probes[job] = now_ms + _PROBE_MS
        return True

    def end_probe(self, job: str, next_turn_ms: int) -> bool:
        """False for any other job, such as one that was on its way when its member was barred."""
        if self.probes.pop(job, None) is None:
            return False
        self.next_turn_ms = next_turn_ms
        return True

    def take_turn(self, now_ms: int) -> bool:
        """Whether anything changed. A time beyond every backoff comes from a clock that has stepped back."""
        if (due_ms := self.wake_at_ms) is None or now_ms < due_ms <= now_ms + LONGEST_BACKOFF_MS:
            return False
        if self.probes:
            return self.end_probe(min(self.probes, key=self.probes.__getitem__), now_ms)
        self.let_probe(self.barred[0])
        # They have not failed yet, so they do not queue behind those who have.
        self.let_probe(OTHERS)
        self.next_turn_ms = now_ms + _TURN_MS
        return True
