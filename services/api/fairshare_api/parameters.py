"""Parameter types that several routes share."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

Id = Annotated[
    str,
    Field(
        pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", json_schema_extra={"format": "uuid"}
    ),
    AfterValidator(str.lower),
]
"""A UUID. A malformed one in a path parameter whose name ends in `_id` is a 404."""

PageSize = Annotated[int, Field(ge=1, le=1_000)]


def _restore_plus(value: object) -> object:
    """A zone's unescaped `+` reaches us as a space."""
    return (
        re.sub(r"(:\d\d(?:\.\d{1,9})?) (?=\d\d:?\d\d$)", r"\1+", value) if isinstance(value, str) else value
    )


Time = Annotated[
    datetime,
    BeforeValidator(_restore_plus),
    AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC)),
]
"""A date, or a date and time; in UTC unless it says otherwise."""

_EPOCH = datetime.fromtimestamp(0, UTC)


def epoch_ms(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(milliseconds=1)


def from_epoch_ms(time_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=time_ms)
