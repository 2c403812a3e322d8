"""What a run leaves behind: every attempt, in the order started."""

import csv
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from fairshare.core.lifecycle import Outcome
from fairshare.simulator.trace import Job

_COLUMNS = ["job", "tenant", "size", "slot_size", "submit_seconds", "start_seconds", "end_seconds", "outcome"]


class Attempt(NamedTuple):
    job: Job
    size: str
    slot_size: str
    start_ms: int
    end_ms: int
    outcome: Outcome


@dataclass(slots=True)
class History:
    """Kept by column, so that a million attempts take 50 MB."""

    jobs: list[Job] = field(default_factory=list)
    sizes: list[str] = field(default_factory=list)
    slot_sizes: list[str] = field(default_factory=list)
    starts_ms: "array[int]" = field(default_factory=lambda: array("q"))
    ends_ms: "array[int]" = field(default_factory=lambda: array("q"))
    outcomes: list[Outcome] = field(default_factory=list)

    def add(self, job: Job, size: str, slot_size: str, start_ms: int, end_ms: int, outcome: Outcome) -> int:
        """Returns the attempt's row."""
        self.jobs.append(job)
        self.sizes.append(size)
        self.slot_sizes.append(slot_size)
        self.starts_ms.append(start_ms)
        self.ends_ms.append(end_ms)
        self.outcomes.append(outcome)
        return len(self.jobs) - 1

    def __iter__(self) -> Iterator[Attempt]:
        return map(
            Attempt, self.jobs, self.sizes, self.slot_sizes, self.starts_ms, self.ends_ms, self.outcomes
        )


def write_attempts(file: TextIO, histories: dict[str, History]) -> None:
    """One CSV row for each attempt. With several policies, a last column says which."""
    several = len(histories) > 1
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_COLUMNS + ["policy"] * several)
    for policy, history in histories.items():
        writer.writerows(_row(attempt) + [policy] * several for attempt in history)


def _row(attempt: Attempt) -> list[str]:
    job = attempt.job
    times = [f"{ms / 1_000:.3f}" for ms in (job.submit_ms, attempt.start_ms, attempt.end_ms)]
    return [as_text(job.name), as_text(job.tenant), attempt.size, attempt.slot_size, *times, attempt.outcome]


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell[0] in "=+-@" else cell
