"""Starts a service as the harness needs it: `launcher SERVICE [OPTION...]`.

The variable MUTATION removes one safeguard, to show that the checker notices.
"""

import math
import os
import sys
from importlib import import_module

from tests.faults.harness.work import RECORD_VARIABLE, LightRuntime


def _without_the_attempt_check():
    from fairshare_dispatcher.reports import Reports

    fence = Reports._lease

    def any_attempt(self, session, attempt):
        number, job, _ = attempt
        lease = self._round.cache.leases[session.slot_ids[number]]
        return lease and fence(self, session, (number, job, lease.job.attempt))

    Reports._lease = any_attempt


def _without_the_self_kill():
    from fairshare_agent.attempt import Attempt

    # The watchdog is armed with this deadline, so it goes too.
    Attempt.self_kill_at = property(lambda _: math.inf, lambda *_: None)


def _without_the_cap_release():
    from fairshare.core.scheduler import Scheduler

    finish = Scheduler.finish

    def keeping_the_unit(self, tenant, *arguments):
        held = dict(self.account(tenant).held)
        charged_ms = finish(self, tenant, *arguments)
        self.account(tenant).held.update(held)
        return charged_ms

    Scheduler.finish = keeping_the_unit


MUTATIONS = {
    "attempt-check": _without_the_attempt_check,
    "self-kill": _without_the_self_kill,
    "cap-release": _without_the_cap_release,
}


def _share_the_record_with_containers():
    from fairshare_agent.docker.lockdown import Lockdown

    configure, record = Lockdown.config, os.environ[RECORD_VARIABLE]

    def with_the_record(*arguments):
        config = configure(*arguments)
        config["HostConfig"]["Mounts"].append({"Type": "bind", "Source": record, "Target": record})
        return config

    Lockdown.config = with_the_record


def _run_light_agent():
    from fairshare.service import run_service
    from fairshare_agent.agent import run_agent
    from fairshare_agent.settings import AgentSettings

    flags = dict(flag.removeprefix("--").split("=", 1) for flag in sys.argv[1:])
    run_service(
        "agent",
        AgentSettings,
        lambda settings, stopping: run_agent(settings, LightRuntime(), stopping),
        slots=flags["slots"],
        agent_name=flags["name"],
        drain_seconds=flags["drain-seconds"],
    )


if __name__ == "__main__":
    service = sys.argv.pop(1)
    if mutation := os.environ.get("MUTATION"):
        MUTATIONS[mutation]()
    if "--runtime=docker" in sys.argv:
        _share_the_record_with_containers()
    if "--runtime=light" in sys.argv:
        _run_light_agent()
    else:
        import_module(f"fairshare_{service}.main").main()
