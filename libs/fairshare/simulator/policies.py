"""The production policies, and simpler orders to compare them with.

A baseline replaces only the ranking. Sizes, caps, charging and the options work as ever.
"""

from collections.abc import Callable
from itertools import count

from fairshare.config.fields import nearest
from fairshare.config.rules import rules
from fairshare.core.fixed import BITS
from fairshare.core.model import Group
from fairshare.core.ranking import Candidate, KeyedRanking, Ranking, ranking_for
from fairshare.core.rules import Rules
from fairshare.core.scheduler import Scheduler
from fairshare.core.usage import decayed
from fairshare.errors import InvalidError
from fairshare.simulator.setup import Setup

PRODUCTION = ["sfq", "drr"]
POLICIES = [*PRODUCTION, "fifo", "round-robin", "usage"]


def check_policy(name: str) -> None:
    if name not in POLICIES:
        raise InvalidError(f"unknown policy {name!r}; {nearest(name, POLICIES)}")


def _age(candidate: Candidate) -> int:
    return candidate.job.enqueue_seq


class _RoundRobin(KeyedRanking):
    """One job each in turn: the tenant that was served longest ago goes next."""

    def __init__(self) -> None:
        self._turns = count(1)
        self._last_turn: dict[int, int] = {}
        super().__init__(lambda candidate: self._last_turn.get(candidate.tenant, 0))

    def best(self, group: Group, position: int, free: int) -> Candidate:
        winner = super().best(group, position, free)
        self._last_turn[winner.tenant] = next(self._turns)
        return winner


def _least_usage(rules: Rules, now_ms: Callable[[], int]) -> Ranking:
    def key(candidate: Candidate) -> int:
        per_weight = (decayed(rules, candidate.account, now_ms()) << BITS) // candidate.terms.base_weight
        return (per_weight << BITS) + _age(candidate)

    return KeyedRanking(key)


def scheduler_for(policy: str, setup: Setup, now_ms: Callable[[], int]) -> Scheduler:
    settings = setup.policy
    if policy in PRODUCTION:
        chosen = settings.scheduler.model_copy(update={"policy": policy})
        settings = settings.model_copy(update={"scheduler": chosen})
    baselines: dict[str, Callable[[Rules], Ranking]] = {
        "fifo": lambda _: KeyedRanking(_age),
        "round-robin": lambda _: _RoundRobin(),
        "usage": lambda rules: _least_usage(rules, now_ms),
    }
    return Scheduler(rules(settings, setup.job_types), {}, baselines.get(policy, ranking_for))
