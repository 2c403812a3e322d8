"""Joins a trace, a configuration and a pool into what a run needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fairshare.config.file import Config
from fairshare.config.job_type import JobType
from fairshare.config.policy import PolicySettings
from fairshare.config.rules import terms, to_ms
from fairshare.config.tenant import TenantSettings
from fairshare.core.model import Terms
from fairshare.simulator.trace import Job, Plan, Trace

DEFAULT_TIER = "gold"
NO_TIMEOUT_MS = 10**15

# Nothing is run, so a type needs no image or command here.
_PLACEHOLDERS: dict[str, dict[str, Any]] = {
    "job_types": {"image": "simulated", "command": ["simulated"]},
    "tenants": {"tier": DEFAULT_TIER},
}


@dataclass(frozen=True, slots=True)
class Tenant:
    name: str
    tier: str
    terms: Terms
    max_queued: int | None


@dataclass(frozen=True, slots=True)
class Setup:
    policy: PolicySettings
    job_types: dict[str, JobType]
    timeouts_ms: dict[str, int]
    tenants: list[Tenant]
    jobs: list[Job]
    """In order of submission, each with its size."""
    slots: Mapping[str, int]
    until_ms: int | None


def configure(settings: dict[str, Any]) -> Config:
    """The defaults, changed by the tables of a TOML file."""
    filled = dict(settings)
    for section, placeholders in _PLACEHOLDERS.items():
        if isinstance(tables := settings.get(section), dict):
            filled[section] = {
                name: placeholders | table if isinstance(table, dict) else table
                for name, table in tables.items()
            }
    return Config().updated(filled)


def prepare(
    trace: Trace, settings: dict[str, Any], slots: Mapping[str, int], until_ms: int | None = None
) -> Setup:
    """Timeouts and queue limits apply only where `settings` names them."""
    config = configure(settings)
    plain = JobType(**_PLACEHOLDERS["job_types"])
    job_types = {name: config.job_types.get(name, plain) for name in {job.type: None for job in trace.jobs}}
    timed = {name for name, table in settings.get("job_types", {}).items() if "timeout_seconds" in table}
    smallest = next(iter(config.sizes))
    for job in trace.jobs:
        job.size = job.size or job_types[job.type].size or smallest
    jobs = sorted(trace.jobs, key=lambda job: job.submit_ms)
    return Setup(
        policy=config,
        job_types=job_types,
        timeouts_ms={
            name: to_ms(kind.timeout_seconds) if name in timed else NO_TIMEOUT_MS
            for name, kind in job_types.items()
        },
        tenants=[
            _tenant(name, trace.plans.get(name, Plan()), config, settings)
            for name in {job.tenant: None for job in jobs}
        ],
        jobs=jobs,
        slots=slots,
        until_ms=until_ms,
    )


def _tenant(name: str, plan: Plan, config: Config, settings: dict[str, Any]) -> Tenant:
    """The configuration outranks the trace, since it asks what would happen if things were otherwise."""
    traced = {"tier": plan.tier, "max_running": plan.max_running}
    named = {key: value for key, value in traced.items() if value} | settings.get("tenants", {}).get(name, {})
    tenant = TenantSettings.model_validate({"tier": DEFAULT_TIER} | named)
    agreed = terms(config, tenant)
    if "tier" not in named:
        agreed = replace(agreed, max_running=tenant.max_running)
    shared_limit = config.limits.max_queued if "max_queued" in settings.get("limits", {}) else None
    return Tenant(name, tenant.tier, agreed, tenant.max_queued or shared_limit)
