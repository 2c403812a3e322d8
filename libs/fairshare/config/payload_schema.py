"""A job type's JSON Schema for its payloads."""

from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from fairshare.errors import InvalidError


def compile_schema(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    return _compile(msgspec.json.encode(schema))


def check_payload(validator: jsonschema_rs.Validator, payload: bytes) -> None:
    try:
        validator.validate(msgspec.json.decode(payload))
    except jsonschema_rs.ValidationError as error:
        raise InvalidError(f"{_place('payload', error)}: {error.message}") from None
    except ValueError as error:
        raise InvalidError(f"payload cannot be checked against the type's schema: {error}") from None


@lru_cache(maxsize=1_024)
def _compile(schema: bytes) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            msgspec.json.decode(schema),
            offline=True,
            # This engine takes linear time on any text. It has no look-around or back-references.
            pattern_options=jsonschema_rs.RegexOptions(),
            mask="the value",
        )
    except jsonschema_rs.ValidationError as error:
        raise InvalidError(f"{_place('payload_schema', error)}: {error.message}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise InvalidError(f"payload_schema: {error}") from None


def _place(root: str, error: jsonschema_rs.ValidationError) -> str:
    return ".".join([root, *map(str, error.instance_path)])
