"""Draws who held the slots over time, and the waits under each policy."""

import warnings
from collections import Counter
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from matplotlib.transforms import Bbox

from fairshare.errors import InvalidError
from fairshare.simulator.engine import Run
from fairshare.simulator.report import Report
from fairshare.simulator.setup import Setup
from fairshare.simulator.tables import duration

# The metadata that each format would otherwise stamp with the time of day.
_FORMATS: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_BINS = 180
_CURVE_POINTS = 500
_TENANT_COLOURS = [
    "#4e79a7",
    "#f28e2b",
    "#59a14f",
    "#e15759",
    "#b07aa1",
    "#76b7b2",
    "#edc948",
    "#9c755f",
    "#ff9da7",
]
_OTHERS_COLOUR = "#c9ced6"
_POLICY_COLOURS = {
    "sfq": "#0b5d4b",
    "drr": "#6a4fc4",
    "fifo": "#9aa1ab",
    "round-robin": "#b5892b",
    "usage": "#c2417a",
}
_WAIT_TICKS = {0: "0", 1: "1 s", 10: "10 s", 60: "1 min", 600: "10 min", 3_600: "1 h", 21_600: "6 h"}
_WAIT_TICKS |= {86_400: "1 d", 604_800: "7 d"}
_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa1ab",
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.hashsalt": "fairshare",
}


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidError(f"--plot {path}: the name must end in {', '.join(_FORMATS)}")


def draw(path: Path, setup: Setup, runs: dict[str, Run], reports: dict[str, Report]) -> None:
    with rc_context(_STYLE), warnings.catch_warnings():
        # It is drawn as a box, and would be warned of once for each character.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(11, 3.4 + 2 * len(runs)), layout="constrained")
        above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=[2 * len(runs) + 0.4, 3])[:, 0]
        timelines = list(above.subplots(len(runs), 1, sharex=True, squeeze=False)[:, 0])
        legend = _draw_timelines(timelines, setup, runs, reports)
        above.legend(handles=legend, loc="outside right upper", title="Tenant", alignment="left")

        jobs, tenants = below.subplots(1, 2)
        _draw_job_waits(jobs, runs)
        _draw_tenant_waits(tenants, reports)
        below.legend(
            *jobs.get_legend_handles_labels(), loc="outside right upper", title="Policy", alignment="left"
        )
        _fix_layout(figure)
        figure.savefig(path, dpi=130, metadata=_FORMATS[path.suffix.lower()])


def _fix_layout(figure: Figure) -> None:
    """The layout solver's last digits vary from run to run, and an SVG's ids are hashes of them."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for part in figure.subfigs:
        part.bbox_relative.set_points(part.bbox_relative.get_points().round(6))
    for axes in figure.axes:
        axes.set_position(Bbox(axes.get_position().get_points().round(6)))


def _short(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}…"


def _draw_timelines(
    axes: list[Axes], setup: Setup, runs: dict[str, Run], reports: dict[str, Report]
) -> list[Patch]:
    used: Counter[str] = Counter()
    for report in reports.values():
        used.update({name: round(figures.slot_seconds) for name, figures in report.tenants.items()})
    busiest = dict(used.most_common(len(_TENANT_COLOURS)))
    named = [name for name in used if name in busiest]
    colours = [*_TENANT_COLOURS[: len(named)], _OTHERS_COLOUR]

    began_ms = setup.jobs[0].submit_ms
    span_ms = max(max(run.meter.now_ms for run in runs.values()) - began_ms, 1)
    units = ("days", 86_400_000), ("hours", 3_600_000), ("minutes", 60_000)
    unit, unit_ms = next((unit for unit in units if span_ms >= 4 * unit[1]), ("seconds", 1_000))
    times = [span_ms * index / _BINS / unit_ms for index in range(_BINS + 1)]
    for panel, (policy, run) in zip(axes, runs.items(), strict=True):
        layers = _slots_held(run, named, began_ms, span_ms)
        panel.stackplot(times, layers, colors=colours, step="post", linewidth=0)
        panel.set_title(
            f"{policy}: the typical tenant waits {duration(reports[policy].typical_wait_seconds)}"
        )
        panel.set(xlim=(0, times[-1]), ylim=(0, sum(setup.slots.values())), ylabel="slots held")
        panel.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes[-1].set_xlabel(unit)

    tiers = {tenant.name: tenant.tier for tenant in setup.tenants}
    mixed = len(set(tiers.values())) > 1
    labels = [f"{_short(name)} ({tiers[name]})" if mixed else _short(name) for name in named]
    labels += [f"{len(used) - len(named):,} others"] * (len(used) > len(named))
    return [Patch(color=colour, label=label) for colour, label in zip(colours, labels, strict=False)][::-1]


def _slots_held(run: Run, named: list[str], began_ms: int, span_ms: int) -> list[list[float]]:
    """The mean number of slots in each bin, for each named tenant and then for all the others."""
    layer_of = {name: layer for layer, name in enumerate(named)}
    changes = [[0.0] * (_BINS + 2) for _ in range(len(named) + 1)]
    for attempt in run.history:
        layer = changes[layer_of.get(attempt.job.tenant, -1)]
        for at_ms, change in (attempt.start_ms, 1), (attempt.end_ms, -1):
            index, into = divmod(min(at_ms - began_ms, span_ms) * _BINS, span_ms)
            layer[index] += change * (1 - into / span_ms)
            layer[index + 1] += change * into / span_ms
    return [list(accumulate(layer))[: _BINS + 1] for layer in changes]


def _draw_job_waits(axes: Axes, runs: dict[str, Run]) -> None:
    for policy, run in runs.items():
        waits_ms = chain.from_iterable(tally.waits_ms for tally in run.meter.tallies)
        _draw_curve(axes, policy, [wait_ms / 1_000 for wait_ms in waits_ms])
    _finish_wait_axis(axes, "Jobs that waited at most")


def _draw_tenant_waits(axes: Axes, reports: dict[str, Report]) -> None:
    names = list(next(iter(reports.values())).tenants)
    few = len(names) <= len(_TENANT_COLOURS)
    for index, (policy, report) in enumerate(reports.items()):
        means = [report.tenants[name].wait_seconds.mean for name in names]
        if few:
            rows = [row + (index - (len(reports) - 1) / 2) * 0.14 for row in range(len(names))]
            axes.plot(means, rows, "o", color=_POLICY_COLOURS[policy], markersize=7, clip_on=False)
        else:
            _draw_curve(axes, policy, means)
    if few:
        axes.set_yticks(range(len(names)), [_short(name) for name in names])
        axes.set_ylim(-0.5, len(names) - 0.5)
    _finish_wait_axis(axes, "Each tenant's mean wait" if few else "Tenants whose mean wait was at most")


def _draw_curve(axes: Axes, policy: str, seconds: list[float]) -> None:
    seconds.sort()
    ranks = sorted({(len(seconds) - 1) * point // _CURVE_POINTS for point in range(_CURVE_POINTS + 1)})
    waits, parts = [seconds[rank] for rank in ranks], [(rank + 1) / len(seconds) for rank in ranks]
    axes.step(
        [waits[0], *waits], [0, *parts], where="post", label=policy, color=_POLICY_COLOURS[policy], lw=2
    )
    axes.set_ylim(0, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _finish_wait_axis(axes: Axes, title: str) -> None:
    longest = max(1.5 * axes.dataLim.xmax, 1)
    axes.set_xscale("symlog", linthresh=1, linscale=0.6)
    shortest = max(tick for tick in _WAIT_TICKS if tick <= max(axes.dataLim.xmin, 0))
    ticks = [tick for tick in _WAIT_TICKS if shortest <= tick <= longest]
    axes.set_xticks(ticks, [_WAIT_TICKS[tick] for tick in ticks], fontsize=9)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(shortest, longest)
    axes.set_title(title)
    axes.grid()
