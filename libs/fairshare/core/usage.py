"""Recent usage, its decay, and the weight that follows from it.

Decay is the difference of two readings of one step counter, so any number of small steps add up to
exactly the exponent of one large step.
"""

from fairshare.core.fixed import BITS, STEP_BITS, halve
from fairshare.core.model import Account, Booking, Terms
from fairshare.core.rules import Rules

_HALVINGS_PER_HANDICAP = 64


def tick_start_ms(rules: Rules, now_ms: int) -> int:
    return now_ms - now_ms % rules.tick_ms


def decayed(rules: Rules, holder: Account | Booking, now_ms: int) -> int:
    """The holder's usage now. A clock that has stepped back decays nothing."""
    then_ms = holder.usage_at_ms
    if now_ms < then_ms + rules.tick_ms:
        return holder.usage
    steps_now = (tick_start_ms(rules, now_ms) << STEP_BITS) // rules.half_life_ms
    return halve(holder.usage, steps_now - (then_ms << STEP_BITS) // rules.half_life_ms)


def add_usage(rules: Rules, holder: Account | Booking, amount: int, now_ms: int) -> None:
    if now_ms >= holder.usage_at_ms + rules.tick_ms:
        holder.usage = decayed(rules, holder, now_ms)
        holder.usage_at_ms = tick_start_ms(rules, now_ms)
    usage = holder.usage + amount
    holder.usage = usage if usage > 0 else 0


def usage_ms(rules: Rules, account: Account, now_ms: int) -> int:
    """The tenant's decayed usage, in whole CPU milliseconds."""
    return decayed(rules, account, now_ms) >> BITS


def weight(rules: Rules, terms: Terms, account: Account, now_ms: int) -> int:
    """The tenant's weight now, in units of `fixed.ONE`."""
    base = terms.base_weight
    if not rules.decay:
        return base
    eased = halve(base, (decayed(rules, account, now_ms) << STEP_BITS) // (rules.norm_ms * base))
    floor = base * terms.min_factor >> BITS
    return eased if eased > floor else floor


def handicap(rules: Rules, terms: Terms, account: Account, now_ms: int) -> int:
    """By how many typical jobs the tenant yields to one with no usage, in units of `fixed.ONE`.

    Weights stop falling at their floor, where a busy week and a busy hour look alike. This still tells
    them apart, and since it shifts a tenant's turns without thinning them, it changes no share.
    """
    per_job = _HALVINGS_PER_HANDICAP * rules.norm_ms * terms.base_weight
    jobs = (decayed(rules, account, now_ms) << BITS) // per_job
    return jobs if jobs < rules.max_handicap else rules.max_handicap
