"""Who gets a free slot of one group.

Each option narrows who may stand (an `Opening`, with a board of its own) and leaves the ranking alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from fairshare.core.backlog import LaneKey, Opening
from fairshare.core.board import Board
from fairshare.core.model import Group, Slot
from fairshare.core.ranking import Candidate
from fairshare.core.rules import Rules


class _Boards(NamedTuple):
    exact: Board
    smaller: Board | None


def _lanes(rules: Rules, sizes: list[str]) -> frozenset[LaneKey]:
    return frozenset((name, size) for name, kind in rules.types.items() if not kind.paused for size in sizes)


class Picker:
    def __init__(
        self, rules: Rules, size: str, counts: dict[str, int], board: Callable[[Opening], Board]
    ) -> None:
        """`counts` has the number of slots of each size that has any, smallest first."""
        self.slots = counts[size]
        self._headroom = rules.sizes[size].headroom
        self._steal_margin = rules.steal_margin

        # A size with no slots counts as an exact fit for the next size up that has some.
        sizes = list(rules.sizes)
        ends = [sizes.index(name) + 1 for name in counts]
        end = sizes.index(size) + 1
        start = max((other for other in ends if other < end), default=0)
        exact = Opening(size, _lanes(rules, sizes[start:end]), _lanes(rules, sizes[: ends[-1]]))
        smaller = _lanes(rules, sizes[:start])

        self._boards: dict[tuple[bool, bool], _Boards] = {}
        for express in {False, rules.sizes[size].express_slots > 0}:
            for headroom in {False, self._headroom > 0}:
                limit_ms = rules.sizes[size].express_ms if express else None
                opening = replace(exact, express_ms=limit_ms, headroom=headroom)
                self._boards[express, headroom] = _Boards(
                    board(opening), board(replace(opening, lanes=smaller)) if smaller else None
                )
        self._ordinary = self._boards[False, False]
        self.waiting = self._ordinary.exact
        """The tenants whose next job is of this group's size."""

    def choose(self, slot: Slot, group: Group, free: int, now_ms: int) -> Candidate | None:
        boards = self._boards[slot.express, free <= self._headroom]
        contenders = self._contenders(boards, now_ms)
        if not contenders:
            return None
        # The clock follows all who wait, so that a reserved slot does not move it past the others.
        for_clock = contenders if boards is self._ordinary else self._contenders(self._ordinary, now_ms)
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
