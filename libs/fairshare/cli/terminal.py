"""All that the API's commands print. What users wrote is shown, and never obeyed by the terminal."""

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any, TypeVar

import msgspec

from fairshare.cli.escapes import printable, printable_lines

T = TypeVar("T")
Columns = Mapping[str, Callable[[T], object]]

_UNUSUAL = re.compile(r"[^\n -~]")
# Columns are as wide as these first rows need, so that a list of any length can stream.
_MEASURED_ROWS = 100


def note(text: str) -> None:
    """For the person, and not for a pipe."""
    print(printable(text), file=sys.stderr, flush=True)


def cell(value: object) -> str:
    match value:
        case None | "" | []:
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.3f}".rstrip("0").rstrip(".")
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
        case msgspec.Raw():
            return "-" if bytes(value) == b"null" else as_json(value, indent=0)
        case dict():
            return " ".join(f"{printable(name)}={cell(each)}" for name, each in value.items()) or "-"
        case list():
            return ",".join(map(cell, value))
    return printable(str(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(0, seconds):.0f} s"


def as_json(value: object, indent: int = 2) -> str:
    """With every digit of a payload, and on one line if `indent` is 0."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return _UNUSUAL.sub(lambda c: c[0] if c[0].isprintable() else _json_escape(c[0]), text)


def show(record: msgspec.Struct | Mapping[str, Any], json: bool) -> None:
    """One record: a line for each field that has a value."""
    if json:
        return print(as_json(record))
    if isinstance(record, msgspec.Struct):
        record = {each.encode_name: getattr(record, each.name) for each in msgspec.structs.fields(record)}
    rows = [(name, text) for name, value in record.items() if (text := cell(value)) != "-"]
    return _print_rows(rows)


def show_all(records: Iterable[T], columns: Columns[T], json: bool) -> None:
    """A table, or one JSON array."""
    if not json:
        rows = ([cell(value_of(record)) for value_of in columns.values()] for record in records)
        return _print_rows(chain([[title.upper() for title in columns]], rows))
    opening = "["
    for record in records:
        print(f"{opening}\n  {as_json(record, indent=0)}", end="")
        opening = ","
    return print("[]" if opening == "[" else "\n]")


def attributes(*names: str) -> dict[str, Callable[[Any], object]]:
    """Columns that are named for the fields that they show."""
    return {name: lambda record, name=name: getattr(record, name) for name in names}  # type: ignore[misc]


def copy_bytes(chunks: Iterable[bytes], *, to_stderr: bool = False) -> None:
    """The exact bytes to a pipe or a file, and harmless text to a terminal."""
    stream = sys.stderr if to_stderr else sys.stdout
    stream.flush()
    if not stream.isatty():
        for chunk in chunks:
            stream.buffer.write(chunk)
            stream.buffer.flush()
        return
    text = "\n"
    for text in codecs.iterdecode(chunks, "utf-8", "backslashreplace"):
        # A progress bar's carriage returns become lines, as they could hide what came before them.
        lines = text.replace("\r\n", "\n").replace("\r", "\n")
        print(printable_lines(lines), end="", file=stream, flush=True)
    if not text.endswith("\n"):
        print(file=stream)


def _print_rows(rows: Iterable[Sequence[str]]) -> None:
    rest = iter(rows)
    first = list(islice(rest, _MEASURED_ROWS))
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, rest):
        print("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]))


def _json_escape(character: str) -> str:
    return json.dumps(character)[1:-1]
