"""The scheduler that the dispatcher and the simulator both drive.

Everything that decides a pick is in the accounts, the groups and the queued jobs. The boards are
indexes over those, so a Scheduler built afresh from the same state makes the same picks.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

from fairshare.core import charging, fleet, preemption
from fairshare.core.backlog import EXPRESS_LOOKAHEAD, Backlog, Opening
from fairshare.core.board import Board
from fairshare.core.fixed import BITS
from fairshare.core.lifecycle import Outcome, Stop
from fairshare.core.model import Account, Bars, Booking, Group, Pick, QueuedJob, Running, Slot, Terms
from fairshare.core.picking import Picker, closed_types, home_groups
from fairshare.core.ranking import Candidate, Ranking, ranking_for
from fairshare.core.rules import Rules
from fairshare.core.usage import add_usage, weight


class Scheduler:
    def __init__(
        self, rules: Rules, groups: dict[str, Group], ranking: Callable[[Rules], Ranking] = ranking_for
    ) -> None:
        self.rules = rules
        self.groups = groups
        self.touched: set[int] = set()
        """Tenants whose accounts changed. The caller stores those and clears this."""
        self.lookahead = EXPRESS_LOOKAHEAD if any(size.express_slots for size in rules.sizes.values()) else 1
        """How many jobs at the front of a lane a pick may read."""
        self._ranking = ranking
        self._backlogs: dict[int, Backlog] = {}
        self._slots: dict[int, Slot] = {}
        self._bars = Bars()
        self._kinds: set[tuple[str, frozenset[str]]] = set()
        """Each size with each set of types that one of its slots is barred from."""
        self._pickers: dict[str, Picker] = {}
        self._boards: list[Board] = []
        self._spare_boards: list[Board] = []
        """Those that no picker has now. They are reused, as each probe changes the bars twice."""
        self._tick = 0

    # Tenants and their jobs

    def __contains__(self, tenant: int) -> bool:
        return tenant in self._backlogs

    def set_tenant(self, tenant: int, terms: Terms, account: Account) -> None:
        known = self._backlogs.get(tenant)
        lanes = known.lanes if known else {}
        self._backlogs[tenant] = Backlog(terms, account, lanes, self._bars.of_tenant(tenant))
        self._rerank(tenant)

    def account(self, tenant: int) -> Account:
        return self._backlogs[tenant].account

    def forget(self, tenant: int) -> None:
        self._backlogs.pop(tenant, None)
        self.touched.discard(tenant)
        self._rerank(tenant)

    def has_jobs(self, tenant: int) -> bool:
        return tenant in self._backlogs and bool(self._backlogs[tenant].lanes)

    def has_jobs_of(self, tenant: int, job_type: str) -> bool:
        return any(self.lane(tenant, job_type, size) for size in self.rules.sizes)

    def enqueue(self, jobs: Iterable[QueuedJob]) -> None:
        previous = None
        for job in jobs:
            self._backlogs[job.tenant].add(job)
            if job.tenant != previous:
                previous = job.tenant
                self._rerank(previous)

    def lane(self, tenant: int, job_type: str, size: str) -> Sequence[QueuedJob]:
        backlog = self._backlogs.get(tenant)
        return backlog.lanes.get((job_type, size), ()) if backlog else ()

    def queued(self, tenant: int) -> Iterator[QueuedJob]:
        """All of a tenant's jobs, lane by lane."""
        return chain.from_iterable(self._backlogs[tenant].lanes.values())

    def remove(self, job: QueuedJob) -> None:
        self._backlogs[job.tenant].remove(job)
        self._rerank(job.tenant)

    def discard(self, tenant: int, job_type: str, size: str, unwanted: Callable[[QueuedJob], bool]) -> None:
        if backlog := self._backlogs.get(tenant):
            backlog.discard((job_type, size), unwanted)
            self._rerank(tenant)

    # Picking

    def set_fleet(self, agents: Iterable[Sequence[tuple[int, str]]]) -> dict[int, Slot]:
        """Take each agent's connected slots, as pairs of id and size."""
        self._slots = fleet.arrange(self.rules, agents)
        self._arrange_pickers()
        return self._slots

    def set_bars(self, bars: Bars) -> None:
        """Call it between two runs of `dispatch`, and not within one."""
        old, self._bars = self._bars, bars
        everyone = bars.other_tenants != old.other_tenants
        for tenant in self._backlogs if everyone else (old.tenants.keys() | bars.tenants.keys()):
            if (backlog := self._backlogs.get(tenant)) and backlog.barred != bars.of_tenant(tenant):
                backlog.barred = bars.of_tenant(tenant)
                self._rerank(tenant)
        if bars.slots != old.slots:
            self._arrange_pickers()

    def _arrange_pickers(self) -> None:
        kinds = {(slot.size, self._bars.of_slot(slot.id)) for slot in self._slots.values()}
        if kinds != self._kinds:
            closed = closed_types(kinds)
            homes, sizes = home_groups(self.rules, closed), filter(closed.__contains__, self.rules.sizes)
            self._kinds, self._spare_boards = kinds, list(self._boards)
            self._pickers = {size: Picker(self.rules, size, homes, self._new_board) for size in sizes}
        counts = Counter(slot.size for slot in self._slots.values())
        for size, picker in self._pickers.items():
            picker.slots = counts[size]
        if not self._bars.slots:
            self._boards = [board for board in self._boards if board not in self._spare_boards]
            self._spare_boards = []

    def dispatch(self, free: Iterable[Slot], now_ms: int) -> Iterator[Pick]:
        """Fill free slots, smallest first. Each pick is booked already; lanes may be refilled between two."""
        if not self._survey(now_ms):
            return
        handed: dict[str, deque[Slot]] = defaultdict(deque)
        for slot in free:
            handed[slot.size].append(slot)
        unsettled = True
        while unsettled:
            unsettled = False
            for size, picker in self._pickers.items():
                if handed.get(size):
                    for pick in self._fill(picker, self._group(size), handed[size], now_ms):
                        # A pick can bring a short job into view of an express slot that found none.
                        unsettled = self.lookahead > 1
                        yield pick

    def _survey(self, now_ms: int) -> bool:
        """Rank whoever changed, move idle groups' clocks, and say whether any job is eligible."""
        self._follow_decay(now_ms)
        eligible = False
        for size, picker in self._pickers.items():
            if picker.waiting.refresh(now_ms):
                eligible = True
            elif not (group := self._group(size)).busy:
                group.clock = max(group.clock, group.highest_tag)
        return eligible

    def _fill(self, picker: Picker, group: Group, slots: deque[Slot], now_ms: int) -> Iterator[Pick]:
        """Takes the slots that it fills out of `slots`."""
        if group.claims:
            yield from self._honour_claims(picker, group, slots, now_ms)
        kinds: dict[tuple[bool, frozenset[str]], list[Slot]] = defaultdict(list)
        for slot in slots:
            kinds[slot.express, self._bars.of_slot(slot.id)].append(slot)
        left = len(slots)
        slots.clear()
        # Ordinary slots go first: no job overruns there, and an express slot stays free for the next arrival.
        # Likewise, a slot that may run more types is left for the jobs that need it.
        for express, barred in sorted(kinds, key=lambda kind: (kind[0], -len(kind[1]))):
            kind = kinds[express, barred]
            for index, slot in enumerate(kind):
                candidate = picker.choose(slot, barred, group, max(picker.slots - group.busy, left), now_ms)
                if candidate is None:
                    slots.extend(kind[index:])
                    break
                left -= 1
                yield self._book(candidate, slot, group, now_ms, picker.is_unopposed(now_ms))

    def _honour_claims(self, picker: Picker, group: Group, slots: deque[Slot], now_ms: int) -> Iterator[Pick]:
        claimants = {slot: tenant for slot, tenant, until_ms in group.claims if now_ms < until_ms}
        for slot in [slot for slot in slots if slot.id in claimants]:
            tenant = claimants.pop(slot.id)
            picker.waiting.refresh(now_ms)
            candidate = picker.waiting.candidates.get(tenant)
            if candidate and not slot.express and candidate.job.type not in self._bars.of_slot(slot.id):
                slots.remove(slot)
                yield self._book(candidate, slot, group, now_ms, alone=False)
        group.claims = [claim for claim in group.claims if claim[0] in claimants]

    def _book(self, candidate: Candidate, slot: Slot, group: Group, now_ms: int, alone: bool) -> Pick:
        job, account = candidate.job, candidate.account
        self._backlogs[candidate.tenant].remove(job)
        booking = charging.book(
            self.rules, account, group, slot, job, candidate.weight, candidate.estimate_ms, alone, now_ms
        )
        self._touch(candidate.tenant)
        return Pick(slot, job, booking)

    # Charging

    def clamp_cpu(self, group: str, cpu_ms: int, wall_ms: int) -> int:
        """A report of CPU time, cut down to what a slot of this group could have done."""
        size = self.rules.sizes.get(group)
        return max(0, min(cpu_ms, wall_ms * size.millicpus // 1_000) if size else cpu_ms)

    def heartbeat(self, tenant: int, booking: Booking, cpu_ms: int, wall_ms: int, now_ms: int) -> Stop | None:
        """Book any charge past what is booked, and say if the attempt has passed a limit."""
        charge_ms = charging.cost_ms(self.rules, cpu_ms, wall_ms)
        if charge_ms > booking.booked_ms:
            charging.top_up(self.rules, self.account(tenant), booking, charge_ms, now_ms)
            self._touch(tenant)
        return charging.passed_limit(self.rules, booking, cpu_ms, charge_ms)

    def finish(
        self,
        tenant: int,
        booking: Booking,
        outcome: Outcome,
        cpu_ms: int,
        wall_ms: int | None,
        now_ms: int,
        unseen_ms: int = 0,
    ) -> int:
        """Settle an attempt and return its charge.

        `wall_ms` is None if its time in the slot is not its own doing. `unseen_ms` is how long it may have
        run on after its last report: it is taken to have used its booking, as far as that time allows.
        """
        account, group = self._backlogs[tenant].account, self._group(booking.group)
        if unseen_ms and booking.booked_ms > cpu_ms:
            cpu_ms += self.clamp_cpu(booking.group, booking.booked_ms - cpu_ms, unseen_ms)
        charge_ms = charging.final_charge_ms(self.rules, outcome, cpu_ms, wall_ms)
        charging.settle(self.rules, account, group, booking, charge_ms, now_ms)
        if outcome is Outcome.COMPLETED:
            charging.learn(account, group, booking, charge_ms)
        self._touch(tenant)
        return charge_ms

    def charge_late(self, tenant: int, cpu_ms: int, now_ms: int) -> None:
        """Add CPU that a stale attempt reported beyond its charge."""
        add_usage(self.rules, self.account(tenant), cpu_ms << BITS, now_ms)
        self._touch(tenant)

    # Stopping attempts

    def next_size(self, job_type: str, size: str) -> str | None:
        """The size for a job that outgrew a slot of `size`, if it may move up."""
        kind, sizes = self.rules.types.get(job_type), list(self.rules.sizes)
        if kind is None or kind.escalates_to not in sizes or size not in sizes:
            return None
        above = sizes.index(size) + 1
        return sizes[above] if above <= sizes.index(kind.escalates_to) else None

    def wants_preemption(self, now_ms: int) -> bool:
        """Whether `preempt` might stop anything."""
        if self.rules.preempt_after_ms is None or not any(
            kind.preemptible for kind in self.rules.types.values()
        ):
            return False
        self._follow_decay(now_ms)
        claimants = self._claimants(now_ms)
        return any(
            waiter.held < self._group(size).busy
            for size, picker in self._pickers.items()
            for waiter in preemption.overdue(self.rules, picker, claimants, now_ms)
        )

    def preempt(self, running: Iterable[Running], now_ms: int) -> list[int]:
        """The slots whose attempts to stop. Each is claimed for its waiter, in `groups`."""
        self._follow_decay(now_ms)
        attempts = [attempt for attempt in running if not attempt.booking.express]
        stopped = []
        for size, picker in self._pickers.items():
            waiters = list(preemption.overdue(self.rules, picker, self._claimants(now_ms), now_ms))
            if not waiters:
                continue
            contest = preemption.Contest(
                self.rules,
                [attempt for attempt in attempts if attempt.booking.group == size],
                picker.waiting.candidates.values(),
                partial(self._standing, size, now_ms),
                self._bars,
            )
            for slot, tenant in contest.victims(waiters):
                self._group(size).claims.append([slot, tenant, now_ms + self.rules.claim_ms])
                stopped.append(slot)
        return stopped

    def _claimants(self, now_ms: int) -> set[int]:
        claims = (claim for group in self.groups.values() for claim in group.claims)
        return {tenant for _, tenant, until_ms in claims if now_ms < until_ms}

    def _standing(self, size: str, now_ms: int, tenant: int) -> tuple[int, int]:
        backlog = self._backlogs[tenant]
        return weight(self.rules, backlog.terms, backlog.account, now_ms), backlog.account.finish_tags[size]

    # Indexes

    def _group(self, size: str) -> Group:
        return self.groups.get(size) or self.groups.setdefault(size, Group())

    def _new_board(self, opening: Opening) -> Board:
        if alike := [board for board in self._spare_boards if board.opening.kind == opening.kind]:
            board = min(alike, key=lambda board: len(board.opening.lanes ^ opening.lanes))
            self._spare_boards.remove(board)
            board.reopen(opening)
        else:
            board = Board(self.rules, opening, self._ranking(self.rules), self._backlogs)
            self._boards.append(board)
        return board

    def _follow_decay(self, now_ms: int) -> None:
        if (tick := now_ms // self.rules.tick_ms) != self._tick:
            self._tick = tick
            for board in self._boards:
                board.stale.update(board.candidates)

    def _touch(self, tenant: int) -> None:
        self.touched.add(tenant)
        for board in self._boards:
            board.stale.add(tenant)

    def _rerank(self, tenant: int) -> None:
        for board in self._boards:
            board.stale.add(tenant)
