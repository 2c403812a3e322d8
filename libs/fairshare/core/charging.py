"""What an attempt costs: estimated and booked at dispatch, topped up as it runs, settled at its end.

A tag moves by the difference of two spans, never by the span of a difference, so a refund is exact.
"""

from fairshare.core.fixed import BITS, span
from fairshare.core.lifecycle import Outcome, Stop
from fairshare.core.model import Account, Booking, Group, QueuedJob, Slot
from fairshare.core.rules import Rules
from fairshare.core.usage import add_usage, decayed, tick_start_ms

# Averages keep a fraction, or one of a few milliseconds would never move.
_AVERAGE_BITS = 8


def estimate_ms(
    rules: Rules, account: Account, job_type: str, size: str, declared_ms: int | None, timeout_ms: int
) -> int:
    """The declared cost, scaled by how this tenant's jobs of the type have compared with theirs."""
    estimate = declared_ms or rules.types[job_type].declared_ms
    if averages := account.averages.get(job_type):
        estimate = estimate * averages[0] // averages[1]
    most = timeout_ms * rules.sizes[size].millicpus // 1_000
    return (estimate if estimate < most else most) or 1


def cost_ms(rules: Rules, cpu_ms: int, wall_ms: int) -> int:
    """CPU time, but no less than the rent of the slot, and never nothing."""
    rent = wall_ms * rules.min_charge >> BITS
    return (cpu_ms if cpu_ms > rent else rent) or 1


def book(
    rules: Rules,
    account: Account,
    group: Group,
    slot: Slot,
    job: QueuedJob,
    weight: int,
    estimate: int,
    alone: bool,
    now_ms: int,
) -> Booking:
    size = slot.size
    tag = account.finish_tags.get(size, 0)
    start = tag if tag > group.clock else group.clock
    account.finish_tags[size] = start + span(estimate, weight) - account.credits.pop(size, 0)
    account.held[size] = account.held.get(size, 0) + 1
    account.inflight_ms += estimate
    group.busy += 1
    usage = estimate << BITS
    add_usage(rules, account, usage, now_ms)
    declared = job.declared_ms or rules.types[job.type].declared_ms
    at_ms = tick_start_ms(rules, now_ms)
    # The clock follows a tenant that waits alone, so its estimates leave no debt. Their ordinary errors
    # must not either, or a pool's worth of them would fall due at once when a rival arrives.
    grace_ms = estimate if alone and rules.spread else 0
    return Booking(job.type, size, weight, estimate, estimate, declared, usage, at_ms, slot.express, grace_ms)


def top_up(rules: Rules, account: Account, booking: Booking, charge_ms: int, now_ms: int) -> None:
    extra = charge_ms - booking.booked_ms << BITS
    add_usage(rules, account, extra, now_ms)
    add_usage(rules, booking, extra, now_ms)
    _move_tag(account, booking, charge_ms)
    booking.booked_ms = charge_ms


def passed_limit(rules: Rules, booking: Booking, cpu_ms: int, charge_ms: int) -> Stop | None:
    size = rules.sizes.get(booking.group)
    if size is None:
        return None
    if size.max_cpu_ms is not None and cpu_ms > size.max_cpu_ms:
        return Stop.CPU_CAP
    # The charge, so that a sleeping job cannot keep an express slot either.
    if booking.express and size.express_ms is not None and charge_ms > size.express_ms:
        return Stop.OVERRUN
    return None


def final_charge_ms(rules: Rules, outcome: Outcome, cpu_ms: int, wall_ms: int | None) -> int:
    return 0 if wall_ms is None or outcome is Outcome.PREEMPTED else cost_ms(rules, cpu_ms, wall_ms)


def settle(
    rules: Rules, account: Account, group: Group, booking: Booking, charge_ms: int, now_ms: int
) -> None:
    # Only what is left of the booking after decay comes off, or an overestimate would erase history.
    add_usage(rules, account, (charge_ms << BITS) - decayed(rules, booking, now_ms), now_ms)
    booked_tag = account.finish_tags[booking.group]
    tag = _move_tag(account, booking, charge_ms)
    # The next start is lifted to the clock. Without a credit, a tenant that is often last in line would
    # pay for every run that is longer than its estimate and get nothing back for the shorter ones.
    if (behind := min(booked_tag, group.clock) - tag) > 0:
        account.credits[booking.group] = account.credits.get(booking.group, 0) + behind
    account.inflight_ms -= booking.estimate_ms
    group.busy -= 1
    held = account.held.pop(booking.group) - 1
    if held:
        account.held[booking.group] = held
    elif tag > group.highest_tag:
        group.highest_tag = tag


def learn(account: Account, group: Group, booking: Booking, charge_ms: int) -> None:
    group.typical_ms = (15 * group.typical_ms + charge_ms) // 16
    declared = booking.declared_ms << _AVERAGE_BITS
    actual_average, declared_average = account.averages.get(booking.type) or (1, 1)
    account.averages[booking.type] = [
        (3 * actual_average + (charge_ms << _AVERAGE_BITS)) // 4,
        (3 * declared_average + declared) // 4,
    ]


def _move_tag(account: Account, booking: Booking, charge_ms: int) -> int:
    tag, booked_ms = account.finish_tags[booking.group], booking.booked_ms
    if booking.grace_ms and max(charge_ms, booked_ms) > booking.estimate_ms:
        charge_ms, booked_ms = _less_grace(booking, charge_ms), _less_grace(booking, booked_ms)
    tag += span(charge_ms, booking.weight) - span(booked_ms, booking.weight)
    account.finish_tags[booking.group] = tag
    return tag


def _less_grace(booking: Booking, charge_ms: int) -> int:
    if charge_ms <= booking.estimate_ms:
        return charge_ms
    return max(charge_ms - booking.grace_ms, booking.estimate_ms)
