"""A run's figures, in the shape that `--json` prints. Times are seconds, and shares are fractions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil
from statistics import median

from fairshare.simulator.meter import Meter, Tally
from fairshare.simulator.setup import Setup


@dataclass(frozen=True, slots=True)
class Waits:
    mean: float
    p50: float
    p95: float
    worst: float


@dataclass(frozen=True, slots=True)
class Figures:
    """Of a tenant, a tier or the whole pool."""

    tier: str | None
    jobs: int
    waiting: int
    """Jobs still queued at the end."""
    slot_seconds: float
    cpu_seconds: float
    share_received: float
    share_due: float
    wait_seconds: Waits
    longest_without_slot_seconds: float


@dataclass(frozen=True, slots=True)
class Pool:
    use: float
    use_by_size: dict[str, float]
    idle_while_jobs_waited: float
    discarded: float


@dataclass(frozen=True, slots=True)
class Report:
    simulated_seconds: float
    typical_wait_seconds: float
    """The median, over tenants, of each one's mean wait."""
    pool: Pool
    attempts: dict[str, int]
    """Those that ended, by outcome."""
    refused: int
    overall: Figures
    tiers: dict[str, Figures]
    """The heaviest weight first."""
    tenants: dict[str, Figures]


def summarise(setup: Setup, meter: Meter) -> Report:
    busy_ms = sum(meter.busy_ms.values())
    by_tier = defaultdict(list)
    tenants = {}
    for tenant, tally in zip(setup.tenants, meter.tallies, strict=True):
        if tally.waits_ms:
            by_tier[tenant.tier].append(tally)
            tenants[tenant.name] = _figures([tally], busy_ms, tenant.tier)
    tiers = sorted(by_tier, key=lambda tier: -setup.policy.tiers[tier].weight)
    return Report(
        simulated_seconds=_seconds(meter.now_ms - meter.began_ms),
        typical_wait_seconds=round(median(figures.wait_seconds.mean for figures in tenants.values()), 3),
        pool=_pool(setup, meter),
        attempts={outcome.value: attempts for outcome, attempts in sorted(meter.outcomes.items())},
        refused=meter.refused,
        overall=_figures(meter.tallies, busy_ms),
        tiers={tier: _figures(by_tier[tier], busy_ms, tier) for tier in tiers},
        tenants=tenants,
    )


def _pool(setup: Setup, meter: Meter) -> Pool:
    span_ms = meter.now_ms - meter.began_ms
    capacity_ms = span_ms * sum(setup.slots.values())
    return Pool(
        use=_fraction(sum(meter.busy_ms.values()), capacity_ms),
        use_by_size={
            size: _fraction(meter.busy_ms[size], span_ms * n) for size, n in setup.slots.items() if n
        },
        idle_while_jobs_waited=_fraction(meter.idle_while_waiting_ms, capacity_ms),
        discarded=_fraction(meter.discarded_ms, capacity_ms),
    )


def _figures(tallies: Sequence[Tally], busy_ms: int, tier: str | None = None) -> Figures:
    waits_ms = sorted(chain.from_iterable(tally.waits_ms for tally in tallies))
    slot_ms = sum(tally.slot_ms for tally in tallies)
    p50, p95, worst = (_seconds(waits_ms[ceil(len(waits_ms) * part / 100) - 1]) for part in (50, 95, 100))
    return Figures(
        tier=tier,
        jobs=len(waits_ms),
        waiting=sum(tally.queued for tally in tallies),
        slot_seconds=_seconds(slot_ms),
        cpu_seconds=_seconds(sum(tally.cpu_ms for tally in tallies)),
        share_received=_fraction(slot_ms, busy_ms),
        share_due=_fraction(sum(tally.due_ms for tally in tallies), busy_ms),
        wait_seconds=Waits(_seconds(sum(waits_ms) / len(waits_ms)), p50, p95, worst),
        longest_without_slot_seconds=_seconds(max(tally.longest_without_ms for tally in tallies)),
    )


def _seconds(milliseconds: float) -> float:
    return round(milliseconds / 1_000, 3)


def _fraction(part: float, whole: float) -> float:
    return round(part / whole, 6) if whole else 0.0
