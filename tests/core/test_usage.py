import random

import pytest

from fairshare.core.fixed import ONE, STEPS, halve, span
from fairshare.core.usage import add_usage
from tests.core.bench import DAY, Bench


def used(seconds, tier="gold", multiplier=1, **settings):
    bench = Bench(**settings)
    bench.plan(1, tier, multiplier=multiplier)
    bench.scheduler.charge_late(1, seconds * 1_000, bench.now_ms)
    return bench


def test_a_resting_gold_tenant_regains_its_weight():
    bench, weights = used(20_000), []
    for _ in range(6):
        weights.append(round(bench.weight(1), 1))
        bench.wait(7 * DAY)
    assert weights == [2.0, 4.0, 5.7, 6.7, 7.3, 7.7]


def test_halving_agrees_with_floating_point():
    for steps in range(0, 5 * STEPS, 37):
        assert halve(ONE, steps) / ONE == pytest.approx(2 ** (-steps / STEPS), rel=1e-9)


@pytest.mark.parametrize(("half_life", "step_ms"), [(7 * DAY, 10), (7 * DAY, 1_000), (3_600, 10)])
def test_a_million_small_steps_agree_with_one_large_one(half_life, step_ms):
    small, large = (used(20_000, scheduler={"half_life": half_life}) for _ in range(2))
    account = small.scheduler.account(1)
    for _ in range(1_000_000):
        small.now_ms += step_ms
        add_usage(small.rules, account, 0, small.now_ms)
    large.now_ms = small.now_ms
    assert small.usage(1) == pytest.approx(large.usage(1), rel=1e-6)
    assert small.usage(1) == pytest.approx(20_000 * 2 ** (-step_ms * 1_000 / half_life), rel=1e-3)


def test_decay_is_independent_of_uneven_steps():
    chance, stepped, rested = random.Random(0), used(50_000), used(50_000)
    for _ in range(2_000):
        stepped.wait(chance.lognormvariate(4, 2))
        stepped.scheduler.charge_late(1, 0, stepped.now_ms)
    rested.now_ms = stepped.now_ms
    assert stepped.usage(1) == pytest.approx(rested.usage(1), rel=1e-6)


def test_a_clock_that_steps_back_decays_nothing_twice():
    bench = used(1_000)
    bench.wait(-7 * DAY)
    bench.scheduler.charge_late(1, 0, bench.now_ms)
    assert bench.usage(1) == 1_000
    bench.wait(7 * DAY)
    assert bench.usage(1) == 1_000


def test_five_thousand_half_lives_clear_all_usage():
    bench = used(10**9)
    bench.wait(5_000 * 7 * DAY)
    assert (bench.usage(1), bench.weight(1)) == (0, 8)


def test_weight_stops_at_its_floor():
    assert used(10**9).weight(1) == 0.5
    assert used(10**9, tiers={"gold": {"min_factor": 0.25}}).weight(1) == 2


def test_decay_can_be_switched_off():
    assert used(10**9, scheduler={"decay": False}).weight(1) == 8


def test_the_extremes_of_the_settings_still_move_a_tag():
    heaviest = used(0, multiplier=1_000_000, tiers={"gold": {"weight": 1_000_000}})
    assert span(1, heaviest.terms[1].base_weight) > 0
    lightest = used(10**9, multiplier=0.001, tiers={"gold": {"weight": 0.001, "min_factor": 0.0001}})
    assert lightest.weight(1) == pytest.approx(1e-10, rel=0.02)
