"""Reads a trace in any of its formats, which are told apart by content."""

import csv
import gzip
import zlib
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path

from fairshare.config.policy import PolicySettings
from fairshare.errors import InvalidError
from fairshare.simulator.readers import jobs_csv, sacct, swf
from fairshare.simulator.readers.table import find_header
from fairshare.simulator.trace import Trace

_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_LINES = 1_000
_MAX_LINE_CHARACTERS = 100_000


def read_trace(path: Path, policy: PolicySettings) -> Trace:
    try:
        with path.open("rb") as raw:
            source = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            # Logs have other encodings in their comments and job names, which nothing here reads.
            text = TextIOWrapper(source, encoding="utf-8-sig", errors="surrogateescape")
            trace = _parse(_lines(text.readline), policy)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InvalidError(f"{path}: the gzip data is damaged or cut short") from None
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None
    except (InvalidError, csv.Error) as error:
        raise InvalidError(f"{path}: {error}") from None
    if not trace.jobs:
        raise InvalidError(f"{path} has no job that ran")
    return trace


def _lines(readline: Callable[[int], str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: readline(_MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == _MAX_LINE_CHARACTERS:
            raise InvalidError(f"line {number} has {_MAX_LINE_CHARACTERS:,} characters or more")
        if "\0" in line:
            raise InvalidError("it is not UTF-8 text; save it as UTF-8")
        yield line


def _parse(lines: Iterator[str], policy: PolicySettings) -> Trace:
    head = list(islice(lines, _HEAD_LINES))
    lines = chain(head, lines)
    if not any(line.strip() for line in head):
        raise InvalidError("the file is empty")
    if swf.recognises(head):
        return swf.read(lines)
    if header := find_header(head, jobs_csv.TELLTALES):
        return jobs_csv.read(header, lines, policy)
    if header := find_header(head, sacct.TELLTALES):
        return sacct.read(header, lines)
    raise InvalidError(
        "not a known kind of trace; give a CSV with the columns tenant, submit_seconds and run_seconds, "
        "a Standard Workload Format log, or the output of `sacct --parsable2` with its header"
    )
