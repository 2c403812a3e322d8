"""The base model and field types that all settings share."""

import difflib
import re
from types import NoneType
from typing import Annotated, Any, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

YEAR_SECONDS = 365 * 86_400

STORED = "stored"
"""The context for validating what the database holds, where a newer version may have added keys."""

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(
    r"\s*(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)\s*"
)


def _to_seconds(value: object) -> object:
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.lower())):
        return float(match[1]) * _UNIT_SECONDS[match[2][0]]
    if isinstance(value, str) and not value.strip().replace(".", "", 1).isdigit():
        raise ValueError(
            'write seconds, or one number and a unit, as in "90 minutes", or false to unset an optional one'
        )
    return value


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]*$", max_length=128)]
"""The name of a tenant, tier, size or job type: safe in a URL, a header and a metric label."""

Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=4_096)]
"""Postgres, process arguments and environment variables cannot hold a NUL."""

Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
Seconds = Annotated[float, Field(ge=0.001, le=10 * YEAR_SECONDS), BeforeValidator(_to_seconds)]
SecondsOrZero = Annotated[float, Field(ge=0, le=10 * YEAR_SECONDS), BeforeValidator(_to_seconds)]


def nearest(word: str, known: list[str]) -> str:
    """A hint for a message about an unknown name."""
    if match := difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.4):
        return f"did you mean {match[0]!r}?"
    return f"known: {', '.join(known)}"


def describe(error: ValidationError) -> str:
    """One line that says where each fault is. It leaves out the input, which may be a secret."""
    faults = []
    for fault in error.errors():
        place = ".".join(str(part) for part in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {message}" if place else message)
    return "; ".join(faults)


class Model(BaseModel):
    """Immutable, and refuses an unknown key by naming the nearest known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        if info.context == STORED:
            return {key: value for key, value in data.items() if key in fields}
        unset: dict[str, None] = {}
        for key, value in data.items():
            if key not in fields:
                raise ValueError(f"unknown key {key[:64]!r}; {nearest(key[:64], list(fields))}")
            if isinstance(value, bool) and fields[key].annotation is not bool:
                # TOML has no null, so false stands for it. As a number, true would pass for 1.
                if value or NoneType not in get_args(fields[key].annotation):
                    raise ValueError(f"{key} takes a value, not {str(value).lower()}")
                unset[key] = None
        return data | unset
