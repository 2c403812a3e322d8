"""The Standard Workload Format of the Parallel Workloads Archive."""

from collections.abc import Iterator

from fairshare.simulator.readers.table import RowError, from_first_submit, milliseconds, name
from fairshare.simulator.trace import Job, Trace

_FIELDS = 18
_JOB, _SUBMIT, _RUN, _REQUESTED, _USER = 0, 1, 3, 8, 11


def _fields(line: str) -> list[str]:
    return line.partition(";")[0].split()


def _is_unknown(text: str) -> bool:
    return text.partition(".")[0] == "-1"


def recognises(head: list[str]) -> bool:
    """Some line has enough numbers between spaces, though perhaps not the right number."""
    return any(sum(field.lstrip("-").isdigit() for field in _fields(line)) > _FIELDS // 2 for line in head)


def read(lines: Iterator[str]) -> Trace:
    trace = Trace()
    for number, line in enumerate(lines, 1):
        if not (fields := _fields(line)):
            continue
        try:
            job = _job(fields)
        except RowError as error:
            raise error.at(number) from None
        if job is None:
            trace.skipped += 1
        else:
            trace.jobs.append(job)
    return from_first_submit(trace)


def _job(fields: list[str]) -> Job | None:
    if len(fields) != _FIELDS:
        raise RowError(f"{len(fields)} fields, where the format has {_FIELDS}; a comment starts with ';'")
    if _is_unknown(fields[_RUN]) or not (run_ms := milliseconds("the run time (field 4)", fields[_RUN])):
        return None
    requested = fields[_REQUESTED]
    declared_ms = 0 if _is_unknown(requested) else milliseconds("the requested time (field 9)", requested)
    return Job(
        name=name("the job number (field 1)", fields[_JOB]),
        tenant="unknown" if _is_unknown(fields[_USER]) else name("the user (field 12)", fields[_USER]),
        submit_ms=milliseconds("the submit time (field 2)", fields[_SUBMIT]),
        run_ms=run_ms,
        cpu_ms=run_ms,
        declared_ms=declared_ms or None,
    )
