"""Which job types cannot start, where, and why: for `explain`, the overview and the gauges."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from fairshare.core.model import QueuedJob
from fairshare.core.rest import OTHERS, Rest
from fairshare.core.rests import Rests
from fairshare.core.rules import Rules
from fairshare.store.standing import PoolAgent


@dataclass(frozen=True, slots=True)
class Fault:
    type: str
    cause: str
    since_ms: int
    seen_at_ms: int
    agents: list[str]
    """Those that cannot start the type."""
    tenants: int
    """How many tenants' jobs of the type wait, on any agent."""
    everywhere: bool


class Breakage:
    def __init__(self, rules: Rules, rests: Rests, agents: Mapping[int, PoolAgent], now_ms: int) -> None:
        """`agents` are those that take work."""
        self._rules, self._agents, self._now_ms = rules, agents, now_ms
        self._on_agents = {name: rest for name, rest in rests.agents.items() if rest.is_recent(now_ms)}
        self._on_tenants = {name: rest for name, rest in rests.tenants.items() if rest.is_recent(now_ms)}
        unsupported = cache(rules.unsupported)
        resting = {name: set(rest.members) for name, rest in self._on_agents.items()}
        self.barred = {
            agent_id: unsupported(agent.features).union(t for t in resting if agent.name in resting[t])
            for agent_id, agent in agents.items()
        }
        """The types that each agent cannot run now. One that only waits for its probe is still broken."""

    def of_tenant(self, job_type: str, tenant: int) -> str | None:
        """Why this tenant's jobs of the type are not tried now."""
        rest = self._on_tenants.get(job_type)
        return rest.cause if rest and rest.member_for(tenant) in rest else None

    def of_agents(self, job_type: str, agent_ids: Iterable[int]) -> str | None:
        """Why some of these agents cannot run the type."""
        agents = [self._agents[agent_id] for agent_id in agent_ids if job_type in self.barred[agent_id]]
        if (rest := self._on_agents.get(job_type)) and any(agent.name in rest for agent in agents):
            return rest.cause
        return self._rules.why_unsupported(job_type, (agent.features for agent in agents))

    def faults(self, waiting: Iterable[QueuedJob]) -> Iterator[Fault]:
        """A type that agents do not support is a fault only while jobs wait and no agent does."""
        for name, rest in self._on_agents.items():
            if agents := [agent.name for agent in self._agents.values() if agent.name in rest]:
                yield _fault(name, rest, agents, 0, self._runs_nowhere(name))
        for name, rest in self._on_tenants.items():
            yield _fault(name, rest, [], len(set(rest.members) - {OTHERS}), OTHERS in rest)
        oldest_ms: dict[str, int] = {}
        for job in waiting:
            oldest_ms[job.type] = min(job.ready_at_ms, oldest_ms.get(job.type, job.ready_at_ms))
        for name, since_ms in oldest_ms.items():
            unexplained = name not in self._on_agents and self._runs_nowhere(name)
            if unexplained and (cause := self.of_agents(name, self._agents)):
                agents = [agent.name for agent in self._agents.values()]
                yield Fault(name, cause, since_ms, self._now_ms, agents, 0, everywhere=True)

    def _runs_nowhere(self, job_type: str) -> bool:
        return all(job_type in barred for barred in self.barred.values())


def _fault(job_type: str, rest: Rest, agents: list[str], tenants: int, everywhere: bool) -> Fault:
    return Fault(job_type, rest.cause, rest.since_ms, rest.failed_at_ms, agents, tenants, everywhere)
