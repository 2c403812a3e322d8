"""Payloads and JSON Lines files of jobs, as people save them."""

import hashlib
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeVar, cast

import msgspec
from msgspec import Raw, structs

from fairshare.client import NewJob
from fairshare.errors import InvalidError

T = TypeVar("T")

# Above the largest payload that an operator can allow, and below the API's default limit on a body.
MAX_CHARACTERS = 2 * 2**20
_MAX_BATCH_BYTES = 4 * 2**20


class _Line(NewJob, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    type: str = ""
    payload: Raw = Raw()


class Part(msgspec.Struct):
    """The jobs of one batch, and the lines that they came from."""

    key: str
    line_numbers: list[int]
    jobs: list[_Line]

    @property
    def lines(self) -> str:
        first, last = self.line_numbers[0], self.line_numbers[-1]
        return f"line {first}" if first == last else f"lines {first}-{last}"


def read_json(argument: str, what: str = "the payload") -> Raw:
    """From JSON text, `@FILE`, or `-` for standard input."""
    if argument != "-" and not argument.startswith("@"):
        return _parse(argument, Raw, what, """; write it as in '{"n": 1}', or as @FILE""")
    name = argument.removeprefix("@")
    with _open(name) as file:
        return _parse(file.read(MAX_CHARACTERS + 1), Raw, _title(name))


def read_parts(name: str, defaults: NewJob, batch_size: int, key: str) -> Iterator[Part]:
    """Each part's key stands for all the jobs up to its end, so a second run repeats the first's keys."""
    digest, size_bytes = hashlib.sha256(ascii((key, batch_size)).encode()), 0
    line_numbers: list[int] = []
    jobs: list[_Line] = []
    for number, job in _read_jobs(name, defaults):
        if len(jobs) == batch_size or size_bytes > _MAX_BATCH_BYTES:
            yield Part(f"file-{digest.hexdigest()}", line_numbers, jobs)
            line_numbers, jobs, size_bytes = [], [], 0
        encoded = msgspec.json.encode(job)
        digest.update(encoded)
        size_bytes += len(encoded)
        line_numbers.append(number)
        jobs.append(job)
    if not jobs:
        raise InvalidError(f"{_title(name)} holds no jobs")
    yield Part(f"file-{digest.hexdigest()}", line_numbers, jobs)


def _read_jobs(name: str, defaults: NewJob) -> Iterator[tuple[int, _Line]]:
    hint = '; each line must be one job, as in {"type": "resize", "payload": {"n": 1}}'
    shared = {field: value for field, value in structs.asdict(defaults).items() if value is not None}
    with _open(name) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_CHARACTERS + 1), ""), 1):
            # Files that have been joined keep their byte order marks.
            if line.lstrip("\ufeff").strip():
                place = f"{_title(name)}, line {number}"
                yield number, _completed(_parse(line.lstrip("\ufeff"), _Line, place, hint), shared, place)


def _completed(job: _Line, shared: dict[str, Any], place: str) -> _Line:
    unset = {field: value for field, value in shared.items() if getattr(job, field) is None}
    labels = shared.get("labels", {}) | (job.labels or {})
    job = structs.replace(job, **unset | {"type": job.type or shared["type"], "labels": labels or None})
    if not job.type:
        raise InvalidError(f'{place} has no "type"; add one, or name a TYPE for all lines')
    return structs.replace(job, payload=Raw(msgspec.json.format(job.payload or b"null", indent=-1)))


def _parse(text: str, kind: type[T], place: str, hint: str = "") -> T:
    if len(text) > MAX_CHARACTERS:
        raise InvalidError(f"{place} is longer than {MAX_CHARACTERS:,} characters")
    if not text.strip():
        raise InvalidError(f"{place} is empty")
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except RecursionError:
        raise InvalidError(f"{place} is nested too deeply") from None
    except ValueError as error:
        raise InvalidError(f"{place}: {_with_excerpt(str(error), text)}{hint}") from None


def _with_excerpt(message: str, text: str) -> str:
    """People do not count bytes, so the parser's offset becomes the text that stands there."""
    if not (offset := re.search(r"\(byte (\d+)\)", message)):
        return message
    excerpt = text.encode(errors="replace")[int(offset[1]) :][:24].decode(errors="ignore").rstrip()
    return message.replace(offset[0], f"at {excerpt!r}" if excerpt else "at the end")


@contextmanager
def _open(name: str) -> Iterator[TextIO]:
    try:
        with cast(io.BufferedReader, sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))
    except OSError as error:
        raise InvalidError(f"cannot read {_title(name)}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidError(f"{_title(name)} is not UTF-8 text; save it as UTF-8") from None


def _title(name: str) -> str:
    return "standard input" if name == "-" else name
