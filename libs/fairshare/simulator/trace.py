"""A workload: who submitted what, when, and how long it ran."""

from dataclasses import dataclass, field

DEFAULT_TYPE = "default"


@dataclass(slots=True)
class Job:
    name: str
    tenant: str
    submit_ms: int
    run_ms: int
    cpu_ms: int
    declared_ms: int | None = None
    size: str | None = None
    type: str = DEFAULT_TYPE
    priority: int = 0


@dataclass(slots=True)
class Plan:
    """What a trace says of a tenant."""

    tier: str | None = None
    max_running: int | None = None


@dataclass(slots=True)
class Trace:
    jobs: list[Job] = field(default_factory=list)
    plans: dict[str, Plan] = field(default_factory=dict)
    skipped: int = 0
    """Jobs of a cluster log that never ran."""
