"""The real system gives each tier the share that the simulator predicts."""

import csv
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fairshare.dev.process import run_blocking
from fairshare.store.database import connect_or_explain
from tests.support.waiting import wait_until
from tests.system.calls import call, shell

SECONDS = 25
SLOTS = 24
# Unequal mixes, so that sharing by job count would be far off.
LENGTHS = {
    "free": (0.1, 0.4),
    "bronze": (0.3, 0.9),
    "silver": (0.1, 1.2),
    "gold": (1, 2),
    "diamond": (0.2, 1.5),
}


def shares(attempts):
    """Of the slot time in the first `SECONDS`, while every tenant has a backlog."""
    held = Counter()
    for tenant, started, ended in attempts:
        held[tenant] += max(0, min(ended, SECONDS) - started)
    return {tenant: seconds / held.total() for tenant, seconds in held.items()}


def simulated(jobs, folder):
    trace, out = folder / "trace.csv", folder / "attempts.csv"
    with trace.open("w") as file:
        csv.writer(file).writerows(
            [
                ["tenant", "tier", "submit_seconds", "run_seconds", "cpu_seconds", "est_cpu_seconds"],
                *([tier, tier, 0, seconds, 0, 0.5] for tier in jobs for seconds in jobs[tier]),
            ]
        )
    command = [
        Path(sys.executable).with_name("fairshare"),
        "simulate",
        trace,
        f"--slots=sm={SLOTS}",
        f"--out={out}",
    ]
    subprocess.run(command, check=True, capture_output=True)
    with out.open() as file:
        return shares(
            (r["tenant"], float(r["start_seconds"]), float(r["end_seconds"])) for r in csv.DictReader(file)
        )


async def attempts_so_far(url):
    connection = await connect_or_explain(url)
    try:
        return await connection.fetch(
            """
            SELECT tier, date_part('epoch', started_at - min(started_at) OVER ()),
                date_part('epoch', finished_at - min(started_at) OVER ())
            FROM attempts WHERE started_at IS NOT NULL
            """
        )
    finally:
        await connection.close()


def test_five_tiers_through_two_dispatchers(start, tmp_path):
    chance = random.Random(3)
    jobs = {tier: [round(chance.uniform(*span), 2) for _ in range(600)] for tier, span in LENGTHS.items()}
    system = start(
        None,
        job_types={"wait": shell('read -r seconds < "$FAIRSHARE_PAYLOAD"; exec sleep $seconds', paused=True)},
        tenants={tier: {"tier": tier} for tier in jobs},
    )
    system.add_dispatcher()
    for dispatcher in system.dispatchers:
        system.add_agent(f"sm={SLOTS // 2}", "process", env={"FAIRSHARE_DISPATCHERS": dispatcher.address})
    for tier, lengths in jobs.items():
        batch = [{"type": "wait", "payload": seconds, "est_cpu_seconds": 0.5} for seconds in lengths]
        call(system, "POST", "/v1/batches", tier, json={"jobs": batch})
    system.wait_until_ready()
    predicted = simulated(jobs, tmp_path)
    system.apply({"job_types": {"wait": {"paused": False}}})

    def long_enough():
        found = run_blocking(attempts_so_far(system.database_url))
        return found if any(started > SECONDS + 3 for _, started, _ in found) else None

    measured = shares(wait_until(long_enough, poll_seconds=1))
    print({tier: f"{measured[tier]:.2%} against {predicted[tier]:.2%}" for tier in jobs})
    assert measured == pytest.approx(predicted, rel=0.1)
