"""Turns settings into the core's whole numbers. Floats end here."""

from collections.abc import Mapping

from fairshare.config.job_type import JobType
from fairshare.config.policy import PolicySettings, Size
from fairshare.config.tenant import TenantSettings
from fairshare.core.fixed import ONE, span
from fairshare.core.model import Terms
from fairshare.core.rules import Rules, SizeRules, TypeRules

_TICKS_PER_HALF_LIFE = 1_024
# Each tick ranks all waiting tenants afresh, which a short half-life must not make constant work.
_SHORTEST_TICK_MS = 1_000


def to_ms(seconds: float) -> int:
    return round(seconds * 1_000)


def _limit_ms(seconds: float | None) -> int | None:
    return None if seconds is None else to_ms(seconds)


def _fixed(value: float) -> int:
    return round(value * ONE)


def rules(policy: PolicySettings, job_types: Mapping[str, JobType]) -> Rules:
    settings = policy.scheduler
    largest = list(policy.sizes)[-1]
    return Rules(
        sizes={name: _size_rules(size) for name, size in policy.sizes.items()},
        types={name: _type_rules(job_type, largest) for name, job_type in job_types.items()},
        decay=settings.decay,
        half_life_ms=to_ms(settings.half_life),
        tick_ms=max(to_ms(settings.half_life) // _TICKS_PER_HALF_LIFE, _SHORTEST_TICK_MS),
        norm_ms=to_ms(settings.norm),
        min_charge=_fixed(settings.min_charge),
        spread=settings.spread,
        spread_cap_ms=to_ms(settings.spread_cap_seconds),
        max_handicap=_fixed(settings.max_handicap) if settings.decay and settings.spread else 0,
        window=settings.window,
        quantum=span(to_ms(settings.quantum), ONE) if settings.policy == "drr" else None,
        steal_margin=span(to_ms(settings.steal_margin), ONE) if settings.steal == "reserve" else None,
        preempt_after_ms=_limit_ms(settings.preempt_after_seconds),
        claim_ms=to_ms(settings.cancel_grace_seconds + settings.lease_timeout_seconds),
    )


def _size_rules(size: Size) -> SizeRules:
    return SizeRules(
        millicpus=round(size.cpus * 1_000),
        max_cpu_ms=_limit_ms(size.max_cpu_seconds),
        headroom=size.headroom,
        express_slots=size.express_slots,
        express_ms=_limit_ms(size.express_cpu_seconds),
    )


def _type_rules(job_type: JobType, largest_size: str) -> TypeRules:
    return TypeRules(
        declared_ms=to_ms(job_type.est_cpu_seconds),
        paused=job_type.paused,
        preemptible=job_type.preemptible,
        escalates_to=(job_type.max_size or largest_size) if job_type.escalate else None,
        features=job_type.features,
    )


def terms(policy: PolicySettings, tenant: TenantSettings) -> Terms:
    tier = policy.tiers[tenant.tier]
    return Terms(
        base_weight=_fixed(tier.weight * tenant.multiplier),
        tier_rank=round(tier.weight * 1_000),
        min_factor=_fixed(tier.min_factor or policy.scheduler.min_factor),
        max_running=tenant.max_running or tier.max_running,
        max_inflight_ms=_limit_ms(tenant.max_inflight_cpu_seconds or tier.max_inflight_cpu_seconds),
        paused=tenant.paused,
    )
