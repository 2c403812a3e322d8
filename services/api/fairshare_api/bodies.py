"""JSON in and out through msgspec, which passes payloads and results on as the bytes that they are."""

import re
from typing import TypeVar

import msgspec
from fastapi import Response

from fairshare.errors import InvalidError
from fairshare_api.problems import RefusedError

Body = TypeVar("Body")

_encode = msgspec.json.Encoder().encode
_WHOLE_PAIR = re.compile(rb"\\ud[89ab]..\\ud[c-f]..", re.IGNORECASE)
_HALF_PAIR = re.compile(rb"\\ud[89a-f]..", re.IGNORECASE)


def decode_body(decoder: msgspec.json.Decoder[Body], body: bytes) -> Body:
    try:
        # The decoder does not look inside the strings of a `Raw` value.
        if not body.isascii():
            body.decode()
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise InvalidError(str(error)) from None
    except RecursionError:
        raise InvalidError("the body's JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise RefusedError(400, "malformed", "the body is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise RefusedError(400, "malformed", f"the body is not JSON: {_cause(body) or error}") from None


def _cause(body: bytes) -> str | None:
    """The decoder calls each of these a truncated input."""
    if not body.strip():
        return "it is empty"
    if half := _HALF_PAIR.search(_WHOLE_PAIR.sub(b"", body.replace(b"\\\\", b""))):
        return (
            f"{half[0].decode(errors='replace')} is half of a character, as when text is cut inside an emoji"
        )
    return None


def reply(body: object, status: int = 200) -> Response:
    return Response(_encode(body), status, media_type="application/json")
