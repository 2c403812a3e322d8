"""SIGTERM to a busy agent, in a whole system."""

import pytest

from tests.deploy.tenant import ONLY_A_RERUN_ENDS, Tenant
from tests.support.systems import start_services
from tests.support.waiting import wait_until


@pytest.mark.docker
def test_sigterm_to_a_busy_agent_costs_no_job_a_failure(empty_system, job_image):
    system = start_services(empty_system, slots=None)
    agent = system.add_agent("sm=3", drain_seconds=0.5)
    tenant = Tenant(system.url, system.admin_token, job_image)
    obedient = tenant.start(ONLY_A_RERUN_ENDS)
    deaf = tenant.start(f"trap '' TERM; {ONLY_A_RERUN_ENDS}")

    agent.ask_to_stop()
    wait_until(lambda: tenant.admin("GET", "/workers")["items"][0]["state"] != "connected")
    late = tenant.submit("true")
    assert agent.wait(60) == 0
    assert tenant.outcomes(late) == []

    system.add_agent("sm=3")
    tenant.assert_drained_with_no_failure(obedient)
    tenant.assert_drained_with_no_failure(deaf)
    assert tenant.ended(late)["state"] == "completed"
