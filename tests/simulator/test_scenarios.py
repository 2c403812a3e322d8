from statistics import mean

import pytest

from tests.simulator import scenarios
from tests.simulator.workloads import HOUR, Workload

CASES = [(scenario, slots) for scenario, pools in scenarios.POOLS.items() for slots in pools]


def named(value):
    return getattr(value, "__name__", None)


def broken(measures):
    return [measure for measure in measures if not measure.holds]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 12))]
)
@pytest.mark.parametrize(("scenario", "slots"), CASES, ids=named)
def test_scenario(scenario, slots, seed):
    assert broken(scenario(100 * slots + seed, slots)) == []


@pytest.mark.parametrize("scenario", [scenarios.crowd, scenarios.burst], ids=named)
def test_textbook_fair_queueing_fails_what_the_spread_is_for(scenario):
    assert broken(scenario(0, scenarios.POOLS[scenario][0], {"scheduler": {"spread": False}}))


@pytest.mark.parametrize("seed", [11, 13, 15])
def test_runs_that_were_long_by_chance_do_not_shut_out_a_tenant_that_was_alone(seed):
    assert broken(scenarios.newcomer(seed, 6)) == []


def test_a_burst_on_twelve_slots_keeps_the_bound_on_average():
    assert mean(scenarios.burst(seed, 12)[0].value for seed in range(3)) <= 8


def test_charging_cpu_alone_lets_a_sleeper_take_the_pool():
    assert broken(scenarios.sleeper(0, 8, {"scheduler": {"min_charge": 0}}))


def test_the_window_hides_no_cheap_tenant_in_a_burst_of_two_hundred():
    windowed, _ = scenarios.burst(0, 16, tenants=100, seconds=600)
    unbounded, _ = scenarios.burst(0, 16, {"scheduler": {"window": 200}}, tenants=100, seconds=600)
    assert windowed.value <= 1.2 * unbounded.value


def test_a_huge_estimate_gives_a_newcomer_no_credit_over_the_others():
    work = Workload(0)
    for index in range(12):
        work.backlog(f"steady-{index}", 30, HOUR)
    work.add("huge", 30, 50, estimate=10**7)
    work.backlog("late", 30, HOUR, at=HOUR / 2)
    assert work.run({"sm": 8}, HOUR).longest_without_slot("steady") < 120
