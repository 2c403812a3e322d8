"""The settings that every replica reads from the database: scheduler, tiers, sizes and limits."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, field_validator, model_validator

from fairshare.config.fields import Count, Model, Name, Seconds, SecondsOrZero

KIB, MIB, GIB = 2**10, 2**20, 2**30

Factor = Annotated[float, Field(ge=0.0001, le=1)]
Weight = Annotated[float, Field(ge=0.001, le=1_000_000)]
Slots = Annotated[int, Field(ge=0, le=1_000_000)]
Timer = Annotated[Seconds, Field(le=86_400)]


class SchedulerSettings(Model):
    policy: Literal["sfq", "drr"] = "sfq"
    quantum: Seconds = 60
    """CPU seconds that a unit of weight earns in each turn of deficit round robin."""
    decay: bool = True
    half_life: Seconds = 7 * 86_400
    norm: Seconds = 1_250
    """The usage, in CPU seconds per unit of base weight, that halves a weight."""
    min_factor: Factor = 1 / 16
    min_charge: Annotated[float, Field(ge=0, le=1_000)] = 0.5
    """An attempt pays at least this many CPU seconds for each second in its slot."""
    spread: bool = True
    spread_cap_seconds: Seconds = 300
    max_handicap: Annotated[float, Field(ge=0, le=1_000)] = 16
    """The most that heavy recent usage puts a tenant back, in typical jobs."""
    window: Count = 16
    """How many of the best-placed tenants a pick looks at, among those whose next jobs cost alike."""
    steal: Literal["prefer-fit", "reserve"] = "prefer-fit"
    steal_margin: SecondsOrZero = 0
    """In CPU seconds per unit of weight, as tags are."""
    preempt_after_seconds: Seconds | None = None

    heartbeat_interval_seconds: Timer = 5
    self_kill_after_seconds: Timer = 25
    lease_timeout_seconds: Timer = 30
    assign_ack_timeout_seconds: Timer = 10
    pull_timeout_seconds: Timer = 900
    """How long heartbeats may keep an assignment that has not started."""
    cancel_grace_seconds: Annotated[SecondsOrZero, Field(le=86_400)] = 10
    retention_seconds: Seconds = 30 * 86_400

    @model_validator(mode="after")
    def _timers_are_ordered(self) -> Self:
        for shorter, longer, otherwise in (
            ("heartbeat_interval_seconds", "self_kill_after_seconds", "healthy jobs would be killed"),
            ("self_kill_after_seconds", "lease_timeout_seconds", "a job could run twice at once"),
            ("heartbeat_interval_seconds", "assign_ack_timeout_seconds", "slow image pulls would be lost"),
        ):
            if getattr(self, shorter) >= getattr(self, longer):
                raise ValueError(f"{shorter} must be under {longer}, or {otherwise}")
        return self


class Tier(Model):
    weight: Weight
    max_running: Count | None = None
    min_factor: Factor | None = None
    max_inflight_cpu_seconds: Seconds | None = None


class Size(Model):
    """What a slot of this size offers, and the options of the group of all such slots."""

    memory: Annotated[ByteSize, Field(ge=6 * MIB, le=2**50)]
    cpus: Annotated[float, Field(ge=0.01, le=4_096)]
    max_cpu_seconds: Seconds | None = None
    headroom: Slots = 0
    express_slots: Slots = 0
    express_cpu_seconds: Seconds | None = None

    @model_validator(mode="after")
    def _express_options_agree(self) -> Self:
        if not self.express_slots:
            return self
        if self.express_cpu_seconds is None:
            raise ValueError("express_slots needs express_cpu_seconds, the limit for the jobs that they take")
        if self.max_cpu_seconds is not None and self.express_cpu_seconds >= self.max_cpu_seconds:
            raise ValueError(
                "express_cpu_seconds must be under max_cpu_seconds, or express slots would keep no job out"
            )
        return self


class Limits(Model):
    # A result must fit one 4 MiB frame, and so must a payload with its copy for `prepare_url`.
    max_payload_bytes: Annotated[ByteSize, Field(ge=KIB, le=3 * MIB // 2)] = ByteSize(256 * KIB)
    max_result_bytes: Annotated[ByteSize, Field(ge=KIB, le=2 * MIB)] = ByteSize(256 * KIB)
    max_progress_bytes: Annotated[ByteSize, Field(ge=64, le=64 * KIB)] = ByteSize(4 * KIB)
    max_log_bytes: Annotated[ByteSize, Field(ge=KIB, le=256 * MIB)] = ByteSize(4 * MIB)
    max_nesting: Annotated[int, Field(ge=1, le=256)] = 64
    max_batch_jobs: Annotated[int, Field(ge=1, le=10_000)] = 1_000
    max_queued: Count = 10_000
    """For each tenant that sets no limit of its own."""


class PolicySettings(Model):
    scheduler: SchedulerSettings = SchedulerSettings()
    tiers: dict[Name, Tier] = {
        "free": Tier(weight=1, max_running=2),
        "bronze": Tier(weight=2, max_running=4),
        "silver": Tier(weight=4, max_running=8),
        "gold": Tier(weight=8, max_running=16),
        "diamond": Tier(weight=16, max_running=32),
    }
    sizes: Annotated[dict[Name, Size], Field(min_length=1)] = {
        "sm": Size(memory=ByteSize(3 * GIB), cpus=1),
        "md": Size(memory=ByteSize(6 * GIB), cpus=2),
        "lg": Size(memory=ByteSize(12 * GIB), cpus=4),
    }
    """Smallest first."""
    limits: Limits = Limits()

    @field_validator("sizes")
    @classmethod
    def _smallest_first(cls, sizes: dict[str, Size]) -> dict[str, Size]:
        ordered = sorted(sizes.items(), key=lambda item: (item[1].cpus, item[1].memory))
        for (name, size), (next_name, next_size) in pairwise(ordered):
            if size.memory > next_size.memory:
                raise ValueError(
                    f"{next_name} has more CPUs than {name} but less memory; "
                    "each size must fit inside the next, so that a larger slot can run a smaller job"
                )
        return dict(ordered)
