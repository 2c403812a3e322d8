"""Logs of the Parallel Workloads Archive, from the folder that FAIRSHARE_TRACES names."""

import os
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import pytest

from benchmarks.fairness import ON_LOGS
from fairshare.simulator.engine import simulate
from fairshare.simulator.readers import read_trace
from fairshare.simulator.report import summarise
from fairshare.simulator.setup import configure, prepare

FOLDER = Path(os.environ.get("FAIRSHARE_TRACES", Path(__file__).parents[3] / "shared" / "traces"))
POOLS = {
    "KTH-SP2-1996-2.1-cln.swf.gz": (11, 9, 10, 12, 13),
    "HPC2N-2002-2.2-cln.first30000.swf.gz": (26, 22, 24, 28, 30),
}

pytestmark = [
    pytest.mark.traces,
    pytest.mark.skipif(not all((FOLDER / name).exists() for name in POOLS), reason=f"no logs in {FOLDER}"),
]


@cache
def typical_wait(order, pools=5):
    policy, settings = ON_LOGS[order]
    waits = []
    for name, counts in POOLS.items():
        trace = read_trace(FOLDER / name, configure({}))
        for count in counts[:pools]:
            setup = prepare(trace, settings, {"sm": count})
            waits.append(summarise(setup, simulate(setup, policy).meter).typical_wait_seconds)
    return geometric_mean(waits)


def test_the_typical_tenant_waits_a_tenth_as_long_as_in_one_queue():
    assert typical_wait("sfq", pools=1) * 10 <= typical_wait("fifo", pools=1)


@pytest.mark.soak
@pytest.mark.parametrize(("order", "most"), [("sfq", 1), ("express", 0.5)])
def test_against_least_usage_first_over_several_pools(order, most):
    assert typical_wait(order) <= most * typical_wait("usage")
