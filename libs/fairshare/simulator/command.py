"""`fairshare simulate`, from its options to its files and report."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from fairshare.config.file import read_toml, require_known
from fairshare.config.rules import to_ms
from fairshare.config.slots import parse_slots
from fairshare.errors import InvalidError
from fairshare.simulator.engine import Run, simulate
from fairshare.simulator.history import write_attempts
from fairshare.simulator.policies import check_policy
from fairshare.simulator.readers import read_trace
from fairshare.simulator.report import Report, summarise
from fairshare.simulator.setup import Setup, configure, prepare
from fairshare.simulator.tables import render

# Wider than any table, so that the bytes do not depend on the terminal.
_REPORT_COLUMNS = 400


@dataclass(frozen=True, slots=True)
class Options:
    trace: Path
    slots: str
    config: Path | None
    policies: list[str]
    until_seconds: float | None
    out: Path | None
    plot: Path | None
    as_json: bool
    most_tenants: int


def run_simulation(options: Options) -> None:
    policies = list(
        {name: None for text in options.policies for name in text.lower().replace(",", " ").split()}
    )
    for policy in policies:
        check_policy(policy)
    _check_outputs(options)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        reading = progress.add_task("reading", total=None)
        setup, skipped = _load(options)
        progress.remove_task(reading)
        runs = {}
        for policy in policies or [setup.policy.scheduler.policy]:
            task = progress.add_task(policy, total=len(setup.jobs))
            runs[policy] = simulate(setup, policy, partial(progress.advance, task))
            progress.update(task, completed=len(setup.jobs))
    reports = {policy: summarise(setup, run.meter) for policy, run in runs.items()}
    _write_files(options, setup, runs, reports)
    _print(options, setup, skipped, reports)


def _check_outputs(options: Options) -> None:
    """Before a run that may take minutes."""
    taken = [path.resolve() for path in (options.trace, options.config) if path]
    for path in filter(None, (options.out, options.plot)):
        if path.resolve() in taken:
            raise InvalidError(f"cannot write {path}: it is another of this command's files")
        if not path.parent.is_dir():
            raise InvalidError(f"cannot write {path}: there is no folder {path.parent}")
        taken.append(path.resolve())
    if options.plot:
        from fairshare.simulator.plot import check_format

        check_format(options.plot)


def _load(options: Options) -> tuple[Setup, int]:
    until = options.until_seconds
    if until is not None and not (math.isfinite(until) and until > 0):
        raise InvalidError("--until must be a number of seconds above 0")
    settings = read_toml(options.config) if options.config else {}
    config = configure(settings)
    slots = parse_slots(options.slots)
    for size in slots:
        require_known("size", size, config.sizes)
    trace = read_trace(options.trace, config)
    setup = prepare(trace, settings, slots, None if until is None else to_ms(min(until, 1e12)))
    if setup.until_ms is not None and setup.until_ms <= (first_ms := setup.jobs[0].submit_ms):
        raise InvalidError(f"--until must be after the first job, which is submitted at {first_ms / 1_000} s")
    return setup, trace.skipped


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidError(f"cannot write {path}: {error.strerror}") from None


def _write_files(options: Options, setup: Setup, runs: dict[str, Run], reports: dict[str, Report]) -> None:
    if options.out:
        with _writing(options.out), options.out.open("w", encoding="utf-8", newline="") as file:
            write_attempts(file, {policy: run.history for policy, run in runs.items()})
    if options.plot:
        from fairshare.simulator.plot import draw

        with _writing(options.plot):
            draw(options.plot, setup, runs, reports)


def _too_large(setup: Setup) -> int:
    sizes = list(setup.policy.sizes)
    beyond = sizes[max(map(sizes.index, setup.slots)) + 1 :]
    return sum(job.size in beyond for job in setup.jobs)


def _print(options: Options, setup: Setup, skipped: int, reports: dict[str, Report]) -> None:
    too_large = _too_large(setup)
    if options.as_json:
        document = {
            "jobs": len(setup.jobs),
            "skipped": skipped,
            "too_large": too_large,
            "slots": setup.slots,
            "policies": {policy: asdict(report) for policy, report in reports.items()},
        }
        print(json.dumps(document, indent=2))
        return
    slots = ", ".join(f"{count:,} {size}" for size, count in setup.slots.items())
    lines = [f"Jobs: {len(setup.jobs):,}. Tenants: {len(setup.tenants):,}. Slots: {slots}."]
    if skipped:
        lines.append(f"Jobs skipped because they never ran: {skipped:,}.")
    if too_large:
        lines.append(f"Jobs that never start because they are larger than every slot: {too_large:,}.")
    console = Console(file=sys.stdout, width=_REPORT_COLUMNS, highlight=False)
    console.print(*lines, "", sep="\n", markup=False)
    for table in render(reports, options.most_tenants):
        console.print(table)
