"""Reads `$FAIRSHARE_ERROR`, in which a job says why it failed. A bad field spoils no other."""

import json
import re
from dataclasses import dataclass, field

from fairshare.errors import InvalidError
from fairshare_agent.sandbox.files import MAX_ERROR_BYTES, checked_json

MAX_CODE_CHARACTERS = 128
MAX_RETRY_AFTER_SECONDS = 86_400

_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


@dataclass
class OwnError:
    message: str = ""
    code: str = ""
    retry: bool = True
    retry_after_ms: int | None = None
    faults: list[str] = field(default_factory=list)
    """What was wrong with the file."""


def read_error_file(raw: bytes | None, max_nesting: int) -> OwnError:
    try:
        raw = checked_json(raw, MAX_ERROR_BYTES, max_nesting)
    except InvalidError as error:
        return OwnError(faults=[str(error)])
    # Numbers stay as they were written, so that a code keeps every digit.
    fields = json.loads(raw or b"{}", parse_int=str, parse_float=str)
    if not isinstance(fields, dict):
        return OwnError(faults=['it is not an object such as {"message": "text"}'])

    own = OwnError()
    for name, value in fields.items():
        match name, value:
            case _, None:
                pass
            case "message", str():
                own.message = value.strip()
            case "message", _:
                own.faults.append("message is not text")
            case "code", str() if len(value) <= MAX_CODE_CHARACTERS:
                own.code = value
            case "code", _:
                own.faults.append(f"code is not text or a number of at most {MAX_CODE_CHARACTERS} characters")
            case "retry", bool():
                own.retry = value
            case "retry", _:
                own.faults.append("retry is not true or false")
            # A job that passes on a Retry-After header has the number as text.
            case "retry_after_seconds", str() if _SECONDS.fullmatch(value):
                own.retry_after_ms = round(min(float(value), MAX_RETRY_AFTER_SECONDS) * 1000)
            case "retry_after_seconds", _:
                own.faults.append("retry_after_seconds is not a number of 0 or more")
    return own
