"""What the readers share: finding a header, walking rows, and reading names and numbers."""

import csv
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from fairshare.errors import InvalidError
from fairshare.simulator.trace import Trace

_SEPARATORS = ",;\t|"
_MAX_SECONDS = 1e11
_MAX_NAME_CHARACTERS = 128
_UNDECODED = re.compile(r"[\udc80-\udcff]")


class RowError(Exception):
    """What is wrong with a row. The reader adds its line."""

    def at(self, line: int) -> InvalidError:
        return InvalidError(f"line {line}: {self}")


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    separator: str
    columns: list[str]
    """In lower case, with underscores between words."""
    quoted: bool


def _column(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().lower())


def find_header(head: list[str], telltales: frozenset[str]) -> Header | None:
    """The first line that names the most of these columns; a title above it may well name one."""
    best, most = None, 0
    for number, line in enumerate(head, 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            columns = [_column(cell) for cell in cells]
            if (found := len(telltales.intersection(columns))) > most:
                best, most = Header(number, separator, columns, '"' in line), found
        if most == len(telltales):
            break
    return best


def rows(header: Header, lines: Iterator[str], *, quoted: bool) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header with its line, less empty rows, comments and repeats of the header."""
    columns = header.columns
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise RowError(f"the column {shown(column)} appears twice").at(header.line)
    reader = csv.reader(
        islice(lines, header.line, None),
        delimiter=header.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    named = max(index for index, column in enumerate(columns) if column) + 1
    line = header.line + 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells[named:]) and len(cells) > len(columns):
            fault = f"{len(cells)} values under {named} columns; does one hold a {header.separator!r}?"
            raise RowError(fault).at(line)
        if any(cells) and not _is_remark(cells, columns):
            yield line, dict(zip(columns, cells, strict=False))
        line = header.line + reader.line_num + 1


def _is_remark(cells: list[str], columns: list[str]) -> bool:
    if cells[0].startswith("#") and not any(cells[1:]):
        return True
    return cells[0].lower() == columns[0] and [_column(cell) for cell in cells] == columns


def shown(text: str) -> str:
    """A value made safe and short enough for a message."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")


def name(column: str, text: str) -> str:
    if not text:
        raise RowError(f"{column} is empty")
    if len(text) > _MAX_NAME_CHARACTERS or not text.isprintable():
        if _UNDECODED.search(text):
            raise RowError(f"{column} is not UTF-8 text; save it as UTF-8")
        raise RowError(f"{column} {shown(text)} must be up to {_MAX_NAME_CHARACTERS} printable characters")
    return sys.intern(unicodedata.normalize("NFC", text))


def milliseconds(column: str, text: str) -> int:
    """From a number of seconds."""
    try:
        seconds = float(text)
    except ValueError:
        fault = f"is {shown(text)}, which is not a number of seconds such as 1234.5" if text else "is empty"
        raise RowError(f"{column} {fault}") from None
    if not 0 <= seconds <= _MAX_SECONDS:
        raise RowError(f"{column} is {shown(text)}; it must be from 0 to {_MAX_SECONDS:,.0f}")
    return round(seconds * 1_000)


def from_first_submit(trace: Trace) -> Trace:
    """A cluster log's clock starts at some date in the past; the simulation's starts with the work."""
    first_ms = min((job.submit_ms for job in trace.jobs), default=0)
    for job in trace.jobs:
        job.submit_ms -= first_ms
    return trace
