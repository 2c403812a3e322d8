"""Hands many rows to one statement, as an array for each column."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode


class Columns:
    """From a declaration such as "id uuid, state word, error text".

    asyncpg spends a third of a microsecond on each element of an array, which would be a third of a
    dispatcher's time. A JSON list is also an array literal, but for its brackets, as long as its strings
    need no escape other than for a quote or a backslash. That holds for numbers, ids, compact `json` of
    our own, and a `word`: text without control characters, such as a state or a name. Any other `text`,
    and `bytea`, goes the slow way, unless the whole column is null.
    """

    def __init__(self, declaration: str) -> None:
        self._names, self._kinds = zip(*(column.split() for column in declaration.split(",")), strict=True)
        self._as_literal = [kind not in ("text", "bytea") for kind in self._kinds]

    def __len__(self) -> int:
        return len(self._names)

    def table(self, alias: str, first_parameter: int, *, hide_length: bool = False) -> str:
        """A subquery hides an array's length, so that Postgres keeps one plan and does not plan each call."""
        wrap = "(SELECT {})" if hide_length else "{}"
        arrays = (
            wrap.format(f"${number}{'::text' if as_literal else ''}::{'text' if kind == 'word' else kind}[]")
            for number, (kind, as_literal) in enumerate(
                zip(self._kinds, self._as_literal, strict=True), first_parameter
            )
        )
        return f"unnest({', '.join(arrays)}) AS {alias} ({', '.join(self._names)})"

    def arguments(self, rows: Iterable[Sequence[Any]]) -> Iterator[Any]:
        """There must be a row, and the first column must hold no null."""
        for values, as_literal in zip(zip(*rows, strict=True), self._as_literal, strict=True):
            if values[0] is None and values.count(None) == len(values):
                yield None
            else:
                yield f"{{{_encode(values).decode()[1:-1]}}}" if as_literal else values
