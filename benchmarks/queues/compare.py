"""`make bench`: Fairshare and its peers in turn on one Postgres, with `fsync` and `synchronous_commit` on."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.queues.measures import MEASURES
from fairshare.dev.postgres import Postgres

PEERS = ("dbos", "procrastinate", "pgqueuer")

# For each measure, the peer that sets the target, and the ratio to it that Fairshare aims for.
TARGETS = {
    "drain": ("dbos", "at least", 4),
    "submit": ("dbos", "at least", 2),
    "submit_batch": ("procrastinate", "at least", 2),
    "idle_p50_ms": ("dbos", "at most", 0.5),
    "flood_p50_ms": ("dbos", "at most", 1),
    "flood_worst_ms": ("dbos", "at most", 1),
}


@contextlib.contextmanager
def benchmark_postgres():
    """Sized as a small server would be; otherwise on default settings."""
    settings = {"shared_buffers": "2GB", "max_wal_size": "8GB"}
    with (
        tempfile.TemporaryDirectory(prefix="fairshare-bench-") as folder,
        Postgres(Path(folder), settings=settings) as postgres,
    ):
        yield postgres.url


def install_peers(folder):
    uv, requirements = Path(sys.executable).with_name("uv"), Path(__file__).with_name("requirements.txt")
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "-p", folder, "-r", requirements], check=True
    )
    return Path(folder, "bin", "python")


def measure(pythons, runs, measures):
    samples = {}
    with benchmark_postgres() as url:
        for run in range(runs):
            for name, python in pythons.items():
                command = [python, "-m", "benchmarks.queues.measures", name, url, *measures]
                figures = json.loads(
                    subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
                )
                shown = ", ".join(f"{key} {value:,.2f}" for key, value in figures.items())
                print(f"run {run + 1}, {name}: {shown}", file=sys.stderr)
                for key, value in figures.items():
                    samples.setdefault(key, {}).setdefault(name, []).append(value)
    return {
        key: {name: round(statistics.median(values), 3) for name, values in by_name.items()}
        for key, by_name in samples.items()
    }


def show(medians, names):
    table = Table("median", *names, "ratio", "target", box=None)
    for key, figures in medians.items():
        cells = [f"{figures[name]:,.{0 if figures[name] > 100 else 2}f}" for name in names]
        if key in TARGETS and {"fairshare", TARGETS[key][0]} <= figures.keys():
            peer, bound, aim = TARGETS[key]
            ratio = figures["fairshare"] / figures[peer]
            met = ratio >= aim if bound == "at least" else ratio <= aim
            cells += [f"{ratio:.2f} x {peer}", f"{bound} {aim}: {'met' if met else 'MISSED'}"]
        table.add_row(key, *cells)
    Console(width=130).print(table)


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--out", type=Path)
    flags.add_argument("--runs", type=int, default=3)
    flags.add_argument("--only", nargs="+", choices=["fairshare", *PEERS], default=["fairshare", *PEERS])
    flags.add_argument("--measures", nargs="+", choices=MEASURES, default=["drain", "submits", "latencies"])
    options = flags.parse_args()
    with tempfile.TemporaryDirectory(prefix="fairshare-peers-") as folder:
        peers_python = install_peers(folder) if set(PEERS) & set(options.only) else None
        pythons = {name: peers_python if name in PEERS else sys.executable for name in options.only}
        medians = measure(pythons, options.runs, options.measures)
    show(medians, options.only)
    if options.out:
        options.out.write_text(json.dumps(medians, indent=2) + "\n")


if __name__ == "__main__":
    main()
