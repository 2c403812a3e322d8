"""What the demo shows: a live picture on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fairshare.dev import demo_story as story
from fairshare.dev.demo_story import CAST, CPU_SECONDS, FLOOD, SLOTS, Job, Tenant

_COLOURS = {tenant.name: tenant.colour for tenant in CAST}
_BAR_CELLS = 30


class View:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False)
        self._live = Live(console=self._console, auto_refresh=False)
        self._history: list[list[Job | None]] = [[None] * SLOTS]
        self._began = time.monotonic()
        self._last_line_second = -1

    def say(self, *parts: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*parts), soft_wrap=True)

    @contextmanager
    def live(self) -> Iterator[None]:
        self.say(f"\n{SLOTS} slots, one queue. Each job burns {CPU_SECONDS} s of CPU.\n")
        self._began = time.monotonic()
        with self._live:
            yield

    def announce(self, tenant: Tenant, jobs: list[Job]) -> None:
        queued = sum(job.state == "queued" for job in jobs)
        what = f" ({tenant.tier}, weight {tenant.weight:g}) submits {tenant.jobs} job"
        what += "s" * (tenant.jobs > 1) + (f" behind {queued} others" if queued else "")
        self.say(f"{self._seconds():3} s  ", (tenant.name, f"bold {tenant.colour}"), what)

    def show(self, jobs: list[Job]) -> None:
        holders = _seat([job for job in jobs if job.holds_slot], self._history[-1])
        self._history.append(holders)
        if self._console.is_interactive:
            self._live.update(Group("", self._timeline(), "", _queues(jobs)), refresh=True)
        elif self._seconds() > self._last_line_second:
            self._last_line_second = self._seconds()
            slots = " ".join(f"{job.tenant if job else '-':5}" for job in holders)
            queued = ", ".join(f"{tenant.name} {n}" for tenant in CAST if (n := _queued(tenant, jobs)))
            self.say(f"{self._seconds():3} s    slots: {slots}   queued: {queued}")

    def report(self, jobs: list[Job], runtime: str) -> None:
        self._console.print("", _results(jobs), "", sep="\n")
        done = sum(job.done for job in jobs)
        how = "in Docker containers" if runtime == "docker" else "as plain processes, without Docker"
        self.say("share:  of the CPU while flood, birch and acme all had jobs waiting")
        self.say("due:    that share by tier weight")
        self.say("passed: older jobs still queued when the tenant's first job started\n")
        self.say(f"{done} jobs ran {how}, in {self._seconds()} s.")
        if done:
            left_seconds = (FLOOD.jobs - done) * self._seconds() / done
            self.say(
                f"First come, first served, birch would not start for another {left_seconds:.0f} s or so."
            )

    def _seconds(self) -> int:
        return int(time.monotonic() - self._began)

    def _timeline(self) -> Text:
        """A row for each slot, with time running to the right and the present holder at the end."""
        # Looks are skipped evenly once they no longer fit, so that the whole story stays in view.
        looks = len(self._history) - 1
        cells = max(min(looks, self._console.width - 16), 1)
        shown = [self._history[(cell + 1) * looks // cells] for cell in range(cells)]
        rows = []
        for slot in range(SLOTS):
            row = Text(f"slot {slot + 1}  ")
            for job in (holders[slot] for holders in shown):
                row.append("▆" if job else " ", _COLOURS[job.tenant] if job else None)
            if job := shown[-1][slot]:
                row.append(f" {job.tenant}", _COLOURS[job.tenant])
            rows.append(row)
        return Text("\n").join(rows)


def _seat(jobs: list[Job], before: list[Job | None]) -> list[Job | None]:
    """Jobs keep the row that they had, and new ones take the free rows."""
    new = {job.id: job for job in jobs}
    kept = [new.pop(job.id, None) if job else None for job in before]
    arrivals = iter(new.values())
    return [job or next(arrivals, None) for job in kept]


def _queued(tenant: Tenant, jobs: list[Job]) -> int:
    return sum(job.state == "queued" for job in story.jobs_of(tenant, jobs))


def _table(*numeric_columns: str) -> Table:
    table = Table("tenant", "tier", box=None, pad_edge=False)
    for name in numeric_columns:
        table.add_column(name, justify="right")
    return table


def _queues(jobs: list[Job]) -> Table:
    table = _table("queued", "running", "done")
    table.add_column("progress")
    for tenant in CAST:
        if own := story.jobs_of(tenant, jobs):
            done = sum(job.done for job in own)
            counts = (_queued(tenant, jobs), sum(job.holds_slot for job in own), done)
            filled = _BAR_CELLS * done // len(own)
            bar = Text.assemble(("━" * filled, tenant.colour), ("─" * (_BAR_CELLS - filled), "dim"))
            table.add_row(Text(tenant.name, tenant.colour), tenant.tier, *map(str, counts), bar)
    return table


def _wait(waits: list[float], place: int) -> str:
    """The wait of the job at this place in its tenant's queue, or a lower bound if it has not started."""
    if place < len(waits):
        return f"{waits[place]:.1f} s"
    return f"over {int(waits[-1])} s" if waits else "-"


def _results(jobs: list[Job]) -> Table:
    table = _table("done", "CPU", "share", "due", "first wait", "median wait", "passed")
    shares = story.contested_shares(jobs)
    for tenant in CAST:
        own = story.jobs_of(tenant, jobs)
        table.add_row(
            Text(tenant.name, tenant.colour),
            tenant.tier,
            f"{sum(job.done for job in own)}/{tenant.jobs}",
            f"{story.cpu_seconds(own):.1f} s",
            *((f"{shares[tenant]:.0%}", f"{story.due_share(tenant):.0%}") if tenant in shares else "--"),
            *(_wait(story.waits_seconds(own), place) for place in (0, tenant.jobs // 2)),
            str(story.passed(tenant, jobs)),
        )
    return table
