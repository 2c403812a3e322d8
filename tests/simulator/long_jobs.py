"""For each option for long jobs, a workload that calls for it.

Each function takes a seed and returns the run without the option and the run with it. The tenant
that the option is meant to help is named `helped`.
"""

from tests.simulator.workloads import DAY, HOUR, Workload


def flood(seed):
    """Hour-long jobs fill 8 slots, and a 30 s job arrives every ten minutes."""
    work = Workload(seed)
    work.backlog("flood", HOUR, 8 * DAY)
    work.trickle("helped", 30, every=600, until=DAY)
    return work


def _off_and_on(work, slots, settings, until=DAY):
    return work.run(slots, until), work.run(slots, until, settings)


def inflight(seed):
    return _off_and_on(flood(seed), {"sm": 8}, {"tiers": {"gold": {"max_inflight_cpu_seconds": 7 * HOUR}}})


def headroom(seed):
    return _off_and_on(flood(seed), {"sm": 8}, {"sizes": {"sm": {"headroom": 1}}})


def express(seed):
    settings = {"sizes": {"sm": {"express_slots": 1, "express_cpu_seconds": 120}}}
    return _off_and_on(flood(seed), {"sm": 8}, settings)


def preemption(seed):
    settings = {"scheduler": {"preempt_after_seconds": 60}, "job_types": {"default": {"preemptible": True}}}
    return _off_and_on(flood(seed), {"sm": 8}, settings)


def escalation(seed):
    """Hour-long jobs that claim to take 30 s crowd out real 30 s jobs on 2 sm and 4 md slots."""
    work = Workload(seed)
    work.trickle("runaway", HOUR, every=900, until=DAY, estimate=30)
    work.trickle("medium", 600, every=1_200, until=DAY, size="md")
    work.trickle("helped", 30, every=120, until=DAY)
    settings = {"sizes": {"sm": {"max_cpu_seconds": 120}}, "job_types": {"default": {"escalate": True}}}
    return _off_and_on(work, {"sm": 2, "md": 4}, settings)


def reserve(seed):
    """Four tenants share 2 sm slots while one has 6 lg slots to itself. All jobs take 60 s."""
    work = Workload(seed)
    work.backlog("large", 60, 6 * HOUR, size="lg")
    for index in range(4):
        work.backlog(f"helped-{index}", 60, 2 * HOUR)
    settings = {"scheduler": {"steal": "reserve", "steal_margin": 30}}
    return _off_and_on(work, {"sm": 2, "lg": 6}, settings, HOUR)


def drr(seed):
    """Eight tenants each send 40 jobs of 10 s at once to 4 slots, and need the whole batch."""
    work = Workload(seed)
    for index in range(8):
        work.add(f"helped-{index}", 10, 40)
    return _off_and_on(work, {"sm": 4}, {"scheduler": {"policy": "drr"}}, None)


def mean_batch_seconds(result):
    """From the start until a tenant's last job has ended."""
    ends = {}
    for attempt in result.attempts:
        ends[attempt.job.tenant] = max(ends.get(attempt.job.tenant, 0), attempt.end_ms / 1_000)
    return sum(ends.values()) / len(ends)
