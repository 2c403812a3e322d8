"""The report for people: policies side by side, then tiers, then tenants."""

from collections.abc import Callable, Iterable

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fairshare.simulator.report import Figures, Report


def duration(seconds: float) -> str:
    """To three figures, since policies often differ by a few percent."""
    for unit, length, below in ("s", 1, 120), ("min", 60, 120), ("h", 3_600, 48):
        if seconds < below * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds / 86_400:,.1f} d"


def _table(title: str, names: list[str], numbers: Iterable[str]) -> Table:
    table = Table(*names, title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _summary(reports: dict[str, Report]) -> Table:
    table = _table("Pool", [""], reports)

    def row(label: str, cell: Callable[[Report], str]) -> None:
        table.add_row(label, *map(cell, reports.values()))

    def count(label: str, number: Callable[[Report], int]) -> None:
        if any(map(number, reports.values())):
            row(label, lambda report: f"{number(report):,}")

    row("Typical tenant's wait", lambda report: duration(report.typical_wait_seconds))
    row("Job wait, p50", lambda report: duration(report.overall.wait_seconds.p50))
    row("Job wait, p95", lambda report: duration(report.overall.wait_seconds.p95))
    row("Job wait, worst", lambda report: duration(report.overall.wait_seconds.worst))
    row("Longest without a slot", lambda report: duration(report.overall.longest_without_slot_seconds))
    row("Pool use", lambda report: f"{report.pool.use:.1%}")
    row("Idle while jobs waited", lambda report: f"{report.pool.idle_while_jobs_waited:.1%}")
    row("Discarded by stops", lambda report: f"{report.pool.discarded:.1%}")
    row("Simulated time", lambda report: duration(report.simulated_seconds))
    for outcome in sorted({outcome for report in reports.values() for outcome in report.attempts}):
        table.add_row(f"Attempts {outcome}", *(f"{r.attempts.get(outcome, 0):,}" for r in reports.values()))
    count("Jobs still waiting", lambda report: report.overall.waiting)
    count("Jobs refused: queue full", lambda report: report.refused)
    return table


def _shares(title: str, kinds: list[str], names: list[str], policies: dict[str, dict[str, Figures]]) -> Table:
    several = len(policies) > 1
    numbers = ["Jobs", "Received", "Due", "Wait p50", "p95", "Worst", "No slot for"]
    table = _table(title, kinds + ["Policy"] * several, numbers)
    for name in names:
        for index, (policy, by_name) in enumerate(policies.items()):
            figures = by_name[name]
            labels = [name, figures.tier or ""][: len(kinds)] if index == 0 else [""] * len(kinds)
            waits = figures.wait_seconds
            table.add_row(
                *map(Text, labels + [policy] * several),
                f"{figures.jobs:,}",
                f"{figures.share_received:.1%}",
                f"{figures.share_due:.1%}",
                *map(duration, (waits.p50, waits.p95, waits.worst, figures.longest_without_slot_seconds)),
            )
    return table


def render(reports: dict[str, Report], most_tenants: int) -> list[RenderableType]:
    first = next(iter(reports.values()))
    busiest = sorted(first.tenants, key=lambda name: -first.tenants[name].slot_seconds)[:most_tenants]
    title = "Tenants"
    if len(busiest) < len(first.tenants):
        title += f": the {len(busiest)} busiest of {len(first.tenants):,}; --top shows more"
    return [
        _summary(reports),
        _shares("Tiers", ["Tier"], list(first.tiers), {name: r.tiers for name, r in reports.items()}),
        _shares(title, ["Tenant", "Tier"], busiest, {name: r.tenants for name, r in reports.items()}),
    ]
