"""The figures of docs/fairness.md and docs/long-jobs.md. All but `scale` are exact for a given seed.

python -m benchmarks.fairness scenarios|window|options|picture|scale
python -m benchmarks.fairness logs KTH-SP2-1996-2.1-cln.swf.gz=9,10,11,12,13 ...
"""

import os
import random
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, mean

import typer

from fairshare.simulator.engine import simulate
from fairshare.simulator.plot import draw
from fairshare.simulator.readers import read_trace
from fairshare.simulator.report import Report, summarise
from fairshare.simulator.setup import configure, prepare
from fairshare.simulator.trace import Trace
from tests.simulator import long_jobs
from tests.simulator import scenarios as hard
from tests.simulator.workloads import HOUR, TIERS, Workload

app = typer.Typer(add_completion=False)

ON_LOGS = {
    "usage": ("usage", {}),
    "fifo": ("fifo", {}),
    "round-robin": ("round-robin", {}),
    "sfq": ("sfq", {}),
    "no-handicap": ("sfq", {"scheduler": {"max_handicap": 0}}),
    "drr": ("drr", {}),
    "express": ("sfq", {"sizes": {"sm": {"express_slots": 1, "express_cpu_seconds": 900}}}),
    "headroom": ("sfq", {"sizes": {"sm": {"headroom": 1}}}),
    "preemption": (
        "sfq",
        {"scheduler": {"preempt_after_seconds": 300}, "job_types": {"default": {"preemptible": True}}},
    ),
}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


@app.command()
def scenarios(seeds: int = 10) -> None:
    """Each scenario's range over the seeds, on its own pool."""
    for scenario, (slots, *_) in hard.POOLS.items():
        for measures in zip(*(scenario(seed, slots) for seed in range(seeds)), strict=True):
            values = [measure.value for measure in measures]
            verdict = "holds" if all(measure.holds for measure in measures) else "FAILS"
            row(scenario.__name__, measures[0].name, f"{min(values):.3g} to {max(values):.3g}", verdict)


@app.command()
def window(seeds: int = 3) -> None:
    """The worst gap of a 1 s tenant in a burst of 200 tenants on 16 slots."""
    for size in 1, 4, 16, 64, 256:
        settings = {"scheduler": {"window": size}}
        gaps = [hard.burst(seed, 16, settings, tenants=100)[0].value for seed in range(seeds)]
        row(size, f"{max(gaps):.1f} s")


@app.command()
def options(seed: int = 0) -> None:
    """Each option for long jobs, off and on."""
    row("option", "helped: p95 wait", "share", "longest gap", "batch", "pool: idle", "discarded")
    for name in "inflight", "headroom", "express", "preemption", "escalation", "reserve", "drr":
        for state, result in zip(("off", "on"), getattr(long_jobs, name)(seed), strict=True):
            helped = [figures for tenant, figures in result.tenants.items() if tenant.startswith("helped")]
            row(
                f"{name} {state}",
                f"{max(figures.wait_seconds.p95 for figures in helped):.0f} s",
                f"{result.share('helped'):.0%}",
                f"{result.longest_without_slot('helped'):.0f} s",
                f"{long_jobs.mean_batch_seconds(result):.0f} s",
                f"{result.report.pool.idle_while_jobs_waited:.1%}",
                f"{result.report.pool.discarded:.1%}",
            )


def heaviest_wait_seconds(report: Report) -> float:
    """The mean wait of the jobs of the five tenants that used the most."""
    heaviest = sorted(report.tenants.values(), key=lambda figures: -figures.slot_seconds)[:5]
    return sum(each.wait_seconds.mean * each.jobs for each in heaviest) / sum(each.jobs for each in heaviest)


def cut(trace: Trace, parts: int) -> list[Trace]:
    ends = [len(trace.jobs) * part // parts for part in range(parts + 1)]
    return [Trace(trace.jobs[start:end]) for start, end in pairwise(ends)]


@app.command()
def logs(pools: list[str], only: str = "", parts: int = 1) -> None:
    """Geometric means over cluster logs, each given as FILE=SLOTS,SLOTS,... and cut into `parts`."""
    traces = [
        (part, [int(count) for count in counts.split(",")])
        for path, _, counts in (text.rpartition("=") for text in pools)
        for part in cut(read_trace(Path(path), configure({})), parts)
    ]
    row("order", "typical wait, each log", "all", "heaviest five", "longest gap", "idle", "discarded")
    for name in only.split(",") if only else ON_LOGS:
        policy, settings = ON_LOGS[name]
        by_log = [
            [summarise(setup, simulate(setup, policy).meter) for setup in setups]
            for setups in ([prepare(trace, settings, {"sm": n}) for n in counts] for trace, counts in traces)
        ]
        reports = [report for log in by_log for report in log]
        row(
            name,
            [round(geometric_mean(report.typical_wait_seconds for report in log)) for log in by_log],
            f"{geometric_mean(report.typical_wait_seconds for report in reports):.0f} s",
            f"{geometric_mean(map(heaviest_wait_seconds, reports)) / HOUR:.1f} h",
            f"{geometric_mean(r.overall.longest_without_slot_seconds for r in reports) / HOUR:.0f} h",
            f"{mean(report.pool.idle_while_jobs_waited for report in reports):.1%}",
            f"{mean(report.pool.discarded for report in reports):.1%}",
        )


@app.command()
def picture(path: Path = Path("docs/images/fairness.png")) -> None:
    """One tenant floods the pool, and three others arrive after it."""
    work = Workload(0)
    for tenant, tier, at, count in (
        ("flood", "gold", 0, 1_100),
        ("acme", "bronze", 120, 60),
        ("globex", "gold", 360, 150),
        ("initech", "diamond", 900, 160),
    ):
        work.plan(tenant, tier)
        work.add(tenant, 20, count, at=at)
    setup = prepare(work.trace, {}, {"sm": 16})
    runs = {policy: simulate(setup, policy) for policy in ("fifo", "sfq")}
    draw(path, setup, runs, {policy: summarise(setup, run.meter) for policy, run in runs.items()})


def write_load(path: Path, jobs: int, load: float) -> None:
    chance, tiers, at = random.Random(0), list(TIERS), 0.0
    with path.open("w") as file:
        file.write("tenant,tier,submit_seconds,run_seconds,est_cpu_seconds\n")
        for _ in range(jobs):
            tenant, at = chance.randrange(1_000), at + chance.expovariate(load * 64 / 30)
            file.write(f"t{tenant},{tiers[tenant % 5]},{at:.3f},{chance.uniform(15, 45):.3f},30\n")


@app.command()
def scale() -> None:
    """CPU time and peak memory of the whole command, for 1,000 tenants on 64 slots."""
    for name, load in ("95% load", 0.95), ("all queued at once", 1e9):
        for jobs in 100_000, 1_000_000:
            with tempfile.TemporaryDirectory() as folder:
                write_load(trace := Path(folder, "trace.csv"), jobs, load)
                command = [Path(sys.executable).with_name("fairshare"), "simulate", trace, "--slots", "sm=64"]
                process = subprocess.Popen(
                    [*command, "--out", Path(folder, "out.csv")], stdout=subprocess.DEVNULL
                )
                _, status, used = os.wait4(process.pid, 0)
            if status:
                sys.exit("the simulation failed")
            row(name, f"{jobs:,}", f"{used.ru_utime + used.ru_stime:.1f} s", f"{used.ru_maxrss // 1_024} MiB")


if __name__ == "__main__":
    app()
