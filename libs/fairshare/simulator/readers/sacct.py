"""Slurm's accounting, as `sacct --parsable2` prints it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from fairshare.simulator.readers.table import (
    Header,
    RowError,
    from_first_submit,
    milliseconds,
    name,
    rows,
    shown,
)
from fairshare.simulator.trace import Job, Trace

TELLTALES = frozenset({"jobid", "jobidraw", "user", "submit", "elapsed", "elapsedraw"})

_COMMAND = "sacct --allusers --parsable2 --format=JobID,User,Submit,Start,Elapsed,Timelimit"
_NO_VALUE = frozenset({"", "none", "unknown", "unlimited", "partition_limit", "invalid"})
_DURATION = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d(?:\.\d+)?)")


def read(header: Header, lines: Iterator[str]) -> Trace:
    header = replace(header, columns=[column.replace("_", "") for column in header.columns])
    _check_columns(header)
    tenant_column = "user" if "user" in header.columns else "account"
    last_column = next(column for column in reversed(header.columns) if column)
    trace = Trace()
    # Slurm quotes nothing, but a spreadsheet that saved the file with another separator may have.
    for line, row in rows(header, lines, quoted=header.separator != "|" or header.quoted):
        job_id = row.get("jobid") or row.get("jobidraw") or str(line)
        try:
            if last_column not in row:
                raise RowError("fewer values than the header has columns; is the file cut short?")
            # Steps such as 17.batch are parts of the job above them, and have no user.
            if "." in job_id or not (row[tenant_column] or "jobid" in row or "jobidraw" in row):
                continue
            job = _job(name("JobID", job_id), name(tenant_column.title(), row[tenant_column]), row)
        except RowError as error:
            raise error.at(line) from None
        if job is None:
            trace.skipped += 1
        else:
            trace.jobs.append(job)
    return from_first_submit(trace)


def _check_columns(header: Header) -> None:
    columns = set(header.columns)
    for needed, present in (
        ("User", columns & {"user", "account"}),
        ("Submit", "submit" in columns),
        ("Elapsed", columns & {"elapsed", "elapsedraw"} or {"start", "end"} <= columns),
    ):
        if not present:
            raise RowError(f"no {needed} column; export with `{_COMMAND}`").at(header.line)


def _job(job_id: str, tenant: str, row: dict[str, str]) -> Job | None:
    if ("start" in row and row["start"].lower() in _NO_VALUE) or not (run_ms := _run_ms(row)):
        return None
    return Job(job_id, tenant, _instant_ms("Submit", row["submit"]), run_ms, run_ms, _limit_ms(row) or None)


def _run_ms(row: dict[str, str]) -> int:
    if "elapsedraw" in row:
        return milliseconds("ElapsedRaw", row["elapsedraw"])
    if "elapsed" in row:
        return _duration_ms("Elapsed", row["elapsed"])
    if row["end"].lower() in _NO_VALUE:
        return 0
    run_ms = _instant_ms("End", row["end"]) - _instant_ms("Start", row["start"])
    if run_ms < 0:
        raise RowError("End is before Start; if the clocks changed, export Elapsed as well")
    return run_ms


def _limit_ms(row: dict[str, str]) -> int:
    if row.get("timelimit", "").lower() not in _NO_VALUE:
        return _duration_ms("Timelimit", row["timelimit"])
    if row.get("timelimitraw", "").lower() not in _NO_VALUE:
        return 60 * milliseconds("TimelimitRaw", row["timelimitraw"])
    return 0


def _duration_ms(column: str, text: str) -> int:
    match = _DURATION.fullmatch(text)
    if match is None:
        raise RowError(f"{column} is {shown(text)}, which is not a duration such as 1-02:03:04")
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
    return round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1_000)


def _instant_ms(column: str, text: str) -> int:
    if text.isdigit():
        return milliseconds(column, text)
    try:
        instant = datetime.fromisoformat(text)
    except ValueError:
        raise RowError(
            f"{column} is {shown(text)}, which is not a time such as 2024-03-01T09:30:00; "
            "export with SLURM_TIME_FORMAT=standard"
        ) from None
    return round(instant.replace(tzinfo=instant.tzinfo or UTC).timestamp() * 1_000)
