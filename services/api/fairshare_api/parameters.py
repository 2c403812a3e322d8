"""Parameter types that several routes share."""

from typing import Annotated

from pydantic import AfterValidator, Field

Id = Annotated[
    str,
    Field(
        pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", json_schema_extra={"format": "uuid"}
    ),
    AfterValidator(str.lower),
]
"""A UUID. A malformed one in a path parameter whose name ends in `_id` is a 404."""

PageSize = Annotated[int, Field(ge=1, le=1_000)]
