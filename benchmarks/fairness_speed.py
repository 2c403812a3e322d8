"""CPU time of the scheduling core alone, for one pick and its finish.

python -m benchmarks.fairness_speed
"""

import time
from itertools import count

from fairshare.config.job_type import JobType
from fairshare.config.policy import PolicySettings
from fairshare.config.rules import rules, terms
from fairshare.config.tenant import TenantSettings
from fairshare.core.lifecycle import Outcome
from fairshare.core.model import Account, QueuedJob
from fairshare.core.scheduler import Scheduler

JOBS = 100_000
EPOCH_MS = 1_800_000_000_000


def microseconds_per_job(tenants: int, slots: int, picks_per_round: int) -> float:
    policy = PolicySettings()
    scheduler = Scheduler(rules(policy, {"noop": JobType(image="noop", command=["true"])}), {})
    sequence = count()
    for tenant in range(tenants):
        scheduler.set_tenant(tenant, terms(policy, TenantSettings(tier="diamond")), Account())
        scheduler.enqueue(
            QueuedJob("", tenant, "noop", "sm", 0, next(sequence), None, 3_600_000, 0, False)
            for _ in range(max(2 * JOBS // tenants, 50))
        )
    fleet = scheduler.set_fleet([[(slot, "sm") for slot in range(slots)]])
    running = list(scheduler.dispatch(fleet.values(), EPOCH_MS))

    began = time.process_time()
    for step in range(JOBS // picks_per_round):
        done, running = running[:picks_per_round], running[picks_per_round:]
        for pick in done:
            scheduler.finish(
                pick.job.tenant, pick.booking, Outcome.COMPLETED, 0, 4 + step % 7, EPOCH_MS + step
            )
        running += scheduler.dispatch([pick.slot for pick in done], EPOCH_MS + step)
    return (time.process_time() - began) / JOBS * 1e6


if __name__ == "__main__":
    print("tenants  slots  picks a round  microseconds a job")
    for shape in (10, 64, 32), (100, 64, 32), (10_000, 64, 32), (100, 64, 1):
        print("{:7,}  {:5}  {:13}  {:18.1f}".format(*shape, microseconds_per_job(*shape)))
