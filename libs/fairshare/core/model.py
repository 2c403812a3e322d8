"""What the scheduler reads and keeps. Times and costs are whole milliseconds.

`Account`, `Group` and `Booking` are stored as JSON, so their fields are ints, strings and dicts or
lists of those.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

_NO_TYPES: frozenset[str] = frozenset()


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
    """Fixed-point CPU milliseconds, as of `usage_at_ms`."""
    usage_at_ms: int = 0
    finish_tags: dict[str, int] = field(default_factory=dict)
    credits: dict[str, int] = field(default_factory=dict)
    """The part of a refund that fell behind a group's clock. It comes off the next booking there."""
    held: dict[str, int] = field(default_factory=dict)
    """Slots held in each group. Their sum is the cap units in use."""
    inflight_ms: int = 0
    """The sum of the running attempts' estimates."""
    averages: dict[str, list[int]] = field(default_factory=dict)
    """For each job type, the moving averages of actual and of declared cost."""


@dataclass(slots=True)
class Group:
    """All that scheduling remembers of the slots of one size."""

    clock: int = 0
    busy: int = 0
    highest_tag: int = 0
    """The highest finish tag that a tenant had on giving back its last slot."""
    typical_ms: int = 0
    """A moving average of the charges of completed attempts."""
    claims: list[list[int]] = field(default_factory=list)
    """Slots being preempted, each as [slot, the tenant that gets it, when the claim lapses]."""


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


@dataclass(frozen=True, slots=True)
class Bars:
    """The job types that some slots and some tenants may not be given now."""

    slots: Mapping[int, frozenset[str]] = field(default_factory=dict)
    tenants: Mapping[int, frozenset[str]] = field(default_factory=dict)
    other_tenants: frozenset[str] = frozenset()

    def of_slot(self, slot: int) -> frozenset[str]:
        return self.slots.get(slot, _NO_TYPES)

    def of_tenant(self, tenant: int) -> frozenset[str]:
        return self.tenants.get(tenant, self.other_tenants)


@dataclass(slots=True)
class Booking:
    """What one attempt has been charged so far, and on which terms."""

    type: str
    group: str
    weight: int
    estimate_ms: int
    booked_ms: int
    declared_ms: int = 1
    usage: int = 0
    """What this attempt has added to its tenant's usage, as of `usage_at_ms`."""
    usage_at_ms: int = 0
    express: bool = False
    grace_ms: int = 0
    """How far the charge may pass the estimate before it moves the tag."""


@dataclass(slots=True)
class Pick:
    slot: Slot
    job: QueuedJob
    booking: Booking


@dataclass(slots=True)
class Running:
    """A live attempt, as preemption sees it."""

    slot: int
    tenant: int
    booking: Booking
    started_at_ms: int
    preemptions: int
    """How often its job has been preempted before."""
    stopping: bool
    started: bool = True
    """One that is only assigned counts towards its tenant's share, but cannot be stopped."""
