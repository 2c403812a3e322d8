"""The query that sizes each pool of agents."""

import pytest
import yaml

from tests.deploy.commands import REPOSITORY, run
from tests.support.requirements import require_program

POOLS = list(yaml.safe_load_all((REPOSITORY / "deploy/k8s/components/keda/scaled-objects.yaml").read_text()))


def reported(replica, size, runnable, **slots):
    labels = f'instance="{replica}", size="{size}"'
    yield {"series": f"fairshare_runnable_jobs{{{labels}}}", "values": str(runnable)}
    for state, count in slots.items():
        yield {"series": f'fairshare_slots{{{labels}, state="{state}"}}', "values": str(count)}


@pytest.mark.parametrize("pool", POOLS, ids=lambda pool: pool["metadata"]["name"])
def test_demand_is_runnable_jobs_plus_busy_slots_counted_once(pool, tmp_path):
    size = pool["spec"]["scaleTargetRef"]["name"].rpartition("-")[2]
    series = []
    for replica in ("reaper-1", "reaper-2"):
        series += reported(replica, size, 100, idle=5_000, assigned=1, running=20, stopping=2)
        series += reported(replica, "other", 1_000, running=1_000)
    query = pool["spec"]["triggers"][0]["metadata"]["query"]
    check = {"expr": query, "eval_time": "0s", "exp_samples": [{"labels": "{}", "value": 123}]}
    file = tmp_path / "test.yaml"
    file.write_text(
        yaml.safe_dump({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]})
    )
    assert "SUCCESS" in run(require_program("promtool"), "test", "rules", file)
