"""Who gets a free slot of one group.

Each option narrows who may stand (an `Opening`, with a board of its own) and leaves the ranking alone.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from fairshare.core.backlog import LaneKey, Opening
from fairshare.core.board import Board
from fairshare.core.model import Group, Slot
from fairshare.core.ranking import Candidate
from fairshare.core.rules import Rules


class _Boards(NamedTuple):
    exact: Board
    smaller: Board | None


def closed_types(kinds: Iterable[tuple[str, frozenset[str]]]) -> dict[str, frozenset[str]]:
    """From slots' sizes and barred types: for each size that has slots, the types that none of them takes."""
    closed: dict[str, frozenset[str]] = {}
    for size, barred in kinds:
        closed[size] = closed.get(size, barred) & barred
    return closed


def home_groups(rules: Rules, closed: Mapping[str, frozenset[str]]) -> dict[LaneKey, str]:
    """The group for which each lane waits: the smallest whose slots fit its jobs and may run them."""
    homes = {}
    for name, kind in rules.types.items():
        home = None
        for size in reversed(() if kind.paused else list(rules.sizes)):
            if size in closed and name not in closed[size]:
                home = size
            if home:
                homes[name, size] = home
    return homes


class Picker:
    def __init__(
        self, rules: Rules, size: str, homes: Mapping[LaneKey, str], board: Callable[[Opening], Board]
    ) -> None:
        self.slots = 0
        self._headroom = rules.sizes[size].headroom
        self._steal_margin = rules.steal_margin
        self._express_ms = rules.sizes[size].express_ms
        self._new_board = board

        below = list(takewhile(size.__ne__, rules.sizes))
        exact = frozenset(lane for lane, home in homes.items() if home == size)
        self._exact = Opening(size, exact, frozenset(homes))
        self._smaller = frozenset(lane for lane, home in homes.items() if home in below)
        self._boards: dict[tuple[bool, bool, frozenset[str]], _Boards] = {}
        self._ordinary = self._boards_for(False, False, frozenset())
        self.waiting = self._ordinary.exact
        """The tenants whose next job is of this group's size."""

    def choose(
        self, slot: Slot, barred: frozenset[str], group: Group, free: int, now_ms: int
    ) -> Candidate | None:
        boards = self._boards_for(slot.express, free <= self._headroom, barred)
        contenders = self._contenders(boards, now_ms)
        if not contenders:
            return None
        # The clock follows all who wait, so that a reserved slot does not move it past the others.
        # It does not wait for those whom this slot cannot serve, who may be behind for as long as they like.
        ordinary = self._boards_for(False, False, barred) if barred else self._ordinary
        for_clock = contenders if boards is ordinary else self._contenders(ordinary, now_ms)
        if for_clock:
            lowest = for_clock[0].ranking.lowest_tag()
            if len(for_clock) > 1:
                lowest = min(lowest, for_clock[1].ranking.lowest_tag())
            if lowest > group.clock:
                group.clock = lowest
        best = contenders[0].ranking.best(group, slot.position, free)
        if len(contenders) == 1:
            return best
        return self._reserve(best, contenders[1].ranking.best(group, slot.position, free), group.clock)

    def is_unopposed(self, now_ms: int) -> bool:
        """Whether the candidate just chosen has no rival for this group's slots."""
        if len(self.waiting.candidates) > 1:
            return False
        boards = self._contenders(self._ordinary, now_ms)
        return len(boards) == 1 and len(boards[0].candidates) == 1

    def _boards_for(self, express: bool, headroom: bool, barred: frozenset[str]) -> _Boards:
        if (boards := self._boards.get((express, headroom, barred))) is None:
            opening = replace(
                self._exact, express_ms=self._express_ms if express else None, headroom=headroom
            )
            exact, smaller = (
                replace(opening, lanes=frozenset(lane for lane in lanes if lane[0] not in barred))
                for lanes in (opening.lanes, self._smaller)
            )
            boards = _Boards(self._new_board(exact), self._new_board(smaller) if smaller.lanes else None)
            self._boards[express, headroom, barred] = boards
        return boards

    def _contenders(self, boards: _Boards, now_ms: int) -> tuple[Board, ...]:
        """Prefer-Fit looks at smaller jobs only when no job fits exactly; Reserve always does."""
        exact, smaller = boards
        found = (exact,) if exact.refresh(now_ms) else ()
        if smaller and (not found or self._steal_margin is not None) and smaller.refresh(now_ms):
            return *found, smaller
        return found

    def _reserve(self, exact: Candidate, smaller: Candidate, clock: int) -> Candidate:
        lead = max(exact.tag, clock) - max(smaller.tag, clock)
        return smaller if lead > (self._steal_margin or 0) else exact
