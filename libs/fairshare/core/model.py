"""What the scheduler reads and keeps. Times and costs are whole milliseconds.

`Account`, `Group` and `Booking` are stored as JSON, so their fields are ints, strings and dicts or
lists of those.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Terms:
    """A tenant's plan, with its tier's defaults filled in. Weights and factors are fixed point."""

    base_weight: int
    tier_rank: int
    min_factor: int
    max_running: int | None
    max_inflight_ms: int | None
    paused: bool


@dataclass(slots=True)
class Account:
    """All that scheduling remembers of a tenant."""

    usage: int = 0
    usage_at_ms: int = 0
    finish_tags: dict[str, int] = field(default_factory=dict)
    held: dict[str, int] = field(default_factory=dict)
    """Slots held in each group. Their sum is the cap units in use."""


@dataclass(slots=True)
class Group:
    """All that scheduling remembers of the slots of one size."""

    clock: int = 0
    busy: int = 0


@dataclass(slots=True)
class QueuedJob:
    id: str
    tenant: int
    type: str
    size: str
    priority: int
    """Higher goes first."""
    enqueue_seq: int
    declared_ms: int | None
    """The job's own estimate; None leaves it to the type."""
    timeout_ms: int
    ready_at_ms: int
    overran: bool
    """It outlasted an express slot, so it takes only ordinary ones."""


@dataclass(frozen=True, slots=True)
class Slot:
    id: int
    size: str
    position: int
    express: bool


@dataclass(slots=True)
class Booking:
    """What one attempt has been charged so far, and on which terms."""

    type: str
    group: str
    weight: int
    estimate_ms: int
    booked_ms: int


@dataclass(slots=True)
class Pick:
    slot: Slot
    job: QueuedJob
    booking: Booking
