"""The slot time that each tenant is due: its weighted max-min share, at every instant.

The slots that are running jobs of a size are shared out as if they could be split. A tenant that
wants less than its weight entitles it to is due what it wants, and the others divide the rest by
weight. This knows nothing of tags or decay, so it measures every policy by the same rule.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Sequence


class Entitlement:
    """Tenants are kept by demand per weight, those that get all they want first.

    Each one's due is brought up to date only when it changes sides or demand, so an event costs
    little however many tenants wait.
    """

    def __init__(self, weights: Sequence[int]) -> None:
        self._weights = weights
        self._due_ms: dict[int, float] = defaultdict(float)
        self._demands: dict[int, int] = {}
        self._order: list[tuple[float, int]] = []
        self._content = 0
        """How many at the front of the order get all that they want."""
        self._content_demand = 0
        self._wanting_weight = 0
        self._marks: dict[int, float] = {}
        """The reading of its side's clock when a tenant's due was last brought up to date."""
        self._now_ms = 0
        self._ms_per_weight = 0.0
        self._slots = 0

    def update(self, now_ms: int, tenant: int, demand: int, slots_change: int) -> None:
        if now_ms > self._now_ms:
            self._advance(now_ms)
        self._slots += slots_change
        old = self._demands.get(tenant, 0)
        if demand == old:
            return
        weight = self._weights[tenant]
        if old:
            index = bisect_left(self._order, (old / weight, tenant))
            self._leave(tenant, content=index < self._content)
            del self._order[index], self._demands[tenant]
        if demand:
            entry = demand / weight, tenant
            content = self._content > 0 and entry < self._order[self._content - 1]
            insort(self._order, entry)
            self._demands[tenant] = demand
            self._join(tenant, content=content)

    def close(self, now_ms: int) -> dict[int, float]:
        """Each tenant's due slot time, in milliseconds."""
        for tenant in list(self._demands):
            self.update(now_ms, tenant, 0, 0)
        return self._due_ms

    def _advance(self, now_ms: int) -> None:
        while self._content and not self._gets_all(tenant := self._order[self._content - 1][1]):
            self._leave(tenant, content=True)
            self._join(tenant, content=False)
        while self._wanting_weight and self._gets_all(tenant := self._order[self._content][1]):
            self._leave(tenant, content=False)
            self._join(tenant, content=True)
        if self._wanting_weight:
            rest = self._slots - self._content_demand
            self._ms_per_weight += (now_ms - self._now_ms) * rest / self._wanting_weight
        self._now_ms = now_ms

    def _gets_all(self, tenant: int) -> bool:
        rest = self._slots - self._content_demand
        return self._demands[tenant] * self._wanting_weight <= self._weights[tenant] * rest

    def _join(self, tenant: int, *, content: bool) -> None:
        if content:
            self._content += 1
            self._content_demand += self._demands[tenant]
            self._marks[tenant] = self._now_ms
        else:
            self._wanting_weight += self._weights[tenant]
            self._marks[tenant] = self._ms_per_weight

    def _leave(self, tenant: int, *, content: bool) -> None:
        if content:
            self._content -= 1
            self._content_demand -= self._demands[tenant]
            self._due_ms[tenant] += self._demands[tenant] * (self._now_ms - self._marks[tenant])
        else:
            self._wanting_weight -= self._weights[tenant]
            self._due_ms[tenant] += self._weights[tenant] * (self._ms_per_weight - self._marks[tenant])
