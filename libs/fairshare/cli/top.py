"""`fairshare top`: the pool for an operator, or a tenant's own unfinished jobs."""

import os
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import typer
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from fairshare.cli.connection import Json, TenantName, connect_admin, connect_tenant
from fairshare.cli.escapes import printable
from fairshare.cli.terminal import as_json, cell, counted, duration
from fairshare.client import Client, Job, Overview, State, UnavailableError
from fairshare.client.admin_models import GroupOverview, TenantOverview, TypeFault

commands = typer.Typer()

_COLOURS = (39, 208, 41, 205, 220, 141, 44, 203, 113, 69, 180, 170)
_MOST_ROWS = 1_000
_MOST_FAULTS = 5
_WIDE_COLUMNS = 80


class _Palette:
    """A tenant keeps its colour while it is on the screen, and shares it only if all are taken."""

    def __init__(self) -> None:
        self._colours: dict[str, int] = {}

    def update(self, names: list[str]) -> None:
        self._colours = {name: self._colours[name] for name in names if name in self._colours}
        for name in names:
            free = [colour for colour in _COLOURS if colour not in self._colours.values()] or _COLOURS
            self._colours.setdefault(name, free[zlib.crc32(name.encode()) % len(free)])

    def style(self, name: str) -> str:
        return f"color({self._colours.get(name, 245)})"


@commands.command()
def top(
    interval: Annotated[float, typer.Option(min=0.1, max=3_600, help="Seconds between updates.")] = 1,
    once: Annotated[bool, typer.Option("--once", help="Print once, as it does into a pipe.")] = False,
    tenant: TenantName = None,
    json: Json = False,
) -> None:
    """Watch who has the slots and who waits, until Ctrl-C.

    That needs FAIRSHARE_ADMIN_TOKEN. Without it, or with --tenant, this shows one tenant's unfinished jobs.
    """
    console, palette = Console(markup=False, emoji=False, highlight=False), _Palette()
    live = console.is_interactive and not (once or json)
    whole_pool = tenant is None and os.environ.get("FAIRSHARE_ADMIN_TOKEN")
    client = connect_admin() if whole_pool else connect_tenant(tenant)

    def read() -> Overview | list[Job]:
        rows = min(_MOST_ROWS, max(1, console.height)) if live else 50
        return _unfinished(client, rows) if isinstance(client, Client) else client.get_overview(limit=rows)

    def draw() -> RenderableType:
        data = read()
        return _pool(data, palette, console.width) if isinstance(data, Overview) else _jobs(data)

    if json:
        print(as_json(read()))
    elif live:
        first = draw()
        client = client.with_retry_seconds(0)
        _watch(console, first, draw, interval)
    else:
        console.print(draw())


def _watch(
    console: Console, picture: RenderableType, draw: Callable[[], RenderableType], interval: float
) -> None:
    with suppress(KeyboardInterrupt), Live(picture, console=console, screen=True, auto_refresh=False) as live:
        while True:
            time.sleep(interval)
            try:
                picture = draw()
                live.update(picture, refresh=True)
            except UnavailableError as error:
                live.update(
                    Group(Text(printable(f"Out of date: {error}"), "bold red"), picture), refresh=True
                )


def _pool(overview: Overview, palette: _Palette, width: int) -> RenderableType:
    palette.update([tenant.name for tenant in overview.tenants])
    slots = sum(group.slots for group in overview.groups)
    heading = (
        f"{overview.running:,} of {counted(slots, 'slot')} busy, {overview.queued:,} queued, "
        f"{counted(overview.active_tenants, 'active tenant')}"
    )
    groups = Table.grid(*(Column(no_wrap=True) for _ in range(4)), padding=(0, 2))
    for group in overview.groups:
        waiting = f"{counted(group.waiting_tenants, 'tenant')} waiting" if group.waiting_tenants else ""
        if group.slots or waiting:
            busy = f"{group.slots - group.idle:,}/{group.slots:,}"
            groups.add_row(group.size, _bar(group, palette, max(10, width - 42)), busy, waiting)
    tenants = _tenants(overview.tenants, palette, wide=width >= _WIDE_COLUMNS)
    faults = map(_fault, overview.faults[:_MOST_FAULTS])
    return Group(_heading(heading), *faults, "", groups if slots else "No agent is connected.", "", tenants)


def _fault(fault: TypeFault) -> Text:
    if fault.everywhere:
        where = "anywhere"
    elif fault.workers:
        where = f"on {fault.workers[0] if len(fault.workers) == 1 else counted(len(fault.workers), 'worker')}"
    else:
        where = f"for {counted(fault.tenants, 'tenant')}"
    return Text(printable(f"{fault.type} cannot start {where}: {fault.cause}"), "red")


def _tenants(tenants: list[TenantOverview], palette: _Palette, wide: bool) -> Table:
    details = ["TIER", "WEIGHT", "RECENT CPU"] if wide else []
    table = _table("TENANT", numbers=["RUNNING", "QUEUED", "SHARE", "DUE", *details])
    for tenant in tenants:
        row = [
            f"{tenant.running:,}" + ("" if tenant.max_running is None else f"/{tenant.max_running:,}"),
            f"{tenant.queued:,}",
            f"{tenant.share:.0%}",
            "paused" if tenant.paused else f"{tenant.share_due:.0%}",
            printable(tenant.tier),
            f"{tenant.weight:.3g}/{tenant.base_weight:.3g}",
            duration(tenant.usage_cpu_seconds),
        ]
        name = Text(printable(tenant.name), palette.style(tenant.name), no_wrap=True)
        table.add_row(name, *row[: len(table.columns) - 1])
    return table


def _bar(group: GroupOverview, palette: _Palette, width: int) -> Text:
    if not group.slots:
        return Text("no slots", "bold red")
    # Each slot gets the same whole number of cells where there is room.
    cells = min(4, width // group.slots) * group.slots or width
    bar, held = Text(), 0
    for holding in group.tenants:
        held += holding.slots
        bar.append("█" * (round(cells * held / group.slots) - len(bar)), palette.style(holding.tenant))
    bar.append("█" * (round(cells * (1 - group.idle / group.slots)) - len(bar)), palette.style(""))
    return bar.append("·" * (cells - len(bar)), "dim")


def _unfinished(client: Client, rows: int) -> list[Job]:
    live = list(client.list_jobs(state=[State.ASSIGNED, State.RUNNING], limit=rows))
    return live + list(client.list_jobs(state=State.QUEUED, limit=rows - len(live)))


def _jobs(jobs: list[Job]) -> RenderableType:
    table = _table("JOB", "TYPE", "STATE", numbers=["CPU", "AGE"])
    table.add_column("PROGRESS", no_wrap=True, max_width=30)
    for job in jobs:
        age = duration((datetime.now(UTC) - job.created_at).total_seconds())
        row = (job.id, job.type, job.state, duration(job.cpu_seconds), age, job.progress_json)
        table.add_row(*map(cell, row), style="dim" if job.state is State.QUEUED else None)
    return Group(_heading("Unfinished jobs"), "", table)


def _heading(text: str) -> Text:
    return Text.assemble((text, "bold"), (f"   {cell(datetime.now(UTC))}", "dim"))


def _table(*words: str, numbers: Iterable[str]) -> Table:
    columns = [Column(title) for title in words]
    columns += [Column(title, justify="right", no_wrap=True) for title in numbers]
    return Table(*columns, box=None, pad_edge=False)
