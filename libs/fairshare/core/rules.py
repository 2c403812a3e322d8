"""The policy in the core's units: whole milliseconds and fixed point. `config.rules` makes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SizeRules:
    millicpus: int
    max_cpu_ms: int | None
    headroom: int
    express_slots: int
    express_ms: int | None


@dataclass(frozen=True, slots=True)
class TypeRules:
    declared_ms: int
    paused: bool
    preemptible: bool
    escalates_to: str | None
    """The largest size that a job may move up to; None if it may not move."""
    features: frozenset[str]
    """What an agent must be able to do to run it."""


@dataclass(frozen=True, slots=True)
class Rules:
    sizes: Mapping[str, SizeRules]
    """Smallest first."""
    types: Mapping[str, TypeRules]
    decay: bool
    half_life_ms: int
    tick_ms: int
    """Usage decays once a tick, so that between ticks a weight changes only with its account."""
    norm_ms: int
    min_charge: int
    spread: bool
    spread_cap_ms: int
    max_handicap: int
    window: int
    quantum: int | None
    """A round of deficit round robin, as a span of tags; None for start-time fair queueing."""
    steal_margin: int | None
    """Reserve's margin, as a span of tags; None for Prefer-Fit."""
    preempt_after_ms: int | None
    claim_ms: int
    """The longest that a preempted attempt can take to leave its slot."""

    def unsupported(self, features: frozenset[str]) -> frozenset[str]:
        """The types that an agent with these features cannot run."""
        return frozenset(name for name, kind in self.types.items() if not kind.features <= features)

    def why_unsupported(self, job_type: str, agents: Iterable[frozenset[str]]) -> str | None:
        """Given some agents' features, what the best of them lacks for a type."""
        lacking = min(
            (self.types[job_type].features - features for features in agents), key=len, default=None
        )
        if not lacking:
            return None
        needs = (
            "a type with no command" if name == "image_command" else f"`{name}`" for name in sorted(lacking)
        )
        return f"the agent does not support {' or '.join(needs)}; it is too old, or uses the process runtime"
