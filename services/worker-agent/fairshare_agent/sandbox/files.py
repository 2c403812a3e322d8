"""The files of the container contract, and the checks on those that a job writes."""

import codecs
from dataclasses import dataclass
from pathlib import PurePath

from fairshare.errors import InvalidError
from fairshare.json_limits import check_size, check_value

PAYLOAD = "payload.json"
OUTPUT_FOLDER = "out"
RESULT = "result.json"
PROGRESS = "progress.json"
ERROR = "error.json"

MAX_ERROR_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Outputs:
    """What a job has written: empty for a missing file, and None for one that is not a regular file."""

    result: bytes | None = b""
    progress: bytes | None = b""
    error: bytes | None = b""


def file_variables(folder: PurePath) -> dict[str, str]:
    return {
        "FAIRSHARE_PAYLOAD": str(folder / PAYLOAD),
        "FAIRSHARE_RESULT": str(folder / OUTPUT_FOLDER / RESULT),
        "FAIRSHARE_PROGRESS": str(folder / OUTPUT_FOLDER / PROGRESS),
        "FAIRSHARE_ERROR": str(folder / OUTPUT_FOLDER / ERROR),
    }


def checked_json(raw: bytes | None, max_bytes: int, max_nesting: int) -> bytes:
    """The document as it was written, less a byte order mark and the space around it."""
    if raw is None:
        raise InvalidError("it is not a regular file; links are not followed")
    check_size(raw, max_bytes)
    if raw := raw.removeprefix(codecs.BOM_UTF8).strip():
        check_value(raw, max_nesting)
    return raw
