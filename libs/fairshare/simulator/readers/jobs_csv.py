"""Fairshare's own trace: a CSV with a row for each job, as a live system exports it."""

import difflib
import re
from collections.abc import Iterable, Iterator

from fairshare.config.fields import nearest
from fairshare.config.policy import PolicySettings
from fairshare.simulator.readers.table import Header, RowError, milliseconds, name, rows, shown
from fairshare.simulator.trace import DEFAULT_TYPE, Job, Plan, Trace

_REQUIRED = ["tenant", "submit_seconds", "run_seconds"]
_OPTIONAL = ["job", "tier", "type", "size", "est_cpu_seconds", "cpu_seconds", "max_running", "priority"]
TELLTALES = frozenset(_REQUIRED)

_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WHOLE = re.compile(r"([+-]?\d{1,9})(?:[.,]0{1,2})?")


def read(header: Header, lines: Iterator[str], policy: PolicySettings) -> Trace:
    _check_columns(header)
    reader = _Reader(policy, header.separator)
    line = header.line
    for line, row in rows(header, lines, quoted=True):
        try:
            reader.add(row)
        except RowError as error:
            raise error.at(line) from None
    if _ends_with_totals(reader.trace.jobs):
        raise RowError("this looks like a row of totals and not a job; remove it").at(line)
    return reader.trace


def _ends_with_totals(jobs: list[Job]) -> bool:
    return (
        len(jobs) > 1
        and jobs[-1].tenant.lower().rstrip(":") in ("total", "totals", "grand total", "sum")
        and sum(job.tenant == jobs[-1].tenant for job in jobs) == 1
    )


def _check_columns(header: Header) -> None:
    if missing := [column for column in _REQUIRED if column not in header.columns]:
        fault = f"no column named {' or '.join(missing)}; a trace needs {', '.join(_REQUIRED)}"
        raise RowError(fault).at(header.line)
    # Other columns are ignored, but a misspelt one would silently change the result.
    absent = [column for column in _OPTIONAL if column not in header.columns]
    for column in header.columns:
        if column not in _REQUIRED + _OPTIONAL and (
            meant := difflib.get_close_matches(column, absent, 1, 0.85)
        ):
            raise RowError(f"unknown column {shown(column)}; did you mean {meant[0]!r}?").at(header.line)


def _spellings(names: Iterable[str]) -> dict[str, str]:
    return {known.lower(): known for known in names} | {known: known for known in names}


def _known(column: str, text: str | None, spellings: dict[str, str]) -> str | None:
    if not text:
        return None
    if known := spellings.get(text) or spellings.get(text.lower()):
        return known
    raise RowError(f"unknown {column} {shown(text)}; {nearest(text[:64], sorted(set(spellings.values())))}")


def _whole(column: str, text: str | None) -> int | None:
    if not text:
        return None
    if match := _WHOLE.fullmatch(text):
        return int(match[1])
    raise RowError(f"{column} is {shown(text)}, which is not a whole number")


class _Reader:
    def __init__(self, policy: PolicySettings, separator: str) -> None:
        self.trace = Trace()
        self._tiers = _spellings(policy.tiers)
        self._sizes = _spellings(policy.sizes)
        # Spreadsheets separate with semicolons where the decimal mark is a comma.
        self._comma_is_usual = separator == ";"
        self._decimal_mark: str | None = None

    def add(self, row: dict[str, str]) -> None:
        tenant = name("tenant", row.get("tenant", ""))
        self._note_plan(tenant, row)
        run_ms = self._ms("run_seconds", row)
        job = Job(
            name=name("job", row["job"]) if row.get("job") else str(len(self.trace.jobs) + 1),
            tenant=tenant,
            submit_ms=self._ms("submit_seconds", row),
            run_ms=run_ms,
            cpu_ms=self._ms("cpu_seconds", row) if row.get("cpu_seconds") else run_ms,
            declared_ms=max(self._ms("est_cpu_seconds", row), 1) if row.get("est_cpu_seconds") else None,
            size=_known("size", row.get("size"), self._sizes),
            type=name("type", row.get("type") or DEFAULT_TYPE),
            priority=_whole("priority", row.get("priority")) or 0,
        )
        self.trace.jobs.append(job)

    def _note_plan(self, tenant: str, row: dict[str, str]) -> None:
        plan = self.trace.plans.get(tenant) or self.trace.plans.setdefault(tenant, Plan())
        tier = _known("tier", row.get("tier"), self._tiers)
        cap = _whole("max_running", row.get("max_running"))
        if cap is not None and cap < 1:
            raise RowError(f"max_running is {cap}; it must be at least 1, or empty")
        for column, old, new in ("tier", plan.tier, tier), ("max_running", plan.max_running, cap):
            if old and new and old != new:
                raise RowError(f"{shown(tenant)} has {column} {new} here and {old} above; a tenant has one")
        plan.tier, plan.max_running = plan.tier or tier, plan.max_running or cap

    def _ms(self, column: str, row: dict[str, str]) -> int:
        text = row.get(column, "")
        if "," in text or "." in text:
            text = self._with_point(column, text)
        return milliseconds(column, text)

    def _with_point(self, column: str, text: str) -> str:
        """A file has one decimal mark. A number that reads two ways is taken only if the file settles it."""
        mark = "," if _DECIMAL_COMMA.fullmatch(text) else "."
        if mark != self._decimal_mark:
            usual = (mark == ",") == self._comma_is_usual
            if self._decimal_mark is not None or (not usual and _MAYBE_THOUSANDS.fullmatch(text)):
                raise RowError(
                    f"{column} is {shown(text)}, where {mark!r} could mark decimals or thousands; "
                    "write numbers like 1234.5, with commas between the columns"
                )
            self._decimal_mark = mark
        return text.replace(",", ".") if mark == "," else text
