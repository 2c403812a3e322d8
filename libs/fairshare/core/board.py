"""The candidates for one kind of slot, brought up to date only when a pick needs them."""

from collections.abc import Mapping

from fairshare.core.backlog import Backlog, LaneKey, Opening
from fairshare.core.ranking import Candidate, Ranking
from fairshare.core.rules import Rules
from fairshare.core.usage import handicap, weight


class Board:
    def __init__(
        self, rules: Rules, opening: Opening, ranking: Ranking, backlogs: Mapping[int, Backlog]
    ) -> None:
        self.ranking = ranking
        self.opening = opening
        self.stale: set[int] = set()
        """Tenants whose account, terms or jobs changed since they were last ranked."""
        self.candidates: dict[int, Candidate] = {}
        self._rules = rules
        self._backlogs = backlogs
        self._rerank_those_in(opening.lanes)

    def reopen(self, opening: Opening) -> None:
        """Serve other lanes for the same kind of slot, ranking anew only the tenants that this affects."""
        old, self.opening = self.opening, opening
        self._rerank_those_in((old.lanes ^ opening.lanes) | (old.runnable ^ opening.runnable))

    def _rerank_those_in(self, lanes: frozenset[LaneKey]) -> None:
        if lanes:
            self.stale.update(
                [t for t, backlog in self._backlogs.items() if not lanes.isdisjoint(backlog.lanes)]
            )

    def refresh(self, now_ms: int) -> bool:
        """Rank the stale tenants again, and say whether there is any candidate."""
        rules, opening, candidates, stale = self._rules, self.opening, self.candidates, self.stale
        while stale:
            tenant = stale.pop()
            if candidates.pop(tenant, None):
                self.ranking.remove(tenant)
            backlog = self._backlogs.get(tenant)
            if backlog and backlog.lanes and (offer := backlog.offer(rules, opening)):
                terms, account = backlog.terms, backlog.account
                candidate = candidates[tenant] = Candidate(
                    tenant,
                    terms,
                    account,
                    offer[0],
                    offer[1],
                    weight(rules, terms, account, now_ms),
                    handicap(rules, terms, account, now_ms),
                    account.finish_tags.get(opening.group, 0),
                    account.held.get(opening.group, 0),
                )
                self.ranking.add(candidate)
        # A set never shrinks by popping, and a pop from a once large one would scan its empty table.
        stale.clear()
        return bool(candidates)
